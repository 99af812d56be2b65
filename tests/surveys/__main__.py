"""The command line of the surveys."""

import argparse
import importlib
import sys


def _positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def _parser():
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("-k", dest="words", action="append", metavar="WORD", help="only names with WORD; may repeat")
    common.add_argument("--sample", type=_positive, metavar="N", help="only N cases, chosen by the seed")
    common.add_argument("--seed", type=int, default=0, help="chooses the sample, and the inputs of each operator")
    common.add_argument("--jobs", type=_positive, default=1, help="processes to run at once")
    common.add_argument("--seconds", type=_positive, default=120, help="after which a case counts as hung")
    backend = argparse.ArgumentParser(add_help=False)
    backend.add_argument("--backend", default="eager", metavar="NAME", help="eager, unless given")

    parser = argparse.ArgumentParser(prog="python -m tests.surveys")
    surveys = parser.add_subparsers(dest="survey", required=True)
    operators = surveys.add_parser("operators", parents=[common, backend], help="torch's op_db and module_db")
    operators.add_argument("--dynamic", action="store_true", help="make sizes and numbers symbolic")
    operators.add_argument("--inputs", type=_positive, default=3, metavar="N", help="of torch's, for each operator")
    surveys.add_parser("optimizers", parents=[common, backend], help="torch's optim_db")
    surveys.add_parser("cpython", parents=[common], help="CPython's tests of the language and of what we polyfill")
    return parser


def main():
    parser = _parser()
    options = parser.parse_args()
    from tests.surveys import reports, running  # they import torch, which -h does not need

    # Only the chosen one is imported, since torch's test helpers change the state of the process.
    survey = importlib.import_module(f"tests.surveys.{options.survey}")
    cases = running.chosen(survey.cases(options), options.words, options.sample, options.seed)
    if not cases:
        parser.error("no case's name matches -k" if options.words else "no case is installed")
    report = reports.Report(running.run(cases, options.jobs, options.seconds), reports.listed_names())
    print(report)
    return bool(report.failures)


if __name__ == "__main__":
    sys.exit(main())
