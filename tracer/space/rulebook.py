"""The tables that say what a callable does. `tracer.rules` fills them."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable
from types import CodeType
from typing import TYPE_CHECKING, Any, Final, TypeVar

from tracer.errors import Unsupported
from tracer.heap.values import Value

if TYPE_CHECKING:
    from tracer.space.space import Space

Rule = Callable[..., Value]
"""Takes the space and the arguments. Gives a value, a frame that will return it, or DECLINED."""

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Answer(enum.Enum):
    DECLINED = enum.auto()


DECLINED: Final[Any] = _Answer.DECLINED

RULES: dict[int, tuple[object, Rule]] = {}
"""By the id of a callable, which is kept alive here."""

FUNCTION_RULES: dict[tuple[object, str], Rule] = {}
"""For Python functions, by module and qualified name, so that the module need not be imported."""

FAMILY_RULES: list[Callable[[Any], Rule | None]] = []
"""Each finds the rule for any real callable of its family. Instances of plain Python classes have none."""

GETTERS: dict[int, Rule] = {}
SETTERS: dict[int, Rule] = {}
"""For C fields that are more than storage, by the id of the descriptor."""

OPERATORS: dict[type, Rule] = {}
"""Short cuts for binary operators, by the kind of either operand. Each gets the operator first."""

PROTOTYPES: dict[type, Rule] = {}
"""Each makes a real object like a new one of a class, whose C fields give the defaults."""

RECIPES: dict[type, Callable[[Space, Any], tuple[Any, ...]]] = {}
"""Each gives a function, and arguments for it, that make a new object for real. By class or kind."""

INDIVISIBLE: set[tuple[str, str]] = set()


def rule(*originals: object) -> Callable[[_Function], _Function]:
    def register(handler: _Function) -> _Function:
        for original in originals:
            assert id(original) not in RULES, f"{original} has two rules"
            RULES[id(original)] = (original, handler)
        return handler

    return register


def method(classes: type | tuple[type, ...], names: str) -> Callable[[_Function], _Function]:
    """A rule for C methods. It gets its first argument forced, and of the right class."""

    def register(handler: _Function) -> _Function:
        for cls in classes if isinstance(classes, tuple) else (classes,):
            for name in names.split():
                if vars(cls).get(name) is not None:
                    rule(vars(cls)[name])(functools.partial(call_method, handler, cls))
        return handler

    return register


def call_method(handler: Rule, cls: type, space: Space, owner: Value, /, *args: Value, **kwargs: Value) -> Value:
    return handler(space, owner_of_method(space, cls, space.force(owner)), *args, **kwargs)


def owner_of_method(space: Space, cls: type, owner: Value) -> Value:
    if not issubclass(space.type_of(owner), cls):
        raise Unsupported(f"a method of {cls.__name__} is called on something else")
    return owner


def function_rule(module: str, *names: str) -> Callable[[_Function], _Function]:
    """A rule for Python functions. It gets the function before the arguments."""

    def register(handler: _Function) -> _Function:
        FUNCTION_RULES.update({(module, name): handler for name in names})
        return handler

    return register


def family(finder: _Function) -> _Function:
    FAMILY_RULES.append(finder)
    return finder


def traced(helper: Callable[..., Any]) -> Rule:
    """A rule that traces `helper` in place of the original."""
    return lambda space, /, *args, **kwargs: space.call(helper, args, kwargs)


def indivisible(helper: _Function) -> _Function:
    """Marks traced Python that has no meaning outside a capture, so no break may leave it open."""
    INDIVISIBLE.add((helper.__code__.co_filename, helper.__code__.co_qualname))
    return helper


def is_indivisible(code: CodeType) -> bool:
    return (code.co_filename, code.co_qualname) in INDIVISIBLE


def intrinsic(handler: Callable[..., Value]) -> Callable[..., Any]:
    """A function that indivisible Python calls to reach the space, which `handler` gets first."""

    def call(*args: Any) -> Any:
        raise AssertionError(f"{handler.__name__} was called outside a capture")

    rule(call)(handler)
    return call
