"""Calls and trips round a loop that do the same operations on like tensors."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from tracer.backend.units import Section, Unit, Units
from tracer.machine.frame import Activation

_FEWEST_IN_A_PIECE = 24  # operations, or the calls between pieces would show
_FEWEST_SAVED = 48  # operations, which repay the pieces before and after


class Span(NamedTuple):
    start: int
    stop: int


def mark_layers(units: Units) -> None:
    every = units.list
    if len(every) < _FEWEST_SAVED:
        return
    kinds: dict[object, int] = {}
    text = "".join([chr(kinds.setdefault(_kind(unit), len(kinds))) for unit in every])
    weights = [0, *itertools.accumulate(not unit.is_view for unit in every)]
    alike: dict[str, list[Span]] = {}
    for span in sorted(set(_spans(every))):
        alike.setdefault(text[span.start : span.stop], []).append(span)

    def size(span: Span) -> int:
        return weights[span.stop] - weights[span.start]

    def saving(spans: list[Span]) -> int:
        return sum(map(size, spans[1:]))

    for spans in sorted(alike.values(), key=saving, reverse=True):
        if saving(spans) < _FEWEST_SAVED:
            break
        free = [span for span in spans if _is_free(every[span.start : span.stop])]
        chosen = [*_joined(free, -(-_FEWEST_IN_A_PIECE // size(spans[0])))]
        for start, stop in chosen if saving(chosen) >= _FEWEST_SAVED else ():
            section = Section(f"it is one of {len(chosen)} like layers", is_layer=True)
            for unit in every[start:stop]:
                unit.section = section


def _is_free(units: list[Unit]) -> bool:
    """A layer may have a little that looks like a leaf's work."""
    taken = [unit.section for unit in units if unit.section]
    return len(taken) * 4 < len(units) and not any(section.is_layer for section in taken)


def _kind(unit: Unit) -> object:
    """Like operations on like operands have one behaviour, if they were predicted from metadata alone."""
    behaviour = unit.ops[0].behaviour
    is_shared = behaviour.is_torchs and not behaviour.is_foreign and len(unit.ops) == 1
    return behaviour if is_shared else (behaviour.name, len(unit.nodes), len(unit.reads))


def _spans(units: list[Unit]) -> Iterator[Span]:
    """The stretch of each call, and of each trip round a loop in one."""
    open_calls: dict[Activation, _Call] = {}  # from the outermost
    for unit in units:
        op = unit.ops[0]
        activation: Activation | None = op.activation
        entered, pc = [], op.pc
        while activation is not None and activation not in open_calls:
            entered.append((activation, pc))
            pc, activation = activation.call_pc, activation.caller
        while open_calls and next(reversed(open_calls)) is not activation:
            yield from open_calls.popitem()[1].close(unit.index)
        if activation is not None:
            open_calls[activation].reach(pc, unit.index)
        open_calls.update({each: _Call(at, unit.index) for each, at in reversed(entered)})
    for call in open_calls.values():
        yield from call.close(len(units))


class _Call:
    def __init__(self, pc: int, start: int) -> None:
        self._start, self._pc = start, pc
        self._last_visits = {pc: start}
        self._spans: list[Span] = []

    def reach(self, pc: int, index: int) -> None:
        if pc <= self._pc and pc in self._last_visits:
            self._spans.append(Span(self._last_visits[pc], index))
        self._last_visits[pc], self._pc = index, pc

    def close(self, stop: int) -> Iterator[Span]:
        """No jump shows where the last trip of a loop ends, so it is taken to be as long as the one before."""
        yield Span(self._start, stop)
        yield from self._spans
        yield from (Span(end, 2 * end - start) for start, end in self._spans if 2 * end - start <= stop)


def _joined(spans: list[Span], count: int) -> Iterator[Span]:
    """Runs of `count` neighbours."""
    run: list[Span] = []
    end = 0
    for span in spans:
        if span.start >= end:
            run, end = [*run, span] if span.start == end else [span], span.stop
            if len(run) == count:
                yield Span(run[0].start, end)
                run = []
