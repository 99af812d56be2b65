"""Measures, their targets, and the rows that are judged by them."""

import dataclasses
import statistics
from collections.abc import Iterable

from benchmarks.children import ChildFailure

Figure = float | ChildFailure


@dataclasses.dataclass(frozen=True)
class Measure:
    quantity: str
    subject: str
    """Measures of one subject share a table."""
    mean_target: float | None = None
    """For the geometric mean of the rows' ratios."""
    columns: tuple[str, str] = ("polytrace", "torch.compile")
    unit: str = "s"
    is_growth: bool = False
    """Whether a ratio says how a cost of ours grows, so that targets are upper bounds."""

    @property
    def title(self) -> str:
        rival = "" if self.columns[1] == "torch.compile" or self.is_growth else f", to {self.columns[1]}"
        return f"{self.quantity}: {self.subject}{rival}"

    def meets(self, ratio: float, target: float) -> bool:
        return ratio <= target if self.is_growth else ratio >= target


@dataclasses.dataclass(frozen=True)
class Row:
    measure: Measure
    name: str
    first: Figure
    second: Figure
    target: float | None = None

    @property
    def ratio(self) -> float | None:
        """The second figure over the first, if both contenders gave the right answer."""
        if isinstance(self.first, ChildFailure) or isinstance(self.second, ChildFailure):
            return None
        return self.second / self.first


def by_measure(rows: Iterable[Row]) -> dict[Measure, list[Row]]:
    groups: dict[Measure, list[Row]] = {}
    for row in rows:
        groups.setdefault(row.measure, []).append(row)
    return groups


def mean_ratio(rows: Iterable[Row]) -> float | None:
    ratios = [row.ratio for row in rows if row.ratio is not None]
    return statistics.geometric_mean(ratios) if ratios else None
