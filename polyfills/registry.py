"""The one mapping from an original callable to the Python that a tracer runs in its place."""

import contextlib
import functools
import importlib
import inspect
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from types import BuiltinFunctionType, MethodType
from typing import Any, NoReturn, cast

from polyfills.naming import name_of

# What pybind11 wraps its methods in. CPython gives the type no importable name.
InstanceMethod = next(cls for cls in object.__subclasses__() if cls.__name__ == "instancemethod")

revision = 0
"""Changes whenever a user's registration comes or goes. Loading the built-ins leaves it alone."""


@dataclass(frozen=True, slots=True, eq=False)
class Substitution:
    """A callable, and the Python to trace in its place."""

    original: Callable[..., Any]
    traceable: Callable[..., Any]
    can_constant_fold_through: bool
    """Whether a frontend may call the original during capture when all arguments are constants."""
    registered_at: str
    """The registration's `file:line`."""


# An entry keeps its original alive, so the id in its key is never reused.
_table: dict[Hashable, Substitution] = {}
_originals_by_stand_in: dict[int, tuple[type, type]] = {}
_write_lock = threading.RLock()

# What the innermost scope must put back: each key with the entry that it had before.
_undo_log: ContextVar[list[tuple[Hashable, Substitution | None]] | None] = ContextVar("undo log", default=None)

# Each package of built-in polyfills, with the module whose import makes it relevant.
_BUILT_IN_PACKAGES = {"polyfills.stdlib": "builtins", "polyfills.optree_c": "optree"}
_unloaded = tuple(_BUILT_IN_PACKAGES.items())


def lookup(original: object) -> Substitution | None:
    """Return the substitution for any object, or `None`. Runs none of the object's code."""
    for package, prerequisite in _unloaded:
        if prerequisite in sys.modules:
            _load(package)
    return _table.get(_key(original))


def substitutions() -> tuple[Substitution, ...]:
    """Return every substitution in force, with all the built-in ones loaded."""
    for package, _ in _unloaded:
        _load(package)
    with _write_lock:
        return tuple(_table.values())


def original_of(stand_in_class: object) -> type | None:
    """Return the type that a class was registered to stand in for, or `None`."""
    pair = _originals_by_stand_in.get(id(stand_in_class))
    return None if pair is None else pair[1]


def untraceable(reason: str) -> NoReturn:
    """Declare, inside a polyfill, that it cannot match its original on these arguments.

    A frontend intercepts this call and runs the original.
    """
    raise NotImplementedError(reason)


def substitute_in_graph[Traceable: Callable[..., Any]](
    original: object,
    *,
    can_constant_fold_through: bool = False,
    skip_signature_check: bool = False,
    replace: bool = False,
) -> Callable[[Traceable], Traceable]:
    """Make a decorator that registers a Python stand-in for a function, method, property or type.

    Calling the decorated name calls `original`, so only traced code runs the stand-in.

    Args:
        original: What to substitute. A property stands for its getter.
        can_constant_fold_through: The result depends on the arguments alone, and the call has no
            effect, so a frontend may call `original` during capture when they are constants.
        skip_signature_check: Accept a stand-in whose parameters differ from the original's.
        replace: Take the place of an existing substitution, which is otherwise a `ValueError`.
    """
    target = _underlying_callable(original)

    def register(traceable: Traceable) -> Traceable:
        if not callable(traceable):
            raise TypeError(f"a polyfill must be callable, got {traceable!r}")
        if not skip_signature_check:
            _check_signature(target, traceable)
        caller = sys._getframe(1)
        location = f"{caller.f_code.co_filename}:{caller.f_lineno}"
        entry = Substitution(target, traceable, can_constant_fold_through, location)
        _add(entry, replace=replace, built_in=_is_built_in(caller.f_globals.get("__name__", "")))
        return cast(Traceable, _caller_of_original(entry))

    return register


@contextlib.contextmanager
def scoped_substitutions() -> Iterator[None]:
    """Undo, on leaving the block, the registrations and replacements that were made in it."""
    global revision
    undo_log: list[tuple[Hashable, Substitution | None]] = []
    token = _undo_log.set(undo_log)
    try:
        yield
    finally:
        _undo_log.reset(token)
        with _write_lock:
            for key, previous in reversed(undo_log):
                if previous is None:
                    _table.pop(key, None)
                else:
                    _table[key] = previous
            revision += len(undo_log)


