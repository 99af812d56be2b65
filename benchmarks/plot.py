"""Draws every ratio to torch.compile, one line for each measure."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from benchmarks.results import Row, by_measure, mean_ratio


def draw(rows: Sequence[Row], path: Path) -> None:
    ours = (row for row in rows if row.ratio is not None and row.measure.columns[0] == "polytrace")
    groups = by_measure(sorted(ours, key=lambda row: row.measure.title))
    figure = Figure(figsize=(9, 1.5 + 0.36 * len(groups)), layout="constrained")
    axes = figure.subplots()
    for line, (measure, group) in enumerate(groups.items()):
        mean, target = mean_ratio(group), measure.mean_target
        marks = [
            ("one program", [row.ratio for row in group], "o", 20, "#8fb4d9"),
            ("target", [target] if target else [], "|", 260, "#c2410c"),
            ("geometric mean", [mean], "D", 42, "#12395f"),
        ]
        for label, ratios, marker, area, color in marks:
            axes.scatter(ratios, [line] * len(ratios), area, color, marker=marker, label=None if line else label)
        axes.text(1.01, line, f"{mean:.1f}x", va="center", transform=axes.get_yaxis_transform())
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_yticks(range(len(groups)), [measure.title for measure in groups])
    axes.set_ylim(len(groups) - 0.5, -0.5)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.xaxis.set_minor_formatter("")
    axes.set_xlabel("torch.compile's cost over polytrace's (higher is better)")
    axes.grid(axis="x", which="both", alpha=0.2)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    figure.savefig(path, dpi=130)
