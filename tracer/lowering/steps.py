"""Plain Python for the opcodes that are more than one builtin call.

These run as they are after a graph break. In a capture they are traced, unless a rule has a
shorter way to the same answer.
"""

import __future__

import builtins
import sys
import typing
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, LazyImportType
from typing import Any

from polyfills.naming import qualified_name
from tracer.lowering.routine import ABSENT, DONE, UNBOUND, Marker

_SEQUENCE_FLAG = 1 << 5
_MAPPING_FLAG = 1 << 6
_MATCHES_SELF_FLAG = 1 << 22


class Scope:
    """Where a frame finds its globals."""

    __slots__ = ("builtins", "globals", "is_ours")

    def __init__(self, function: FunctionType) -> None:
        self.globals = function.__globals__
        self.builtins: dict[str, Any] = function.__builtins__  # type: ignore[attr-defined, unused-ignore]
        self.is_ours = is_our_module(self.globals.get("__name__"))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Scope) and other.globals is self.globals

    def __hash__(self) -> int:
        return id(self.globals)


def is_our_module(name: object) -> bool:
    """Our own code never changes, so it is traced without guards and left out of reports."""
    return type(name) is str and name.startswith(("tracer.", "polyfills."))


def globals_of(scope: Scope) -> dict[str, Any]:
    return scope.globals


def load_global(scope: Scope, name: str) -> Any:
    """As the opcode, which also makes a lazy import, but UNBOUND for a missing name."""
    found = scope.globals.get(name, UNBOUND)
    if type(found) is LazyImportType:
        return eval(name, scope.globals)
    return scope.builtins.get(name, UNBOUND) if found is UNBOUND else found


def delete_global(namespace: dict[str, Any], name: str) -> None:
    if name not in namespace:
        raise NameError(f"name {name!r} is not defined")
    del namespace[name]


def load_name(namespace: dict[str, Any], outer: dict[str, Any], name: str) -> Any:
    for each in (namespace, outer, builtins.__dict__):
        if name in each:
            return eval(name, each) if type(each[name]) is LazyImportType else each[name]
    raise NameError(f"name {name!r} is not defined")


# Builtins that look at their caller's frame, which in a capture is not a real one.
FRAME_READERS = frozenset({"locals", "globals", "vars", "dir", "eval", "exec"})


CALL = (lambda function, args, kwargs: function(*args, **kwargs)).__code__
_FUTURE_FLAGS = __future__.annotations.compiler_flag | __future__.barry_as_FLUFL.compiler_flag


def bind_to_frame(
    function: Any, slots: tuple[Any, ...], names: tuple[str, ...], code: CodeType, namespace: dict[str, Any]
) -> Any:
    cells = code.co_cellvars + code.co_freevars

    def variables() -> dict[str, Any]:
        found = {}
        for index, name in enumerate(names):
            if type(slots[index]) is Marker:
                continue
            if name not in cells:
                found[name] = slots[index]
            elif type(load_cell(slots[index])) is not Marker:
                found[name] = load_cell(slots[index])
        return found

    def run_source(source: Any, /, globals: Any = None, locals: Any = None, **options: Any) -> Any:
        if globals is None:
            globals, locals = namespace, variables() if locals is None else locals
        return FunctionType(caller_like(code), namespace)(function, (source, globals, locals), options)

    if function is builtins.vars or function is builtins.locals:
        return lambda *owner: function(*owner) if owner else variables()
    if function is builtins.dir:
        return lambda *owner: function(*owner) if owner else sorted(variables())
    if function is builtins.globals:
        return lambda: namespace
    return run_source if function is builtins.eval or function is builtins.exec else function


def caller_like(code: CodeType) -> CodeType:
    """Code that makes a call under the `__future__` imports of `code`, which `exec` inherits."""
    return CALL.replace(co_flags=CALL.co_flags & ~_FUTURE_FLAGS | code.co_flags & _FUTURE_FLAGS)


def make_cell(contents: object) -> CellType:
    return CellType() if contents is UNBOUND else CellType(contents)


