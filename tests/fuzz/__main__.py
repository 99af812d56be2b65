"""The command line of the fuzzer."""

import argparse
import sys

from tests.fuzz.generator import generate


def _seed_range(text):
    start, stop = text.split(":")
    return range(int(start), int(stop))


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz")
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("--seeds", type=_seed_range, metavar="A:B", help="run A up to B - 1")
    action.add_argument("--show", type=int, metavar="SEED", help="print one program")
    parser.add_argument("--jobs", type=int, default=1, help="processes to run at once")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    if options.show is not None:
        print(generate(options.show))
        return 0
    from tests.fuzz import campaign  # imports torch, which --show does not need

    totals = campaign.run_seeds(options.seeds, options.jobs)
    print(totals, flush=True)
    for report in campaign.reports(totals.failures, options.jobs):
        print(report, flush=True)
    return bool(totals.failures)


if __name__ == "__main__":
    sys.exit(main())
