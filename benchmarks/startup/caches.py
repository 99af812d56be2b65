"""Starts contenders with a private cache: cold, which has seen one trivial function, or warm from a cold start.

A cache holds absolute paths, so each contender has one place where it is used, and every copy is restored there.
"""

import dataclasses
import pickle
import shutil
from collections.abc import Sequence
from pathlib import Path

from benchmarks.races import ONCE, Effort, Standing
from benchmarks.startup.programs import TRIVIAL
from benchmarks.workloads.races import race
from benchmarks.workloads.trials import OURS, TORCH, Contender, Task


class Caches:
    """What `root` holds from an earlier run is used again, unless it is polytrace's."""

    def __init__(self, root: Path) -> None:
        self._root = root.resolve()
        shutil.rmtree(self._root / OURS.name, ignore_errors=True)
        self.has_earlier_figures = any(self._root.glob("*/*/*.pickle"))

    def cold(self, task: Task, contender: Contender) -> Standing:
        """Its figure, and the cache that it leaves, are kept."""
        kept = self._kept(task, contender)
        record = kept.with_name(f"{kept.name}.pickle")
        if not record.exists():
            if task != TRIVIAL and (seeding := self.cold(TRIVIAL, contender)).failure:
                return seeding
            seed = self._kept(TRIVIAL, contender)
            # Those that compile blocks have none to compile in the trivial function.
            starter = contender if task != TRIVIAL or contender == OURS else TORCH
            (standing,) = race(task, [starter], ONCE, lambda _: self._restore(seed, contender)).values()
            _copy(self._place(contender), kept)
            record.write_bytes(pickle.dumps(standing))
        return pickle.loads(record.read_bytes())

    def warm(self, task: Task, contenders: Sequence[Contender], effort: Effort) -> dict[str, Standing]:
        colds = {each.name: self.cold(task, each) for each in contenders}
        sound = [each for each in contenders if colds[each.name].failure is None]
        unweighed = dataclasses.replace(task, weighs=False)
        return colds | race(unweighed, sound, effort, lambda each: self._restore(self._kept(task, each), each))

    def _place(self, contender: Contender) -> Path:
        return self._root / contender.name / "in_use"

    def _kept(self, task: Task, contender: Contender) -> Path:
        return self._root / contender.name / "kept" / task.name.replace("/", "_")

    def _restore(self, kept: Path, contender: Contender) -> Path:
        _copy(kept, self._place(contender))
        return self._place(contender)


def _copy(source: Path, destination: Path) -> None:
    """One that is not there is empty."""
    source.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(destination, ignore_errors=True)
    shutil.copytree(source, destination)
