"""Races contenders on one workload, each in a new process."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks import races
from benchmarks.children import spawned
from benchmarks.races import Effort, Standing
from benchmarks.workloads.trials import Contender, Task, trial

FULL = Effort(captures=1, batches=40)
QUICK = Effort(captures=1, batches=6)


def race(
    task: Task, contenders: Sequence[Contender], effort: Effort, cache: Callable[[Contender], Path] | None = None
) -> dict[str, Standing]:
    """By the contenders' names. `cache` prepares each one's directory, if Inductor's usual one will not do."""

    def start(contender: Contender) -> races.Child:
        environment = {"TORCHINDUCTOR_COMPILE_THREADS": "1"}  # the CPU time of a pool's workers would not be counted
        if cache is not None:
            environment["TORCHINDUCTOR_CACHE_DIR"] = str(cache(contender))
        return spawned(functools.partial(trial, contender, task), environment)

    standings = races.race([functools.partial(start, each) for each in contenders], effort)
    return {contender.name: standing for contender, standing in zip(contenders, standings, strict=True)}
