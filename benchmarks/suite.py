"""Which programs are raced under which measure, and the target of each."""

import dataclasses
import functools
import gc
import importlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from benchmarks.children import forked
from benchmarks.commands import Job
from benchmarks.measuring import timings
from benchmarks.programs import PROGRAMS, Kind, Program, published
from benchmarks.races import ONCE, Effort, Standing, race
from benchmarks.results import Measure, Row
from benchmarks.trials import BRIDGE, CAPTURE, EXPLAIN, OURS, TORCH, TORCH_EXPLAIN, Contender, prepare_parent, trial

_MAX_GROWTH = 12


class Targets(NamedTuple):
    mean_capture: float | None
    each_capture: float | None
    each_overhead: float


_TARGETS = {
    Kind.PYTREE: Targets(20, 5, 2),
    Kind.MODEL: Targets(15, None, 2),
    Kind.PUBLISHED: Targets(15, None, 2),
    Kind.PYTHON: Targets(10, None, 1),
    Kind.WORST: Targets(4, None, 1),
    Kind.BREAK: Targets(10, None, 1),
    Kind.FEATURE: Targets(None, None, 1),
}
_BRIDGE_TARGETS = {"optree.map/1000": 1, "optree.is_leaf/100": 1, "optree.flatten_unflatten/1000": 4}
_CORE_FAMILIES = ("optree.map", "optree.flatten_unflatten")


def _race(program: Program, contenders: Sequence[Contender], effort: Effort, *, memory: bool = False) -> list[Standing]:
    prepare_parent()
    return race([lambda each=each: forked(trial(each, program, memory=memory)) for each in contenders], effort)


def _without_later_calls(effort: Effort) -> Effort:
    return dataclasses.replace(effort, batches=0)


@functools.cache
def _beside_torch(program: Program, effort: Effort) -> list[Standing]:
    return _race(program, (OURS, TORCH), effort)


def _compile(program: Program, effort: Effort) -> Iterator[Row]:
    ours, theirs = _beside_torch(program, effort)
    targets, kind = _TARGETS[program.kind], program.kind.value
    capture = Measure("Capture", kind, targets.mean_capture)
    floor = 10 if program.family in _CORE_FAMILIES else targets.each_capture
    yield Row(capture, program.name, ours.capture, theirs.capture, floor)
    overhead = Measure("Overhead of a later call", kind, targets.each_overhead)
    yield Row(overhead, program.name, ours.later_call, theirs.later_call, targets.each_overhead)


def _published(program: Program, effort: Effort) -> Iterator[Row]:
    importlib.import_module("benchmarks.sweep.architectures")  # once, for all children to inherit
    gc.freeze()
    yield from _compile(program, effort)


def _against_stock(contender: Contender, measure: Measure, program: Program, effort: Effort) -> Row:
    """Reuses torch.compile's figure from earlier in the run, which takes long to get."""
    (ours,) = _race(program, (contender,), _without_later_calls(effort))
    return Row(measure, program.name, ours.capture, _beside_torch(program, effort)[1].capture)


def _capture(program: Program, effort: Effort) -> Iterator[Row]:
    measure = Measure("Capture", "other entry points", columns=("tracer.capture", "torch.compile"))
    yield _against_stock(CAPTURE, measure, program, effort)


def _bridge(program: Program, effort: Effort) -> Iterator[Row]:
    measure = Measure("Capture", "the bridge", columns=("bridged", "stock torch.compile"))
    row = _against_stock(BRIDGE, measure, program, effort)
    yield dataclasses.replace(row, target=_BRIDGE_TARGETS.get(program.name))


def _explain(program: Program, effort: Effort) -> Iterator[Row]:
    measure = Measure("Explain", "other entry points", columns=("tracer.explain", "torch._dynamo.explain"))
    ours, theirs = _race(program, (EXPLAIN, TORCH_EXPLAIN), _without_later_calls(effort))
    yield Row(measure, program.name, ours.capture, theirs.capture)


def _plain(program: Program, effort: Effort) -> Iterator[Row]:
    measure = Measure("Round trip", "with no compiler", columns=("polyfills.pytree", "torch's engine"))
    case = program.build()
    engine = PROGRAMS[f"torch_pytree.flatten_unflatten/{program.size}"].build()
    turns = zip(*(timings(each.function, list(case.calls)) for each in (case, engine)), strict=True)
    ours, theirs = map(min, zip(*itertools.islice(turns, effort.batches), strict=True))
    yield Row(measure, program.name, ours, theirs)


def _memory(program: Program, effort: Effort) -> Iterator[Row]:
    ours, theirs = _race(program, (OURS, TORCH), ONCE, memory=True)
    measure = Measure("Peak", "memory during capture", 2, unit="B")
    yield Row(measure, program.name, ours.memory, theirs.memory, 2)


def _scaling(steps: int, program: Program, effort: Effort) -> Iterator[Row]:
    columns = ("smaller", "ten times larger")
    time = Measure("Time", "scaling of capture", None, columns, is_growth=True)
    memory = Measure("Memory", "scaling of capture", None, columns, "B", is_growth=True)
    programs = [program.resized(program.size * 10**step) for step in range(steps + 1)]
    times = [_race(each, (OURS,), _without_later_calls(effort))[0].capture for each in programs]
    peaks = [_race(each, (OURS,), ONCE, memory=True)[0].memory for each in programs]
    for measure, figures in ((time, times), (memory, peaks)):
        for each, pair in zip(programs, itertools.pairwise(figures), strict=False):
            yield Row(measure, f"{each.name} to {each.size * 10}", *pair, _MAX_GROWTH)


def jobs() -> Iterator[Job]:
    """Those of model libraries come last, because every child after them inherits their imports."""

    def each(
        prefix: str, run: Callable[[Program, Effort], Iterator[Row]], *programs: Program | str, is_slow: bool = False
    ) -> Iterator[Job]:
        for given in programs:
            program = PROGRAMS[given] if isinstance(given, str) else given
            is_smallest = all(
                other.size >= program.size for other in PROGRAMS.values() if other.family == program.family
            )
            yield Job(f"{prefix}:{program.name}", functools.partial(run, program), is_slow or not is_smallest)

    sample = ("optree.map/10", "optree.map/100", "transformer/12")
    yield from each("compile", _compile, *PROGRAMS.values())
    yield from each("capture", _capture, *sample)
    yield from each("explain", _explain, *sample, "deep_break/5")
    core = [f"{family}/{size}" for family in _CORE_FAMILIES for size in (10, 1000)]
    with_callbacks = ("optree.is_leaf/100", "optree.custom_nodes/10", "optree.paths/100", "torch_pytree.paths/100")
    yield from each("bridge", _bridge, *core, *with_callbacks)
    yield from each("plain", _plain, "polyfills.pytree/10", "polyfills.pytree/100")
    yield from each("memory", _memory, "optree.map/10", "optree.adam/40")
    yield from each("memory", _memory, "transformer/12", is_slow=True)
    widest = ("optree.map/100", "torch_pytree.flatten_unflatten/100")
    yield from each("scaling", functools.partial(_scaling, 2), *widest)
    user_code = [PROGRAMS[f"optree.{name}/100"].resized(1000) for name in ("is_leaf", "paths")]
    yield from each("scaling", functools.partial(_scaling, 1), *user_code)
    yield from each("scaling", functools.partial(_scaling, 1), "transformer/12")
    yield from each("compile", _published, *map(published.program, published.SAMPLE), is_slow=True)
