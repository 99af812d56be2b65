"""Runs contenders on one program, each in its own children, and keeps the best figures."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from benchmarks.forking import ChildFailure, forked
from benchmarks.programs import Program
from benchmarks.results import Figure
from benchmarks.trials import Contender, FirstRound, prepare_parent, trial

_CHEAP_SECONDS = 1.0


@dataclasses.dataclass(frozen=True)
class Effort:
    captures: int
    """Tries at the first round, of a program on which every contender is cheap."""
    batches: int


FULL = Effort(captures=3, batches=12)
QUICK = Effort(captures=1, batches=4)


@dataclasses.dataclass
class Standing:
    """One contender's figures. Each is the failure, if there was one."""

    first_rounds: list[FirstRound] = dataclasses.field(default_factory=list)
    later_calls: list[float] = dataclasses.field(default_factory=list)
    failure: ChildFailure | None = None

    @property
    def capture(self) -> Figure:
        return self.failure or min(each.seconds for each in self.first_rounds)

    @property
    def memory(self) -> Figure:
        return self.failure or min(each.peak_bytes for each in self.first_rounds)

    @property
    def later_call(self) -> Figure:
        return self.failure or min(self.later_calls)

    def record(self, figures: list[Any], advance: Callable[[], Any]) -> None:
        if self.failure is None:
            try:
                figures.append(advance())
            except ChildFailure as failure:
                self.failure = failure


def race(
    program: Program, contenders: Sequence[Contender], effort: Effort, *, inductor: bool = False, memory: bool = False
) -> list[Standing]:
    """Only one child runs at a time, and they take turns, so that noise falls on all alike."""
    prepare_parent(inductor)
    standings = [Standing() for _ in contenders]
    for attempt in range(effort.captures):
        with contextlib.ExitStack() as stack:
            children = [
                stack.enter_context(forked(trial(each, program, inductor=inductor, memory=memory)))
                for each in contenders
            ]
            for standing, advance in zip(standings, children, strict=True):
                standing.record(standing.first_rounds, advance)
            for _ in range(0 if attempt else effort.batches):
                for standing, advance in zip(standings, children, strict=True):
                    standing.record(standing.later_calls, advance)
        if any(each.seconds > _CHEAP_SECONDS for s in standings for each in s.first_rounds):
            break
    return standings
