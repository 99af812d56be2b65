"""What a benchmark program is, and the decorator that names one."""

import dataclasses
import enum
from collections.abc import Callable, Sequence
from typing import Any

import torch

from benchmarks.measuring import Function


class Kind(enum.Enum):
    PYTREE = "pytree programs"
    MODEL = "models"
    PUBLISHED = "published models"
    PYTHON = "Python-heavy code"
    WORST = "no two ops alike"
    BREAK = "graph breaks"
    FEATURE = "other features"


@dataclasses.dataclass(frozen=True)
class Case:
    function: Function
    calls: Sequence[tuple[Any, ...]]
    """The arguments of each call in one round."""

    def run(self, function: Function) -> list[Any]:
        """One round of calls to `function`, which is `self.function` or a compiled form of it."""
        return [function(*args) for args in self.calls]


@dataclasses.dataclass(frozen=True)
class Program:
    family: str
    size: int
    kind: Kind
    builder: Callable[[int], Case]

    @property
    def name(self) -> str:
        return self.family if self.kind is Kind.PUBLISHED else f"{self.family}/{self.size}"

    @property
    def fullgraph(self) -> bool:
        return self.kind is not Kind.BREAK

    def resized(self, size: int) -> Program:
        return dataclasses.replace(self, size=size)

    def build(self) -> Case:
        """A fresh case, with the same values each time."""
        torch.manual_seed(0)
        return self.builder(self.size)


PROGRAMS: dict[str, Program] = {}


def program[Builder: Callable[[int], "Case"]](family: str, kind: Kind, *sizes: int) -> Callable[[Builder], Builder]:
    """List `builder(size)` as the program "family/size", for each size."""

    def register(builder: Builder) -> Builder:
        for size in sizes:
            entry = Program(family, size, kind, builder)
            PROGRAMS[entry.name] = entry
        return builder

    return register
