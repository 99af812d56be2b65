"""Plain-Python stand-ins for the C parts of builtins and the standard library.

Each one keeps its original's results, errors, laziness and order of calls into user code, or calls
`untraceable` where it cannot.

Three habits recur. `list.__len__(self)` and the like bypass a subclass's overrides where C does.
No generator surrounds a callback, because it would turn `StopIteration` into `RuntimeError`. And
an iterator that is already open is read with `next`, because `for` would call `__iter__` again.
"""

from polyfills.stdlib import (  # noqa: F401 - importing them registers them
    bisection,
    callables,
    combinatorics,
    heaps,
    iterators,
    mappings,
    numeric,
    reductions,
    reprs,
    sequences,
    sets,
    sorting,
    strings,
    views,
)
