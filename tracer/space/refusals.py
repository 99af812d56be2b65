"""What to say of a call that nothing can work out. A polyfill is proposed only where one could be right."""

import contextlib
import inspect
import keyword
import sys
import types
from typing import Any, NamedTuple

from tracer.errors import SKIP_HINT, Unsupported

_READ_THE_WORLD = frozenset(
    "time posix nt _io io _socket socket _ssl select gc sys _signal _thread resource fcntl mmap pwd grp termios "
    "_posixsubprocess _multiprocessing _queue _ctypes _sqlite3 sqlite3 _uuid _tracemalloc psutil".split()
)
_READ_THE_CLOCK = frozenset({"datetime.now", "datetime.utcnow", "datetime.today", "date.today"})
_DRAW_NUMBERS = ("_random", "random", "numpy.random")

_PASS_IT_IN = "Do this outside the compiled function, and pass in any result."


class _Callee(NamedTuple):
    name: str  # as messages have it
    module: str
    owner: type | None
    attribute: str
    real: Any


def no_way_to_call(name: str, real: Any, has_rules: bool, receiver: Any = None) -> Unsupported:
    """`has_rules` tells that other calls of the same function can be captured. `receiver` is its first argument."""
    callee = _identify(name, real)
    if callee.attribute == "__call__" and receiver is not None:
        callee = _called_object(receiver)
    name, package = callee.name, callee.module.partition(".")[0]
    if package in _READ_THE_WORLD or name in _READ_THE_CLOCK:
        reason = f"`{name}` reads or changes the world outside the program, so it must run in its turn"
        return Unsupported(reason, SKIP_HINT)
    if package == "torch" or name.startswith("TensorBase."):  # whose static methods name no module
        return Unsupported(f"`{name}` is a part of torch that is not captured", _PASS_IT_IN)
    if f"{callee.module}.".startswith(tuple([f"{each}." for each in _DRAW_NUMBERS])):
        return Unsupported(
            f"`{name}` uses the state of a random generator that is not torch's",
            "Seed it and draw from it outside the compiled function, or draw with torch.",
        )
    if package == "numpy":
        return Unsupported(
            f"`{name}` runs in NumPy, whose arrays are not captured",
            "Do the work with torch, or do it outside the compiled function and pass in the result.",
        )
    if has_rules:
        return Unsupported(f"`{name}` is written in C and has no polyfill for these arguments", _PASS_IT_IN)
    return Unsupported(f"`{name}` is written in C and has no polyfill", _stub(callee) or _PASS_IT_IN)


def _identify(name: str, real: Any) -> _Callee:
    attribute, bound_to = getattr(real, "__name__", name), getattr(real, "__self__", None)
    owner = getattr(real, "__objclass__", None)
    module = getattr(real, "__module__", None)
    if not attribute:
        return _pybind_property(real) or _Callee("a property that pybind11 defines", "", None, "", real)
    if owner is None and module is None and not isinstance(bound_to, (types.NoneType, types.ModuleType)):
        owner = bound_to if isinstance(bound_to, type) else type(bound_to)
    return _Callee(name, str(owner.__module__ if owner else module or ""), owner, attribute, real)


def _called_object(real: Any) -> _Callee:
    """Cython's functions and NumPy's ufuncs share one `__call__`, which says nothing of them."""
    cls = type(real)

    def text(attribute: str) -> str:
        with contextlib.suppress(Exception):  # past any `__getattr__`, which is the user's code
            found = object.__getattribute__(real, attribute)
            return found if type(found) is str else ""
        return ""

    name = text("__qualname__") or text("__name__") or f"{cls.__qualname__}.__call__"
    return _Callee(name, text("__module__") or str(cls.__module__), None, name.rpartition(".")[2], real)


def _pybind_property(accessor: Any) -> _Callee | None:
    """pybind11 gives an accessor no name and no module, so look for the class that has it."""
    classes = [each for each in object.__subclasses__() if each.__name__ == "pybind11_object"]
    for cls in classes:
        classes += type.__subclasses__(cls)
        for attribute, member in vars(cls).items():
            if issubclass(type(member), property) and (member.fget is accessor or member.fset is accessor):
                return _Callee(f"{cls.__qualname__}.{attribute}", cls.__module__, cls, attribute, accessor)
    return None


def _stub(callee: _Callee) -> str | None:
    """The start of a polyfill, ready to paste."""
    is_stdlib = callee.module.partition(".")[0] in sys.stdlib_module_names
    # Python can neither make such an object nor read what the standard library keeps in one.
    if callee.attribute.startswith("__") or (is_stdlib and callee.owner) or callee.module == "builtins":
        return None
    if (path := _import_path(callee)) is None:
        return None
    parameters = "(*args, **kwargs)"
    with contextlib.suppress(TypeError, ValueError, SyntaxError):
        signature = str(inspect.signature(callee.real))
        compile(f"def f{signature}: ...", "<stub>", "exec")  # a default may have no literal
        parameters = signature
    return (
        "If it can be written in Python that has no effects outside the program:\n"
        f"    @polyfills.substitute_in_graph({path})\n"
        f"    def {callee.attribute}{'_' * keyword.iskeyword(callee.attribute)}{parameters}:\n"
        "        ..."
    )


def _import_path(callee: _Callee) -> str | None:
    """The most public dotted name that leads to a function, if one does."""
    inside = f"{callee.owner.__qualname__}.{callee.attribute}" if callee.owner else callee.name
    inside = inside.removeprefix(f"{callee.module}.")
    parts = callee.module.split(".")
    for module in (parts[0].lstrip("_"), *(".".join(parts[:end]) for end in range(1, len(parts) + 1))):
        found: Any = sys.modules.get(module)
        for part in inside.split("."):
            found = getattr(found, "__dict__", {}).get(part)  # a lazy module must import nothing
        found = found.fget if isinstance(found, property) else getattr(found, "__func__", found)
        if found is callee.real:
            return f"{module}.{inside}"
    return None
