"""The decorators with which rules are entered in the rulebook."""

import collections
import functools
from collections.abc import Callable
from typing import Any

from tracer.errors import DEFAULT_HINT, Unsupported
from tracer.heap.values import Value
from tracer.space import rulebook
from tracer.space.rulebook import Outcome, Rule, offer
from tracer.space.space import Space

_CHANGE_A_DICT = ("__setitem__", "__delitem__", "pop", "popitem", "setdefault", "clear")


def rule[Function: Callable[..., Any]](*originals: object) -> Callable[[Function], Function]:
    def register(handler: Function) -> Function:
        for original in originals:
            assert id(original) not in rulebook.RULES, f"{original} has two rules"
            rulebook.RULES[id(original)] = (original, handler)
        return handler

    return register


def method[Function: Callable[..., Any]](
    classes: type | tuple[type, ...], names: str
) -> Callable[[Function], Function]:
    """A rule for C methods. It gets its first argument forced, and of the right class."""

    def register(handler: Function) -> Function:
        for cls in classes if isinstance(classes, tuple) else (classes,):
            for name in names.split():
                if vars(cls).get(name) is not None:
                    rule(vars(cls)[name])(functools.partial(_call_method, handler, cls, name))
        return handler

    return register


def _call_method(
    handler: Rule, cls: type, name: str, space: Space, owner: Value, /, *args: Value, **kwargs: Value
) -> Outcome:
    owner = space.force(owner)
    check_owner(space, cls, owner)
    if cls is dict and name in _CHANGE_A_DICT and issubclass(space.type_of(owner), collections.OrderedDict):
        raise Unsupported("a method of dict changes an OrderedDict behind its back")
    return offer(handler, space, owner, *args, **kwargs)


def check_owner(space: Space, cls: type, owner: Value) -> None:
    if not type.__subclasscheck__(cls, space.type_of(owner)):
        raise Unsupported(f"a method of {cls.__name__} is called on something else")


def function_rule[Function: Callable[..., Any]](module: str, *names: str) -> Callable[[Function], Function]:
    """A rule for Python functions. It gets the function before the arguments."""

    def register(handler: Function) -> Function:
        rulebook.FUNCTION_RULES.update({(module, name): handler for name in names})
        return handler

    return register


def family[Function: Callable[..., Any]](finder: Function) -> Function:
    rulebook.FAMILY_RULES.append(finder)
    return finder


def traced(helper: Callable[..., object]) -> Rule:
    """A rule that traces `helper` in place of the original."""
    return lambda space, /, *args, **kwargs: space.call(helper, args, kwargs)


def traced_instead(helper: Callable[..., object]) -> Rule:
    """As `traced`, for a `function_rule`."""
    return lambda space, _, /, *args, **kwargs: space.call(helper, args, kwargs)


def itself(value: object, *ignored: object) -> object:
    """For a recipe or a later step that only has to give a value back."""
    return value


def refusal(reason: str, hint: str = DEFAULT_HINT) -> Rule:
    def refuse(space: Space, /, *args: Value, **kwargs: Value) -> Outcome:
        raise Unsupported(reason, hint)

    return refuse


def indivisible[Function: Callable[..., Any]](helper: Function) -> Function:
    """Marks traced Python that has no meaning outside a capture, so no break may leave it open."""
    rulebook.INDIVISIBLE.add((helper.__code__.co_filename, helper.__code__.co_qualname))
    return helper


def intrinsic(handler: Callable[..., object]) -> Callable[..., Any]:
    """A function that indivisible Python calls to reach the space, which `handler` gets first."""

    def call(*args: object) -> None:
        raise AssertionError(f"{handler.__name__} was called outside a capture")

    rule(call)(handler)
    return call


@intrinsic
def unsupported(space: Space, reason: str) -> Value:
    raise Unsupported(reason)
