"""Polyfills for optree's C extension, on which all of its Python API rests.

A spec is always a real `PyTreeSpec`, read and built through `layout`. No polyfill recurses,
because optree accepts trees that are as deep as Python's whole stack.
"""

from polyfills.optree_c import (  # noqa: F401 - importing them registers them
    classes,
    combining,
    comparing,
    constructing,
    flattening,
    inspecting,
    matching,
    printing,
    rebuilding,
)
