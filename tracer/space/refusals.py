"""What to say of a call that nothing can work out."""

from __future__ import annotations

import contextlib
import inspect
from typing import Any

from tracer.errors import Unsupported

_READ_THE_WORLD = frozenset(
    {"time", "posix", "nt", "_io", "io", "_socket", "select", "gc", "sys", "_signal", "_thread"}
)


def no_way_to_call(name: str, real: Any, has_rules: bool) -> Unsupported:
    """`has_rules` tells that other calls of the same function can be captured."""
    owner = getattr(real, "__objclass__", real)
    package = str(getattr(owner, "__module__", "")).partition(".")[0]
    if package in _READ_THE_WORLD:
        return Unsupported(f"`{name}` reads or changes the world outside the program, so it must run in its turn")
    if package == "torch":
        return Unsupported(f"`{name}` is a part of torch that is not captured")
    if has_rules:
        return Unsupported(f"`{name}` is written in C and has no polyfill for these arguments")
    parameters = "(*args, **kwargs)"
    with contextlib.suppress(TypeError, ValueError):
        parameters = str(inspect.signature(real))
    return Unsupported(
        f"`{name}` is written in C and has no polyfill",
        "If it can be written in Python that has no effects outside the program:\n"
        f"    @polyfills.substitute_in_graph({name})\n"
        f"    def {name.rpartition('.')[2].strip('_')}{parameters}:\n"
        "        ...",
    )
