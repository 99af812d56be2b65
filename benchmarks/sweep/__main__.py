"""Compile published architectures with fullgraph=True, and compare each with eager."""

import argparse
import collections
import logging
import sys
import warnings

import torch
from rich.console import Console

from benchmarks import pages
from benchmarks.children import ChildFailure, forked
from benchmarks.progress import tracked
from benchmarks.sweep.architectures import Architecture, architectures
from benchmarks.sweep.comparing import ONE_GRAPH, Outcome, outcomes
from tracer.reporting.wording import counted

_MODES = ("eval", "train")


def _run(architecture: Architecture) -> list[Outcome]:
    found: list[Outcome] = []
    with forked(outcomes(architecture)) as advance:
        try:
            for _ in _MODES:
                found.append(advance())
        except ChildFailure as failure:
            found += [Outcome(failure.verdict, failure.detail)] * (len(_MODES) - len(found))
    return found


def _cell(outcome: Outcome) -> str:
    if outcome.verdict == ONE_GRAPH:
        return f"{ONE_GRAPH}, {outcome.nodes} nodes"
    graphs = f", {counted(outcome.graphs, 'graph')}" if outcome.verdict == "breaks" else ""
    return f"{outcome.verdict}{graphs}: {outcome.detail}"


def _tally(results: list[list[Outcome]]) -> str:
    counts = (collections.Counter(each.verdict for each in mode) for mode in zip(*results, strict=True))
    return (
        f"Of {len(results)} architectures: "
        + "; ".join(
            f"in {mode} mode, " + ", ".join(f"{n} {verdict}" for verdict, n in count.most_common())
            for mode, count in zip(_MODES, counts, strict=True)
        )
        + "."
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("-k", metavar="WORD", default="", help="only names that hold WORD")
    parser.add_argument("--write", action="store_true", help="update docs/models.md")
    options = parser.parse_args()
    if options.write and options.k:
        parser.error("--write takes a whole run, without -k")
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    chosen = {str(each): each for each in architectures() if options.k in str(each)}
    if not chosen:
        parser.error(f"no architecture has {options.k!r} in its name")

    torch.set_num_threads(1)  # thread pools do not survive a fork
    console = Console()
    results = {name: _run(chosen[name]) for name in tracked(list(chosen), console)}
    rows = [[name, *map(_cell, found)] for name, found in results.items()]
    table = pages.Table("Architectures", ["Architecture", *_MODES], rows)
    tally = _tally(list(results.values()))
    environment = pages.environment("torch", "transformers", "timm", "torchvision", "torchao")
    console.print(table, tally, environment, sep="\n", highlight=False)
    if options.write:
        pages.write_measured(pages.DOCS / "models.md", [tally, environment, table.markdown()])
    verdicts = {each.verdict for found in results.values() for each in found}
    return int(not verdicts <= {ONE_GRAPH, "breaks"})


if __name__ == "__main__":
    sys.exit(main())
