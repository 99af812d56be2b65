"""Runs a range of seeds, and reports on it."""

import collections
import dataclasses

from tests.fuzz import harness
from tests.fuzz.generator import generate
from tests.fuzz.harness import Failure, Outcome
from tests.fuzz.isolation import Death, isolated_map
from tests.fuzz.shrinking import shrink

_SECONDS_TO_SHRINK = 30


@dataclasses.dataclass
class Totals:
    counts: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    refusals: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    failures: dict[int, Failure] = dataclasses.field(default_factory=dict)

    def __str__(self):
        lines = [f"{count:7} {name}" for name, count in sorted(self.counts.items())]
        lines += [f"{count:11} {reason}" for reason, count in self.refusals.most_common()]
        return "\n".join([*lines, f"{len(self.failures):7} differences {sorted(self.failures)}"])


def run_seeds(seeds, jobs=1):
    totals = Totals()
    for seed, outcome in isolated_map(lambda seed: harness.run(generate(seed)), seeds, jobs):
        if isinstance(outcome, Death):
            failure = Failure("the process died", f"exit code {outcome.exit_code}")
            outcome = Outcome(failure, collections.Counter(programs=1))
        totals.counts.update(outcome.counts)
        totals.refusals.update(outcome.refusals)
        if outcome.failure is not None:
            totals.failures[seed] = outcome.failure
    return totals


def reports(failures, jobs=1):
    """A shrunk program for each failure, or the whole one if shrinking dies or takes too long."""
    shrunk = isolated_map(lambda seed: _shrunk(seed, failures[seed]), failures, jobs, _SECONDS_TO_SHRINK)
    for seed, result in shrunk:
        case, failure = (generate(seed), failures[seed]) if isinstance(result, Death) else result
        yield f"=== seed {seed}: {failure.kind}\n{case}\n{failure.detail}\n"


def _shrunk(seed, failure):
    def still_fails(case):
        found = harness.run(case).failure
        return found is not None and found.kind == failure.kind

    case = shrink(generate(seed), still_fails)
    return case, harness.run(case).failure or failure
