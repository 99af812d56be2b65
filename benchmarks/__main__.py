"""Time polytrace beside torch.compile, and print the ratios against their targets."""

import argparse
import logging
import warnings

from rich.console import Console

from benchmarks import pages, races, suite, tables
from benchmarks.progress import tracked


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("-k", metavar="WORD", default="", help="only jobs with WORD in their name")
    parser.add_argument("--quick", action="store_true", help="small programs, timed once")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md and .png")
    options = parser.parse_args()
    if options.write and (options.k or options.quick):
        parser.error("--write takes a whole run, without -k or --quick")
    jobs = {job.name: job for job in suite.jobs() if options.k in job.name and not (options.quick and job.is_slow)}
    if not jobs:
        parser.error(f"no job has {options.k!r} in its name")

    warnings.simplefilter("ignore")  # failures are reported in a table
    logging.disable(logging.WARNING)
    console = Console()
    effort = races.QUICK if options.quick else races.FULL
    rows = [row for name in tracked(list(jobs), console) for row in jobs[name].run(effort)]
    summary = tables.summary(rows)
    details = [table for table in (*tables.details(rows), tables.failures(rows)) if table.rows]
    environment = pages.environment("torch", "optree")
    console.print(*details, summary, environment, highlight=False)
    if options.write:
        from benchmarks import plot  # only this needs matplotlib

        sections = [table.markdown() for table in (summary, *details)]
        image = "![Ratios to torch.compile](performance.png)"
        pages.write_measured(pages.DOCS / "performance.md", [environment, image, *sections])
        plot.draw(rows, pages.DOCS / "performance.png")


if __name__ == "__main__":
    main()
