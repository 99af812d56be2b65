"""Which starts are compared under which measure, and the target of each."""

import functools
from collections.abc import Iterator

from benchmarks.commands import Job
from benchmarks.races import Effort
from benchmarks.results import Measure, Row
from benchmarks.startup.caches import Caches
from benchmarks.startup.programs import NO_REPEATS, PROGRAMS, REALISTIC_WIDTH
from benchmarks.workloads.trials import BY_HAND, NESTED, OURS, TORCH, Task

_BOTH = (OURS, TORCH)


def _beside_torch(caches: Caches, subject: str, task: Task, effort: Effort, repeats: bool = True) -> Iterator[Row]:
    ours, theirs = (caches.cold(task, each) for each in _BOTH)
    yield Row(
        Measure("Cold", subject, 5 if repeats else None),
        task.name,
        ours.capture,
        theirs.capture,
        None if repeats else 1,
    )
    ours, theirs = caches.warm(task, _BOTH, effort).values()
    yield Row(Measure("Warm", subject, 4 if repeats else None), task.name, ours.capture, theirs.capture)
    yield Row(
        Measure("Later call", subject, 0.95 if repeats else None), task.name, ours.later_call, theirs.later_call, 0.9
    )
    if task.weighs:
        yield Row(Measure("Peak memory", subject, unit="B"), task.name, ours.memory, theirs.memory, 0.91)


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
    for program in PROGRAMS:
        size = program.size // 10 if is_quick else program.size
        small, wide = (program.task(size, width) for width in (program.small_width, REALISTIC_WIDTH))
        larger = program.task(10 * size, program.small_width)
        yield Job(f"small:{small.name}", functools.partial(_beside_torch, caches, "small widths", small))
        yield Job(f"wide:{wide.name}", functools.partial(_beside_torch, caches, "realistic widths", wide), True)
        yield Job(f"growth:{small.name}", functools.partial(_growth, caches, small, larger), True)
        if program.has_blocks:
            yield Job(f"regions:{small.name}", functools.partial(_beside_regions, caches, small), True)
    unshared = functools.partial(_beside_torch, caches, "nothing repeats", NO_REPEATS, repeats=False)
    yield Job(f"small:{NO_REPEATS.name}", unshared)
