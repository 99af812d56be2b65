"""The user's source, marked with what a capture did at each line."""

import ast
import dataclasses
import functools
import linecache
from collections.abc import Iterable, Sequence
from typing import Literal

from polyfills.naming import name_of
from tracer.errors import Location
from tracer.reporting.places import is_users
from tracer.runtime.listening import SegmentRecord

Mark = Literal["plain", "captured", "inlined", "folded", "unfused", "broken"]


@dataclasses.dataclass
class Line:
    number: int
    text: str
    mark: Mark = "plain"
    notes: dict[str, None] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Excerpt:
    filename: str
    lines: list[Line]


def _innermost_of_user(stack: Sequence[Location]) -> list[Location]:
    return list(filter(is_users, stack))[-1:]


def excerpts(segment: SegmentRecord) -> list[Excerpt]:
    """The user's functions that a segment went through, and whichever function it broke in."""
    files: dict[str, dict[int, Line]] = {}

    def mark(places: Iterable[Location], kind: Mark, note: str | None = None) -> None:
        for filename, number, _ in places:
            lines = files.setdefault(filename, {})
            source = linecache.getlines(filename)
            if not 0 < number <= len(source):
                continue
            if number not in lines:
                for each in _enclosing_function("".join(source), number):
                    lines.setdefault(each, Line(each, source[each - 1].rstrip()))
            lines[number].mark = kind
            if note:
                lines[number].notes[note] = None

    # A later mark matters more, and replaces an earlier one.
    mark(sorted(filter(is_users, segment.lines)), "captured")
    for function, stack in segment.inlined:
        mark(_innermost_of_user(stack), "inlined", f"inlined {name_of(function)}")
    for function, stack in segment.folded:
        mark(_innermost_of_user(stack), "folded", f"folded {name_of(function)}")
    for piece in segment.pieces:
        if piece.kind is None:
            mark(_innermost_of_user(piece.stack), "unfused", f"unfused: {piece.why}")
    if (cause := segment.graph_break) is not None:
        mark([*_innermost_of_user(cause.stack), *cause.stack[-1:]], "broken", cause.reason)
    return [Excerpt(name, [lines[number] for number in sorted(lines)]) for name, lines in files.items() if lines]


def _enclosing_function(source: str, line: int) -> range:
    spans = (span for span in _function_spans(source) if line in span)
    return min(spans, key=len, default=range(line, line + 1))


@functools.lru_cache(maxsize=16)
def _function_spans(source: str) -> list[range]:
    try:
        tree = ast.parse(source)
    except SyntaxError:  # the file has been edited since it ran
        return []
    return [_lines_of(node) for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]


def _lines_of(function: ast.FunctionDef) -> range:
    first = function.decorator_list[0] if function.decorator_list else function
    return range(first.lineno, (function.end_lineno or function.lineno) + 1)