def _key(original: Any) -> Hashable:
    # Each read of a classmethod binds it afresh, so its id says nothing. A builtin hashes and
    # compares by the addresses of its owner and its C function, which is the identity we want.
    kind = type(original)
    if kind is BuiltinFunctionType:
        return original  # type: ignore[no-any-return]
    if kind is MethodType:
        return id(original.__func__), id(original.__self__)
    if kind is InstanceMethod:
        return _key(original.__func__)
    if kind is property:
        return _key(original.fget)
    return id(original)


def _underlying_callable(original: Any) -> Callable[..., Any]:
    """Strip the descriptor from a class attribute, to leave what a tracer will see called."""
    if isinstance(original, property):
        original = original.fget
    if type(original) in (staticmethod, InstanceMethod):
        original = original.__func__
    if not callable(original):
        raise TypeError(f"only a callable or a property can be substituted, got {original!r}")
    return cast(Callable[..., Any], original)


def _load(package: str) -> None:
    global _unloaded
    # The import system makes other threads wait for the package. Holding a lock of our own here
    # would deadlock with a thread that imports the package directly.
    importlib.import_module(package)
    with _write_lock:
        _unloaded = tuple(pair for pair in _unloaded if pair[0] != package)


def _is_built_in(module_name: str) -> bool:
    return ".".join(module_name.split(".")[:2]) in _BUILT_IN_PACKAGES


def _add(entry: Substitution, *, replace: bool, built_in: bool) -> None:
    global revision
    if not built_in:
        lookup(entry.original)  # loads the built-ins, so that a clash is the user's error
    key = _key(entry.original)
    with _write_lock:
        previous = _table.get(key)
        if previous is not None and not replace:
            raise ValueError(
                f"{name_of(entry.original)} already has a polyfill, registered at "
                f"{previous.registered_at}; pass replace=True to take its place"
            )
        _table[key] = entry
        if isinstance(entry.original, type) and isinstance(entry.traceable, type):
            # Never removed, because instances of the stand-in can outlive a scope.
            _originals_by_stand_in[id(entry.traceable)] = entry.traceable, entry.original
        if not built_in:
            revision += 1
            if (undo_log := _undo_log.get()) is not None:
                undo_log.append((key, previous))


def _caller_of_original(entry: Substitution) -> Callable[..., Any]:
    original = entry.original
    if isinstance(entry.traceable, type):
        return original  # a function in a class's place would break isinstance

    @functools.wraps(entry.traceable)
    def call_original(*args: Any, **kwargs: Any) -> Any:
        return original(*args, **kwargs)

    return call_original


def _check_signature(original: Callable[..., Any], traceable: Callable[..., Any]) -> None:
    try:
        expected, actual = inspect.signature(original), inspect.signature(traceable)
    except TypeError, ValueError:  # much C code publishes no signature
        return
    if _takes_anything(expected) or _takes_anything(actual):
        return
    if _calling_convention(expected) != _calling_convention(actual):
        raise TypeError(
            f"the signature of the polyfill for {name_of(original)} differs from the original's\n"
            f"  original: {expected}\n"
            f"  polyfill: {actual}\n"
            "Pass skip_signature_check=True if that is intended."
        )


def _takes_anything(signature: inspect.Signature) -> bool:
    kinds = [parameter.kind for parameter in signature.parameters.values()]
    return kinds == [inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD]


def _calling_convention(signature: inspect.Signature) -> tuple[list[object], dict[str, str]]:
    """Keep what a caller can notice: not annotations, nor names that no call can spell."""
    ordered: list[object] = []
    keyword_only: dict[str, str] = {}
    for parameter in signature.parameters.values():
        default = repr(parameter.default)
        if parameter.kind is parameter.KEYWORD_ONLY:
            keyword_only[parameter.name] = default
        elif parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            ordered.append((parameter.name, default))
        else:
            ordered.append((parameter.kind, default))
    return ordered, keyword_only
