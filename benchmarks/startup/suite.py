"""Which starts are compared under which measure, and the target of each."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.commands import Job
from benchmarks.races import Effort
from benchmarks.results import Measure, Row
from benchmarks.startup.caches import Caches
from benchmarks.startup.programs import NO_REPEATS, PROGRAMS, REALISTIC_WIDTH
from benchmarks.workloads.trials import BY_HAND, NESTED, OURS, TORCH, Task

_BOTH = (OURS, TORCH)


class Targets(NamedTuple):
    mean_cold: float | None = None
    mean_warm: float | None = None
    mean_later: float | None = None
    each_cold: float | None = None
    each_later: float = 0.9
    each_memory: float = 0.91


_SHARED, _UNSHARED = Targets(5, 4, 0.95), Targets(each_cold=1)


def _beside_torch(caches: Caches, subject: str, targets: Targets, task: Task, effort: Effort) -> Iterator[Row]:
    cold, warm = [caches.cold(task, each) for each in _BOTH], caches.warm(task, _BOTH, effort).values()
    yield Row(Measure("Cold", subject, targets.mean_cold), task.name, *(s.capture for s in cold), targets.each_cold)
    yield Row(Measure("Warm", subject, targets.mean_warm), task.name, *(s.capture for s in warm))
    later = Measure("Later call", subject, targets.mean_later)
    yield Row(later, task.name, *(s.later_call for s in warm), targets.each_later)
    if task.weighs:
        yield Row(Measure("Peak memory", subject, unit="B"), task.name, *(s.memory for s in cold), targets.each_memory)


def _beside_regions(caches: Caches, task: Task, effort: Effort) -> Iterator[Row]:
    warm = caches.warm(task, (OURS, BY_HAND, NESTED), effort)
    for rival, subject in ((BY_HAND, "beside blocks compiled by hand"), (NESTED, "beside nested_compile_region")):
        measure = functools.partial(Measure, subject=subject, columns=(OURS.name, rival.name))
        yield Row(measure("Cold"), task.name, caches.cold(task, OURS).capture, caches.cold(task, rival).capture)
        ours, theirs = warm[OURS.name], warm[rival.name]
        yield Row(measure("Warm"), task.name, ours.capture, theirs.capture)
        yield Row(measure("Later call"), task.name, ours.later_call, theirs.later_call)


def _growth(caches: Caches, usual: Task, larger: Task, effort: Effort) -> Iterator[Row]:
    measure = Measure("Cold", "ten times the layers or leaves", 1.5, ("usual size", "ten times"), is_growth=True)
    yield Row(measure, usual.name, caches.cold(usual, OURS).capture, caches.cold(larger, OURS).capture)


def jobs(caches: Caches, is_quick: bool) -> Iterator[Job]:
    """A quick run has a tenth of the layers and leaves."""
    at_small = functools.partial(_beside_torch, caches, "small widths", _SHARED)
    at_realistic = functools.partial(_beside_torch, caches, "realistic widths", _SHARED)
    for program in PROGRAMS:
        size = program.size // 10 if is_quick else program.size
        small, wide = (program.task(size, width) for width in (program.small_width, REALISTIC_WIDTH))
        larger = program.task(10 * size, program.small_width)
        yield Job(f"small:{small.name}", functools.partial(at_small, small))
        yield Job(f"wide:{wide.name}", functools.partial(at_realistic, wide), is_slow=True)
        yield Job(f"growth:{small.name}", functools.partial(_growth, caches, small, larger), is_slow=True)
        if program.has_blocks:
            yield Job(f"regions:{small.name}", functools.partial(_beside_regions, caches, small), is_slow=True)
    unshared = functools.partial(_beside_torch, caches, "nothing repeats", _UNSHARED, NO_REPEATS)
    yield Job(f"small:{NO_REPEATS.name}", unshared)
