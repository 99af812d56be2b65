"""Time polytrace's capture and overhead beside torch.compile's, and print the ratios against their targets."""

from benchmarks import pages, races, suite
from benchmarks.commands import Command


def main() -> None:
    command = Command("benchmarks", __doc__)
    options = command.parse_args()
    rows = command.measure(options, suite.jobs(), races.FULL, races.QUICK)
    command.conclude(options, rows, "", pages.environment("torch", "optree"))
    if options.write:
        from benchmarks import plot  # only this needs matplotlib

        plot.draw(rows, pages.DOCS / "performance.png")


if __name__ == "__main__":
    main()
