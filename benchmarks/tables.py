"""Rows as tables: one for each subject, and a summary."""

from collections.abc import Sequence

from benchmarks.children import ChildFailure
from benchmarks.pages import Table
from benchmarks.results import Figure, Measure, Row, by_measure, mean_ratio

_SCALES = {"s": ((1, "s"), (1e-3, "ms"), (1e-6, "µs")), "B": ((1e6, "MB"), (1e3, "kB"))}


def _figure(figure: Figure, unit: str) -> str:
    if isinstance(figure, ChildFailure):
        return figure.verdict
    scales = _SCALES[unit]
    scale, name = next((each for each in scales if figure >= each[0]), scales[-1])
    return f"{_number(figure / scale)} {name}"


def _number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def _ratio(ratio: float | None) -> str:
    return "" if ratio is None else f"{_number(ratio)}x"


def _verdict(measure: Measure, ratio: float | None, target: float | None) -> str:
    if ratio is None or target is None:
        return ""
    bound = "at most " if measure.is_growth else ""
    return f"{bound}{target:g}x: {'met' if measure.meets(ratio, target) else 'missed'}"


def _is_missed(row: Row) -> bool:
    if row.ratio is None:
        return isinstance(row.first, ChildFailure) or row.measure.is_growth
    return row.target is not None and not row.measure.meets(row.ratio, row.target)


def _judged(text: str, measure: Measure, ratio: float | None, target: float | None) -> str:
    return "; ".join(filter(None, (text, _verdict(measure, ratio, target))))


def _cell(row: Row | None) -> str:
    if row is None:
        return ""
    figures = ", ".join(_figure(each, row.measure.unit) for each in (row.first, row.second))
    return _judged(f"{_ratio(row.ratio)} ({figures})".strip(), row.measure, row.ratio, row.target)


def _subject(subject: str, rows: Sequence[Row]) -> Table:
    """A line for each program, and a column for each measure."""
    groups, found = by_measure(rows), {(row.name, row.measure): row for row in rows}
    names = dict.fromkeys(row.name for row in rows)
    lines = [[name, *(_cell(found.get((name, measure))) for measure in groups)] for name in names]
    if len(names) > 1 and any(measure.mean_target for measure in groups):
        means = {measure: mean_ratio(group) for measure, group in groups.items()}
        lines.append(["Geometric mean", *(_judged(_ratio(x), m, x, m.mean_target) for m, x in means.items())])
    header = [f"{measure.quantity} ({', '.join(measure.columns)})" for measure in groups]
    return Table("", [subject[0].upper() + subject[1:], *header], lines)


def details(rows: Sequence[Row]) -> list[Table]:
    subjects = dict.fromkeys(row.measure.subject for row in rows)
    return [_subject(each, [row for row in rows if row.measure.subject == each]) for each in subjects]


def summary(rows: Sequence[Row]) -> Table:
    lines = []
    for measure, group in by_measure(sorted(rows, key=lambda row: row.measure.title)).items():
        mean, misses = mean_ratio(group), sum(map(_is_missed, group))
        ratios = [row.ratio for row in group if row.ratio is not None]
        worst = (max if measure.is_growth else min)(ratios, default=None)
        lines.append(
            [
                measure.title,
                f"{len(ratios)} of {len(group)}",
                _ratio(mean),
                _verdict(measure, mean, measure.mean_target),
                _ratio(worst),
                f"{misses} missed" if misses else "",
            ]
        )
    header = ["Measure", "Rows compared", "Geometric mean", "Target", "Worst row", "Rows' targets"]
    return Table("Summary", header, lines)


def failures(rows: Sequence[Row]) -> Table:
    found = {
        (row.name, column, figure.verdict, figure.detail[:160]): None
        for row in rows
        for column, figure in zip(row.measure.columns, (row.first, row.second), strict=True)
        if isinstance(figure, ChildFailure)
    }
    return Table("", ["Rows with no ratio", "Contender", "Outcome", "Why"], list(found))
