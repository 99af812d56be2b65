"""Outside values: each is a path from an argument or a constant, with the facts about what it leads to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

from tracer.facts.facts import Fact, Lacks, Probe
from tracer.facts.terms import Constant, Term

UNREAD: Final[Any] = object()
address: Final = object.__hash__
"""Tells live objects apart as `id` does. That calls every audit hook, and common libraries add one."""


class Spread(NamedTuple):
    """Children that one unpacking loads. Some fact must fix their number."""

    iterable: Term
    items: list[Input]


@dataclass(eq=False, repr=False, slots=True)
class Input(Term):
    """A value from outside. Until something looks at it, there are no facts about it."""

    _real: Any  # only the gate may touch it
    parent: Input | None
    step: Term
    facts: tuple[Fact, ...] = ()
    absent: tuple[Constant, ...] = ()  # keys that it lacks
    children: list[Input] | None = None
    spread: Spread | None = None
    cls: type | None = None  # once facts settle it
    is_from_data: bool = False  # whether it is a number that an earlier graph read from a tensor
    is_volatile: bool = False  # whether it is expected to change between calls, in ways that keep its facts
    fingerprint: int | None = None  # the same for this path in every capture
    value: Any = UNREAD  # what the heap has made of it

    @property
    def is_constant(self) -> bool:
        return type(self.step) is Constant

    @property
    def below(self) -> list[Input]:
        """The values that are loaded through this one, in the order in which they are checked."""
        return [*(self.children or ()), *(self.spread.items if self.spread else ())]

    @property
    def all_facts(self) -> tuple[Fact, ...]:
        return (*self.facts, Lacks(self.absent)) if self.absent else self.facts


@dataclass(eq=False, slots=True)
class Pack(Term):
    """Any number of inputs, as so many arguments of a call."""

    members: tuple[Input, ...]


class Facts(NamedTuple):
    """All that one capture relies on."""

    parameters: list[Input]
    checks: list[Input | Probe]  # the roots of paths, and facts about several values, in the order of checking
    inputs: list[Input]  # parents before their children


def walk(roots: Sequence[Input]) -> list[Input]:
    """`roots` and all that is below them, in the order in which they are checked."""
    found, pending = [], [*reversed(roots)]
    while pending:
        source = pending.pop()
        found.append(source)
        if source.spread:
            pending += source.spread.items[::-1]
        if source.children:
            pending += source.children[::-1]
    return found
