"""The tables that say what a callable does. `tracer.rules` fills them."""

import enum
from collections.abc import Callable
from types import CodeType
from typing import Any, Final

from tracer.heap.values import Obj, TensorValue, Value
from tracer.machine.frame import Frame


class _Answer(enum.Enum):
    DECLINED = enum.auto()


DECLINED: Final = _Answer.DECLINED

type Outcome = "Value | Frame"
"""What a call gives: its result, or a frame that will return it."""

type Rule = "Callable[..., Outcome]"
"""Takes the space and the arguments of a call. It may also give DECLINED."""

RULES: dict[int, tuple[object, Rule]] = {}
"""By the id of a callable, which is kept alive here."""

FUNCTION_RULES: dict[tuple[object, str], Rule] = {}
"""For Python functions, by module and qualified name, so that the module need not be imported."""

FAMILY_RULES: list[Callable[[Any], Rule | None]] = []
"""Each finds the rule for any real callable of its family. No two families overlap, so their order means nothing."""

GETTERS: dict[int, Rule] = {}
SETTERS: dict[int, Rule] = {}
"""For C fields that are more than storage, by the id of the descriptor."""

OPERATORS: dict[type, Rule] = {}
"""Short cuts for binary operators, by the kind of either operand. Each gets the operator first."""

PROTOTYPES: dict[type, Callable[[Any, Obj, str], object]] = {}
"""Each makes a real object like a new one of a class, whose C fields give the defaults."""

RECIPES: dict[type, Callable[[Any, Any], tuple[Any, ...]]] = {}
"""Each gives a function, and arguments for it, that make a new object for real. By class or kind."""

WRAPPED_ATTRIBUTE: list[Callable[[Any, TensorValue, str], Value]] = []
"""Finds an attribute that a wrapper subclass holds itself, or gives MISSING."""

INDIVISIBLE: set[tuple[str, str]] = set()


def is_indivisible(code: CodeType) -> bool:
    return (code.co_filename, code.co_qualname) in INDIVISIBLE


def offer(rule: Rule, /, *args: object, **kwargs: object) -> Outcome:
    """Call a rule with the traced program's arguments. It declines those that do not fit its signature."""
    try:
        return rule(*args, **kwargs)
    except TypeError as error:
        if has_started(error):
            raise
        return DECLINED


def has_started(error: TypeError) -> bool:
    """Whether the function that the catching frame called had begun to run."""
    return error.__traceback__ is not None and error.__traceback__.tb_next is not None
