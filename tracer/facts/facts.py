"""The kinds of fact. All but a probe are about THIS."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final, Protocol

from tracer.facts.terms import Call, Constant, Term


class Fact:
    __slots__ = ()


EXISTS: Final = Fact()
"""It can be loaded."""

EMPTY: Final = Fact()
"""It is falsy."""

FILLED: Final = Fact()
"""It has a length other than 0."""


@dataclass(eq=False, slots=True)
class TypeIs(Fact):
    cls: Constant


@dataclass(eq=False, slots=True)
class Is(Fact):
    other: Constant
    answer: bool


@dataclass(eq=False, slots=True)
class Equals(Fact):
    other: Constant


@dataclass(eq=False, slots=True)
class Length(Fact):
    size: int


@dataclass(eq=False, slots=True)
class Lacks(Fact):
    keys: tuple[Constant, ...]


@dataclass(eq=False, slots=True)
class HasKeys(Fact):
    """`view` gives these strings and ints, in this order."""

    view: Term
    keys: list[Any]


class Wording(Protocol):
    """Words for a probe whose call would tell a reader little. `paths` name its inputs."""

    def describe(self, paths: Sequence[str]) -> list[str]: ...
    def explain_failure(self, paths: Sequence[str], values: Sequence[Any]) -> str: ...


@dataclass(eq=False, slots=True)
class Probe(Fact):
    """A call that only reads gives `answer`."""

    call: Call
    answer: Constant
    wording: Wording | None = None


def has_keys(view: Any, keys: list[Any]) -> bool:
    return [*map(type, view)] == [*map(type, keys)] and [*view] == keys
