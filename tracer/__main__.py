"""`python -m tracer explain script.py [args]`."""

import argparse
import runpy
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from tracer.reporting import page, terminal
from tracer.reporting.findings import by_function
from tracer.runtime.listening import observing


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    """Takes `--html` from anywhere before a `--`, and leaves all else to the script."""
    own = argparse.ArgumentParser("python -m tracer explain", add_help=False, allow_abbrev=False)
    own.add_argument("--html", metavar="FILE", type=Path, help="also write the report as a web page")
    parser = argparse.ArgumentParser("python -m tracer")
    command = parser.add_subparsers(dest="command", required=True).add_parser(
        "explain", parents=[own], help="run a script, and report on each function that it compiled"
    )
    command.add_argument("script")
    command.add_argument("args", nargs=argparse.REMAINDER, help="for the script, as is all after --")

    end = argv.index("--") if "--" in argv else len(argv)
    taken, rest = own.parse_known_args(argv[:end])
    options = parser.parse_args(rest)
    options.args += argv[end + 1 :]
    if not Path(options.script).is_file():
        command.error(f"no such script: {options.script}")
    options.html = taken.html and taken.html.absolute()  # the script may change directory
    if options.html and (options.html.is_dir() or not options.html.parent.is_dir()):
        command.error(f"cannot write to {taken.html}")
    return options


def main(argv: Sequence[str]) -> None:
    """Whatever ends the script is raised after the report, so the exit status is the script's."""
    options = _parse(argv)
    script = Path(options.script).absolute()
    console = Console(file=sys.stdout, highlight=False)
    sys.argv[:] = [options.script, *options.args]
    if not sys.flags.safe_path:
        sys.path[0] = str(script.resolve().parent)  # `-m` put the working directory there
    failure = None
    with observing() as records:
        try:
            runpy.run_path(str(script), run_name="__main__")
        except Exception as error:
            failure = "".join(traceback.format_exception_only(error)).strip()
            raise
        finally:
            reports = by_function(records)
            if options.html:
                text = page.render(options.script, reports, failure)
                options.html.write_text(text, encoding="utf-8")
            for findings in reports:
                console.rule(style="dim")
                console.print(terminal.render(findings))
            if not reports:
                console.print(page.NOTHING_CAPTURED)


if __name__ == "__main__":
    main(sys.argv[1:])