def load_cell(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


def store_cell(contents: object, cell: CellType) -> None:
    if contents is UNBOUND:
        del cell.cell_contents
    else:
        cell.cell_contents = contents


def make_function(code: CodeType, scope: Scope) -> FunctionType:
    return FunctionType(code, scope.globals, closure=tuple(CellType() for _ in code.co_freevars))


def with_function_part(part: Any, function: FunctionType, name: str) -> FunctionType:
    if name == "__closure__":  # read-only, and always the first part
        return FunctionType(function.__code__, function.__globals__, closure=part)
    setattr(function, name, part)
    return function


def make_type_variable(name: str) -> object:
    variable = typing.TypeVar(name, infer_variance=True)  # type: ignore[misc]
    variable.__module__ = "typing"
    return variable


def import_module(level: int, names: Any, name: str, scope: Scope) -> Any:
    return scope.builtins["__import__"](name, scope.globals, None, names, level)


def import_from(module: Any, name: str) -> Any:
    try:
        return getattr(module, name)
    except AttributeError:
        pass
    submodule = sys.modules.get(f"{module.__name__}.{name}")
    if submodule is None:
        path = getattr(module, "__file__", None) or "unknown location"
        raise ImportError(f"cannot import name {name!r} from {module.__name__!r} ({path})", name=module.__name__)
    return submodule


def make_list(*items: Any) -> list[Any]:
    return list(items)


def make_dict(*keys_and_values: Any) -> dict[Any, Any]:
    return {keys_and_values[index]: keys_and_values[index + 1] for index in range(0, len(keys_and_values), 2)}


def concatenate(*parts: str) -> str:
    return "".join(parts)


def merge_mapping(target: dict[Any, Any], mapping: Any) -> None:
    if not hasattr(mapping, "keys"):
        raise TypeError(f"{qualified_name(type(mapping))!r} object is not a mapping")
    target.update(mapping)


def merge_keywords(target: dict[Any, Any], mapping: Any, callee: Any) -> None:
    if not hasattr(mapping, "keys"):
        raise TypeError(f"Value after ** must be a mapping, not {qualified_name(type(mapping))}")
    is_dict = isinstance(mapping, (dict, frozendict))
    for key, value in dict(mapping).items() if is_dict else [(k, mapping[k]) for k in mapping.keys()]:  # noqa: SIM118
        if key in target:
            problem = f"got multiple values for keyword argument {key!r}"
            raise TypeError(f"{_callee_name(callee)} {problem}")
        target[key] = value


def _callee_name(callee: Any) -> str:
    module = getattr(callee, "__module__", None)
    prefix = "" if module in (None, builtins.__name__) else f"{module}."
    return f"{prefix}{callee.__qualname__}()" if hasattr(callee, "__qualname__") else str(callee)


def _iterate_for_unpacking(iterable: Any) -> Any:
    kind = type(iterable)
    if not hasattr(kind, "__iter__") and not hasattr(kind, "__getitem__"):
        raise TypeError(f"cannot unpack non-iterable {kind.__name__} object")
    return iter(iterable)


def unpack(iterable: Any, count: int) -> tuple[Any, ...]:
    iterator = _iterate_for_unpacking(iterable)
    items: list[Any] = []
    for _ in range(count):
        item = next(iterator, DONE)
        if item is DONE:
            raise ValueError(f"not enough values to unpack (expected {count}, got {len(items)})")
        items.append(item)
    if next(iterator, DONE) is not DONE:
        got = f", got {len(iterable)}" if type(iterable) in (list, tuple, dict) else ""
        raise ValueError(f"too many values to unpack (expected {count}{got})")
    return tuple(items)


def unpack_with_star(iterable: Any, before: int, after: int) -> tuple[Any, ...]:
    items = list(_iterate_for_unpacking(iterable))
    end = len(items) - after
    if end < before:
        counts = f"expected at least {before + after}, got {len(items)}"
        raise ValueError(f"not enough values to unpack ({counts})")
    return (*items[:before], items[before:end], *items[end:])


def matches_sequence(subject: object) -> bool:
    return bool(type(subject).__flags__ & _SEQUENCE_FLAG)


def matches_mapping(subject: object) -> bool:
    return bool(type(subject).__flags__ & _MAPPING_FLAG)


def match_keys(subject: Any, keys: tuple[Any, ...]) -> tuple[Any, ...] | None:
    values: list[Any] = []
    for key in keys:
        if key in keys[: len(values)]:
            raise ValueError(f"mapping pattern checks duplicate key ({key!r})")
        value = subject.get(key, ABSENT)
        if value is ABSENT:
            return None
        values.append(value)
    return tuple(values)


def match_class(subject: object, cls: Any, keywords: tuple[str, ...], count: int) -> tuple[Any, ...] | None:
    if not isinstance(cls, type):
        raise TypeError("class pattern must refer to a class")
    if not isinstance(subject, cls):
        return None
    positional = getattr(cls, "__match_args__", None) if count else ()
    matches_self = positional is None and cls.__flags__ & _MATCHES_SELF_FLAG
    allowed = 1 if matches_self else len(positional or ())
    if count > allowed:
        accepts = f"{allowed} positional sub-pattern{'' if allowed == 1 else 's'}"
        raise TypeError(f"{cls.__name__}() accepts {accepts} ({count} given)")
    values = [subject] if matches_self else []
    names = (positional or ())[:count] + keywords
    for index, name in enumerate(names):
        if name in names[:index]:
            raise TypeError(f"{cls.__name__}() got multiple sub-patterns for attribute {name!r}")
        value = getattr(subject, name, ABSENT)
        if value is ABSENT:
            return None
        values.append(value)
    return tuple(values)


def special_method(owner: object, name: str) -> Any:
    """The method `name` of the type of `owner`, bound to it, or ABSENT."""
    for cls in type(owner).__mro__:
        if name in cls.__dict__:
            return bound(cls.__dict__[name], owner)
    return ABSENT


def bound(attribute: Any, owner: object) -> Any:
    bind = getattr(type(attribute), "__get__", None)
    return attribute if bind is None else bind(attribute, owner, type(owner))


def bare_super(function: Any, cls: type, instance: object) -> Any:
    """`super()`, where the name may stand for something else."""
    return super(cls, instance) if function is super else function()


def context_method(manager: object, name: str) -> Any:
    method = special_method(manager, name)
    if method is ABSENT:
        problem = f"{qualified_name(type(manager))!r} object does not support the context manager protocol"
        raise TypeError(f"{problem} (missed {name} method)")
    return method


def exit_context(leave: Callable[..., Any], error: BaseException) -> Any:
    return leave(type(error), error, error.__traceback__)


def exception_matches(error: BaseException, classes: Any) -> bool:
    matches = False
    for cls in classes if isinstance(classes, tuple) else (classes,):
        if not (isinstance(cls, type) and issubclass(cls, BaseException)):
            raise TypeError("catching classes that do not inherit from BaseException is not allowed")
        matches = matches or type.__subclasscheck__(cls, type(error))
    return matches


def _as_exception(value: Any, complaint: str) -> BaseException:
    if isinstance(value, BaseException):
        return value
    if isinstance(value, type) and issubclass(value, BaseException):
        made: object = value()
        if not isinstance(made, BaseException):
            raise TypeError(f"calling {value!r} should have returned an instance of BaseException, not {type(made)!r}")
        return made
    raise TypeError(complaint)


def exception_to_raise(value: Any, cause: Any = ABSENT) -> BaseException:
    error = _as_exception(value, "exceptions must derive from BaseException")
    if cause is not ABSENT:
        if cause is not None:
            cause = _as_exception(cause, "exception causes must derive from BaseException")
        object.__setattr__(error, "__cause__", cause)
    return error


def exception_to_reraise(handled: BaseException | None) -> BaseException:
    error = sys.exception() if handled is None else handled
    if error is None:
        raise RuntimeError("No active exception to reraise")
    return error


def generator_over(expression: Callable[[Any], Any], iterator: Any) -> Any:
    """Call a generator expression whose first iterable has been asked for its iterator already."""
    return expression(type("Iterable", (), {"__iter__": lambda _: iterator})())


def delegate(iterator: Any, sent: Any) -> tuple[bool, Any]:
    """One trip round a `yield from`: whether it has finished, and its value."""
    try:
        return False, next(iterator) if sent is None else iterator.send(sent)
    except StopIteration as stop:
        return True, stop.value
