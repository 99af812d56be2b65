"""What the timing commands share: their options, running their jobs, and printing and saving the rows."""

import argparse
import logging
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from rich.console import Console

from benchmarks import pages, tables
from benchmarks.progress import tracked
from benchmarks.races import Effort
from benchmarks.results import Row


class Job(NamedTuple):
    name: str
    run: Callable[[Effort], Iterator[Row]]
    is_slow: bool = False
    """Whether a quick run leaves it out."""


class Command(argparse.ArgumentParser):
    def __init__(self, module: str, description: str | None) -> None:
        super().__init__(f"python -m {module}", description=description)
        self.add_argument("-k", metavar="WORD", action="append", help="only jobs with WORD in their name; repeatable")
        self.add_argument("--quick", action="store_true", help="only small programs, timed briefly")
        self.add_argument("--write", action="store_true", help="update this command's part of docs/performance.md")
        self.console = Console()
        if not self.console.is_terminal:
            self.console.width = 200

    def measure(self, options: argparse.Namespace, jobs: Iterable[Job], full: Effort, quick: Effort) -> list[Row]:
        """Run the jobs that were asked for, and print their tables, also after an interrupt."""
        if options.write and (options.k or options.quick):
            self.error("--write takes a whole run, without -k or --quick")
        offered = {job.name: job for job in jobs if not (options.quick and job.is_slow)}
        names = [name for name in offered if any(word in name for word in options.k or [""])]
        if not names:
            self.error(f"-k matches none of {', '.join(offered)}")
        warnings.simplefilter("ignore")  # failures are reported in a table
        logging.disable(logging.WARNING)
        rows: list[Row] = []
        try:
            for name in tracked(names, self.console):
                if not self.console.is_terminal:  # where the bar shows nothing until the end
                    print(time.strftime("%T"), name, file=sys.stderr)
                rows += offered[name].run(quick if options.quick else full)
        finally:
            self.console.print(*_details(rows), tables.summary(rows), highlight=False)
        return rows

    def conclude(self, options: argparse.Namespace, rows: Sequence[Row], section: str, *notes: str) -> None:
        """Print how the rows were measured, and save both if that was asked for."""
        self.console.print(*notes, highlight=False, markup=False)
        if options.write:
            paragraphs = [" ".join(notes).strip(), *(table.markdown() for table in _details(rows))]
            pages.write_measured(pages.DOCS / "performance.md", paragraphs, section)


def _details(rows: Sequence[Row]) -> list[pages.Table]:
    return [table for table in (*tables.details(rows), tables.failures(rows)) if table.rows]
