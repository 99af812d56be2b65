"""Polyfills for optree's C extension, on which all of its Python API rests.

A spec is always a real `PyTreeSpec`, read and built through `layout`. No polyfill recurses,
because optree accepts trees that are as deep as Python's whole stack.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):  # importing them registers them
    importlib.import_module(_module.name)
