"""Terms say how generated code gets a value. The gate makes each distinct one once, so they compare by identity."""

from dataclasses import dataclass
from typing import Any, Final


class Term:
    __slots__ = ()


THIS: Final = Term()
"""In a fact, the value that it is about. In a step of a path, the value that the step starts from."""


@dataclass(eq=False, slots=True)
class Constant(Term):
    real: Any
    label: str | None = None  # for reports


@dataclass(eq=False, slots=True)
class Parameter(Term):
    """An argument of the generated function."""

    label: str


@dataclass(eq=False, slots=True)
class Attr(Term):
    """An attribute of THIS, whose reading runs no Python."""

    name: str


@dataclass(eq=False, slots=True)
class Item(Term):
    """`THIS[key]`."""

    key: Constant


@dataclass(eq=False, slots=True)
class Nth(Term):
    """An item of an iterable that cannot be indexed."""

    iterable: Term
    index: int


@dataclass(eq=False, slots=True)
class Call(Term):
    function: Constant
    args: tuple[Term, ...]


@dataclass(eq=False, slots=True)
class Output(Term):
    """A result of the graph."""

    position: int


@dataclass(eq=False, slots=True)
class Display(Term):
    """A new tuple, list or dict. The items of a dict are its keys and values in turn."""

    cls: type
    items: list[Term]


@dataclass(eq=False, slots=True)
class Local(Term):
    """A new object with identity. As a statement it is made, and as an operand it is referred to."""

    definition: Term
