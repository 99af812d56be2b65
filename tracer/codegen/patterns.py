"""Sorts inputs by the code that checks them, so that each distinct piece is printed once."""

from collections import Counter
from collections.abc import Collection

from tracer.facts.inputs import Input


class Pattern:
    """Stands for all the inputs that need the same code."""

    __slots__ = ("count", "has_variables", "lines")

    def __init__(self, source: Input, is_named: bool, below: list[Pattern]) -> None:
        self.lines: int = len(source.facts) + bool(source.absent) + sum([each.lines + 1 for each in below])
        self.has_variables: bool = is_named or any(each.has_variables for each in below)
        self.count = 0


def classify(inputs: list[Input], named: Collection[object], gathered: Collection[Input]) -> dict[Input, Pattern]:
    """The pattern of each input that needs any code. Parents must come before their children."""
    distinct: dict[object, Pattern] = {}
    patterns: dict[Input, Pattern] = {}
    for source in reversed(inputs):
        children = tuple([(c.step, patterns[c]) for c in source.children if c in patterns]) if source.children else ()
        items = tuple(map(patterns.get, source.spread.items)) if source.spread else ()
        spread = (source.spread.iterable, items) if source.spread and any(items) else None
        is_named, is_gathered = source in named, source in gathered
        if source.facts or is_gathered or children or spread or source.absent or is_named:
            key = (source.facts, source.absent, children, spread, is_named, is_gathered)
            if key not in distinct:
                distinct[key] = Pattern(source, is_named, [*(each for _, each in children), *filter(None, items)])
            patterns[source] = distinct[key]
    for pattern, count in Counter(patterns.values()).items():
        pattern.count = count
    return patterns
