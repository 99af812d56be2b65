"""Time the first result on Inductor in new processes, cold and warm, and the calls that follow it."""

import compileall
import tempfile
from pathlib import Path

import polyfills
import tracer
from benchmarks import pages
from benchmarks.commands import Command
from benchmarks.startup import suite
from benchmarks.startup.caches import Caches
from benchmarks.workloads import races


def main() -> None:
    command = Command("benchmarks.startup", __doc__)
    command.add_argument(
        "--keep",
        metavar="DIR",
        type=Path,
        help="keep the caches in DIR, so that the next run with it compiles only polytrace's side anew",
    )
    options = command.parse_args()
    for package in (polyfills, tracer):  # as pip does for torch, and PYTHONDONTWRITEBYTECODE would prevent
        compileall.compile_dir(package.__path__[0], quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        caches = Caches((options.keep or Path(scratch)) / "startup-caches")
        rows = command.measure(options, suite.jobs(caches, options.quick), races.FULL, races.QUICK)
    notes = [pages.environment("torch", "transformers", "timm", "torchvision")]
    if caches.has_earlier_figures:
        notes.append("The other contenders' cold starts may be from an earlier run.")
    command.conclude(options, rows, "startup", *notes)


if __name__ == "__main__":
    main()
