"""Runs contenders on one program, each in its own children, and keeps the best figures."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from benchmarks.children import ChildFailure
from benchmarks.measuring import FirstRound
from benchmarks.results import Figure

Child = contextlib.AbstractContextManager[Callable[[], Any]]
"""It gives its `FirstRound`, and then the seconds of a later call as often as it is asked."""

_CHEAP_SECONDS = 1.0
_TURNS_SECONDS, _FEWEST_TURNS = 20.0, 6


@dataclasses.dataclass(frozen=True)
class Effort:
    captures: int
    """Tries at the first round, of a program on which every contender is cheap."""
    batches: int


FULL = Effort(captures=3, batches=12)
QUICK = Effort(captures=1, batches=4)
ONCE = Effort(captures=1, batches=0)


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


def _take_turns(standings: Sequence[Standing], children: Iterable[Child], batches: int) -> None:
    """Only one child runs at a time, and they take turns, so that noise falls on all alike."""
    with contextlib.ExitStack() as stack:
        runners = list(zip(standings, map(stack.enter_context, children), strict=True))
        for standing, advance in runners:
            standing.record(standing.first_rounds, advance)
        deadline = time.perf_counter() + _TURNS_SECONDS
        for turn in range(batches):
            if turn >= _FEWEST_TURNS and time.perf_counter() > deadline:
                break
            for standing, advance in runners:
                standing.record(standing.later_calls, advance)


def race(children: Sequence[Callable[[], Child]], effort: Effort) -> list[Standing]:
    """Each of `children` starts one contender's process."""
    standings = [Standing() for _ in children]
    for attempt in range(effort.captures):
        _take_turns(standings, (start() for start in children), 0 if attempt else effort.batches)
        if any(each.seconds > _CHEAP_SECONDS for s in standings for each in s.first_rounds):
            break
    return standings
