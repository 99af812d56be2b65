"""The command line of the fuzzer."""

import argparse
import functools
import os
import sys

from tests.fuzz import families


def _seed_range(text):
    start, stop = text.split(":")
    return range(int(start), int(stop))


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz")
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("--seeds", type=_seed_range, metavar="A:B", help="run A up to B - 1")
    action.add_argument("--show", type=int, metavar="SEED", help="print one program")
    parser.add_argument("--family", choices=families.FAMILIES, default="python")
    parser.add_argument("--backend", default="eager", metavar="NAME", help="eager by default")
    parser.add_argument("--jobs", type=int, default=1, help="processes to run at once")
    parser.add_argument("--reports", type=int, default=10, metavar="N", help="the most failures to shrink and print")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    if options.reports < 0:
        parser.error("--reports must be at least 0")
    generate = functools.partial(families.generate, options.family, options.backend)
    if options.show is not None:
        print(generate(options.show))
        return 0
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # each job is one process
    from tests.fuzz import campaign  # imports torch, which --show does not need

    totals = campaign.run_seeds(generate, options.seeds, options.jobs)
    print(totals, flush=True)
    for report in campaign.reports(generate, totals.failures, options.jobs, options.reports):
        print(report, flush=True)
    return bool(totals.failures) or totals.compiled_too_little


if __name__ == "__main__":
    sys.exit(main())
