"""All that a capture yields. Nothing here leads back to the space, or to the objects that it was made from."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from tracer.errors import Location, Unsupported
from tracer.facts.inputs import Facts
from tracer.facts.terms import Term
from tracer.graph.captured import Graph
from tracer.machine.native import CallSite
from tracer.machine.positions import Position
from tracer.space.usage import Use


class Pause(NamedTuple):
    """A graph break: one call is made natively, and the frames go on from `position`."""

    cause: Unsupported
    position: Position
    site: CallSite
    is_handling: bool
    from_data: Sequence[tuple[int, ...]]
    """For each value that leaves the graph with something that depends on data, the dimensions that do."""
    call_reads_data: bool


class Ending(NamedTuple):
    """What follows the graph."""

    writes: list[Term]  # statements, in order
    locks: list[Term]  # to hold meanwhile
    result: Term


class ExpectedError(NamedTuple):
    text: str
    stack: tuple[Location, ...]


@dataclasses.dataclass
class Program:
    """A captured segment. With no `ending` its facts lead to plain Python, for a `refusal` or to raise an `error`."""

    facts: Facts
    graph: Graph | None = None
    ending: Ending | None = None
    pause: Pause | None = None
    refusal: Unsupported | None = None
    error: ExpectedError | None = None
    hidden_overrides: tuple[bool, bool] | None = None  # which must be enabled, if it disables them while it runs
    lines: set[Location] = dataclasses.field(default_factory=set)  # if anything listens
    folded: Sequence[Use] = ()
    inlined: Sequence[Use] = ()
