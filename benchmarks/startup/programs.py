"""The programs whose start is timed, with their sizes."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from benchmarks.workloads import Workload, models, trees
from benchmarks.workloads.trials import Task, trivial

REALISTIC_WIDTH = 512


class Program(NamedTuple):
    name: str
    build: Callable[[int, int], Workload]
    size: int
    """Its usual number of leaves or layers."""
    small_width: int = 64
    has_blocks: bool = True
    trains: bool = False

    def task(self, size: int, width: int) -> Task:
        return Task(f"{self.name}/{size}x{width}", functools.partial(self.build, size, width), weighs=self.trains)


def _tree(build: Callable[[int, int], Workload], leaves: int) -> Program:
    return Program(build.__name__, build, leaves, small_width=32, has_blocks=False)


def _transformer(kind: str, layers: int, trains: bool = False) -> Program:
    build = functools.partial(models.transformer, kind, trains=trains)
    return Program(kind + "_training" * trains, build, layers, trains=trains)


PROGRAMS = (
    _tree(trees.lion, 300),
    _tree(trees.clipped_sgd, 600),
    _tree(trees.adamw, 300),
    _transformer("mistral", 32),
    _transformer("mistral", 24, trains=True),
    _transformer("bert", 24, trains=True),
    _transformer("gemma2", 26),
    Program("convnext", models.convnext, 32),
    Program("resnet", models.resnet, 32),
)
NO_REPEATS = Task("no_repeats", functools.partial(models.no_repeats, 64))
TRIVIAL = Task("trivial", trivial)
