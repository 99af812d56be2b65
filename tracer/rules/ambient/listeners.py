"""Who receives a program's output, and what state their Python can get at."""

import gc
import logging
import sys
import types
import warnings
from typing import NamedTuple, TypeGuard

from tracer.heap import kinds
from tracer.lowering import routine as op
from tracer.lowering.decoding import lower

_ENTRY_POINTS = ("write", "flush", "handle", "emit", "filter", "format", "__call__")
_DEPTH, _WIDTH = 4, 100  # of the search for what a receiver holds


def is_in_python(stream: object) -> bool:
    return isinstance(getattr(stream, "write", None), (types.MethodType, types.FunctionType))


def is_logger(name: str | None) -> bool:
    return not name or isinstance(logging.root.manager.loggerDict.get(name), logging.Logger)


def of_logger(logger: logging.Logger) -> tuple[object, ...]:
    found: list[object] = [*logger.filters]
    each: logging.Logger | None = logger
    while each is not None:
        found += each.handlers
        each = each.parent if each.propagate else None
    return tuple(found)


def of_warnings() -> tuple[object, ...]:
    """While warnings are recorded, their list is among these."""
    recorded = getattr(vars(warnings).get("_showwarnmsg_impl"), "__self__", None)
    return (warnings.showwarning, *([_Same(recorded)] if type(recorded) is list else ()))


class _Same:
    def __init__(self, held: object) -> None:
        self.held = held

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.held is self.held


def may_become_error(category: type[Warning]) -> bool:
    for action, message, cls, module, line in warnings.filters:
        if issubclass(category, cls) and (action == "error" or not (message or module or line)):
            return action == "error"
    return False


class Reach(NamedTuple):
    objects: set[int]  # by address
    globals: dict[int, set[str]]  # the names that are used, by the address of their namespace
    may_raise: bool


def reach_of(receivers: tuple[object, ...]) -> Reach:
    """What `receivers` hold, or their code names. The standard library's own code is taken to be harmless."""
    objects, names_used, level = set[int](), dict[int, set[str]](), [*receivers]
    for _ in range(_DEPTH):
        level, reached = [], [each for each in level if id(each) not in objects and _is_data(each)]
        for each in reached:
            if not isinstance(each, types.FunctionType):
                objects.add(id(each))
                level += [*gc.get_referents(each)[:_WIDTH], *_methods(each, _ENTRY_POINTS)]
            elif _is_users(each):
                named = {name: each.__globals__.get(name) for name in each.__code__.co_names}
                data = {name for name, value in named.items() if name in each.__globals__ and not _is_code(value)}
                names_used.setdefault(id(each.__globals__), set()).update(data)
                level += [*(each.__closure__ or ()), *map(named.get, data)]
    # A stream only raises if it is misused.
    called = [found for each in receivers for found in (each, *_methods(each, _ENTRY_POINTS[2:]))]
    return Reach(objects, names_used, any(_has_raise(each.__code__) for each in called if _is_users(each)))


def _is_code(value: object) -> bool:
    return kinds.is_pinned(type(value)) or callable(value)


def _is_data(value: object) -> bool:
    return not (type(value) in kinds.ATOMS or kinds.is_pinned(type(value)) or isinstance(value, logging.Logger))


def _is_users(value: object) -> TypeGuard[types.FunctionType]:
    return type(value) is types.FunctionType and str(value.__module__).partition(".")[0] not in sys.stdlib_module_names


def _methods(instance: object, names: tuple[str, ...]) -> list[object]:
    return [kinds.find_in_mro(type(instance), name, {types.FunctionType}) for name in names]


def _has_raise(code: types.CodeType) -> bool:
    return any(kind == op.RAISE and is_new for kind, is_new, _ in lower(code).ops)
