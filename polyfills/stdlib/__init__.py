"""Plain-Python stand-ins for the C parts of builtins and the standard library.

Each one keeps its original's results, errors, laziness and order of calls into user code, or calls
`untraceable` where it cannot.

Three habits recur. `list.__len__(self)` and the like bypass a subclass's overrides where C does.
No generator surrounds a callback, because it would turn `StopIteration` into `RuntimeError`. And
an iterator that is already open is read with `next`, because `for` would call `__iter__` again.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):  # importing them registers them
    importlib.import_module(_module.name)
