"""Programs that are mostly Python, with few tensor ops. The size is a count of trips."""

import collections
import contextlib
import dataclasses
import enum
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from benchmarks.programs.catalog import Case, Kind, program


class Role(enum.Enum):
    SCALE = 1
    SHIFT = 2


@dataclasses.dataclass
class Step:
    role: Role
    amount: float

    @property
    def is_scale(self) -> bool:
        return self.role is Role.SCALE

    def then(self, scale: float, shift: float) -> tuple[float, float]:
        if self.is_scale:
            return scale * self.amount, shift * self.amount
        return scale, shift + self.amount


@program("python.objects", Kind.PYTHON, 20, 200)
def objects(size: int) -> Case:
    def compose(x: Tensor) -> Tensor:
        steps = [Step(Role.SHIFT if i % 3 else Role.SCALE, 1 + i / 1000) for i in range(size)]
        scale, shift = 1.0, 0.0
        for step in steps:
            scale, shift = step.then(scale, shift)
        return x * scale + shift

    return Case(compose, [(torch.randn(4),)])


@program("python.containers", Kind.PYTHON, 20, 200)
def containers(size: int) -> Case:
    def group(x: Tensor) -> dict[str, Tensor]:
        names = [f"block{i % 7}.unit{i}" for i in range(size)]
        groups = collections.defaultdict(list)
        for index, name in enumerate(names):
            block, unit = name.split(".")
            groups[block].append(len(unit) + index)
        ranked = sorted(groups.items(), key=lambda item: -max(item[1]))
        return {name: x * sum(n for n in numbers if n % 2) for name, numbers in ranked}

    return Case(group, [(torch.randn(4),)])


@contextlib.contextmanager
def _nested(stack: list[int], item: int) -> Iterator[int]:
    stack.append(item)
    try:
        yield len(stack)
    finally:
        stack.pop()


def _checked(number: int) -> int:
    if number % 5 == 0:
        raise ValueError(number)
    return number


@program("python.generators", Kind.PYTHON, 20, 200)
def generators(size: int) -> Case:
    def scores(stack: list[int]) -> Iterator[int]:
        for number in itertools.chain(range(size // 2), range(size // 2)):
            with _nested(stack, number) as depth:
                try:
                    score = _checked(number) + depth
                except ValueError:
                    score = 0
            yield score

    def total(x: Tensor) -> Any:
        return x + functools.reduce(lambda a, b: (3 * a + b) % 101, scores([]), 0)

    return Case(total, [(torch.randn(4),)])
