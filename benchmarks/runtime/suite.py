"""Runs each comparison, on one device and in each mode that it has."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path

from benchmarks.commands import Job
from benchmarks.races import ONCE, Effort, Standing
from benchmarks.results import Measure, Row
from benchmarks.runtime.comparisons import BASELINE, COMPARISONS, WHOLE_TORCH, Comparison, Targets
from benchmarks.workloads.races import race
from benchmarks.workloads.trials import OURS, PLAIN, TORCH, Contender

_CAPTURES = Effort(captures=3, batches=0)
_QUANTITIES = {"later_call": ("Later call", "s"), "memory": ("Peak memory", "B"), "capture": ("Capture", "s")}


def _rows(comparison: Comparison, figure: str, targets: Targets, standings: dict[str, Standing]) -> Iterator[Row]:
    quantity, unit = _QUANTITIES[figure]
    for rival in (name for name in targets if name in standings):
        measure = Measure(quantity, comparison.subject, None, (OURS.name, rival), unit)
        ours, theirs = (getattr(standings[name], figure) for name in measure.columns)
        yield Row(measure, comparison.task.name, ours, theirs, targets[rival])


def _compare(comparison: Comparison, rivals: list[Contender], mode: str | None, effort: Effort) -> Iterator[Row]:
    def among(targets: Targets) -> list[Contender]:
        return [OURS, *(each for each in rivals if each.name in targets)]

    task = comparison.task
    runners = [each.using(mode=mode) for each in among(comparison.time)]
    yield from _rows(comparison, "later_call", comparison.time, race(task, runners, effort))
    if comparison.memory:
        standings = race(dataclasses.replace(task, weighs=True), among(comparison.memory), ONCE)
        yield from _rows(comparison, "memory", comparison.memory, standings)
    if comparison.capture:
        tracers = [each._replace(is_primed=True).using(backend="eager") for each in among(comparison.capture)]
        yield from _rows(comparison, "capture", comparison.capture, race(task, tracers, _CAPTURES))


def jobs(device: str, baseline: Path | None) -> Iterator[Job]:
    """CUDA graphs hold their memory in a pool, and change nothing in a capture, so only their time is compared."""
    rivals = [TORCH, WHOLE_TORCH, PLAIN]
    if baseline is not None:
        rivals.append(OURS._replace(name=BASELINE).using(checkout=str(baseline.resolve())))
    for comparison in COMPARISONS:
        task = dataclasses.replace(comparison.task, device=device)
        variants = {None: dataclasses.replace(comparison, task=task)}
        if device == "cuda":
            task = dataclasses.replace(task, name=f"{task.name}, reduce-overhead")
            variants["reduce-overhead"] = dataclasses.replace(comparison, task=task, memory={}, capture={})
        for mode, each in variants.items():
            yield Job(each.task.name, functools.partial(_compare, each, rivals, mode), each.is_large)
