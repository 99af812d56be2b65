"""Sorts inputs by the code that checks them, so that each distinct piece is printed once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from tracer.guards.gate import Input


class Shape:
    """Stands for all the inputs that need the same code."""

    __slots__ = ("count", "has_names", "lines")

    def __init__(self, source: Input, below: list[Shape]) -> None:
        self.lines: int = len(source.facts) + bool(source.absent) + sum([each.lines + 1 for each in below])
        self.has_names: bool = source.name is not None or any(each.has_names for each in below)
        self.count = 0


def classify(inputs: list[Input], gathered: Collection[Input]) -> dict[Input, Shape]:
    """The shape of each input that needs any code. Parents must come before their children."""
    distinct: dict[object, Shape] = {}
    shapes: dict[Input, Shape] = {}
    for source in reversed(inputs):
        children = tuple([(c.step, shapes[c]) for c in source.children if c in shapes]) if source.children else ()
        items = tuple(map(shapes.get, source.spread[1])) if source.spread else ()
        spread = (source.spread[0], items) if source.spread and any(items) else None
        is_gathered = source in gathered
        if source.facts or is_gathered or children or spread or source.absent or source.name:
            key = (source.facts, source.absent, children, spread, source.name is None, is_gathered)
            if key not in distinct:
                distinct[key] = Shape(source, [*(shape for _, shape in children), *filter(None, items)])
            shapes[source] = distinct[key]
    for shape, count in Counter(shapes.values()).items():
        shape.count = count
    return shapes
