"""Runs a range of seeds, and reports on it."""

import collections
import dataclasses
import itertools
import textwrap
import time

from tests.fuzz import harness
from tests.fuzz.isolation import Death, isolated_map
from tests.fuzz.outcomes import Failure, Outcome
from tests.fuzz.shrinking import shrink
from tests.fuzz.tensors import judging
from tests.fuzz.tensors.scenario import Scenario

_SECONDS_TO_SHRINK = 60
_SECONDS_TO_RUN = {"eager": 60, "aot_eager": 180}
_SECONDS_TO_RUN_OTHERS = 900


@dataclasses.dataclass
class Totals:
    counts: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    reasons: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    failures: dict[int, Failure] = dataclasses.field(default_factory=dict)

    def add(self, seed, outcome):
        self.counts.update(outcome.counts)
        self.reasons.update(outcome.reasons)
        if outcome.failure is not None:
            self.failures[seed] = outcome.failure

    @property
    def compiled_too_little(self):
        """Plain Python agrees with itself, so a run that falls back to it shows nothing."""
        return self.counts[judging.NO_GRAPH] > self.counts["programs"] / 5

    def __str__(self):
        lines = []
        for name, count in sorted(self.counts.items()):
            share = f" ({count / self.counts['programs']:.0%})" if name.startswith("programs ") else ""
            lines.append(f"{count:7} {name}{share}")
        lines += [f"{count:11} {reason}" for reason, count in self.reasons.most_common(15)]
        lines.append(f"{len(self.failures):7} differences")
        lines += [f"{len(seeds):11} {kind} {seeds}" for kind, seeds in _seeds_by_kind(self.failures).items()]
        return "\n".join(lines + ["too few programs were compiled"] * self.compiled_too_little)


def run_seeds(generate, seeds, jobs=1):
    totals = Totals()
    for seed, outcome in isolated_map(lambda seed: _run(generate(seed)), seeds, jobs, _seconds_to_run(generate)):
        if isinstance(outcome, Death):
            failure = Failure("the process died", f"exit code {outcome.exit_code}")
            outcome = Outcome(failure, collections.Counter(programs=1))
        totals.add(seed, outcome)
    return totals


def reports(generate, failures, jobs=1, most=10):
    """Shrunk programs, for one failure of each kind first. A program is whole if shrinking it dies."""
    in_turn = itertools.chain.from_iterable(itertools.zip_longest(*_seeds_by_kind(failures).values()))
    seeds = [seed for seed in in_turn if seed is not None][:most]
    seconds = _SECONDS_TO_SHRINK + _seconds_to_run(generate)
    for seed, result in isolated_map(lambda seed: _shrunk(generate(seed), failures[seed]), seeds, jobs, seconds):
        case, failure = (generate(seed), failures[seed]) if isinstance(result, Death) else result
        yield f"# === seed {seed}: {failure.kind}\n{case}\n{textwrap.indent(failure.detail, '# ')}\n"


def _run(case):
    return (judging if isinstance(case, Scenario) else harness).run(case)


def _seconds_to_run(generate):
    return _SECONDS_TO_RUN.get(generate(0).backend, _SECONDS_TO_RUN_OTHERS)


def _seeds_by_kind(failures):
    seeds = collections.defaultdict(list)
    for seed in sorted(failures):
        seeds[failures[seed].kind].append(seed)
    return seeds


def _shrunk(case, failure):
    failures = {case: failure}

    def still_fails(candidate):
        found = failures[candidate] = _run(candidate).failure
        return found is not None and found.kind == failure.kind

    smallest = shrink(case, still_fails, time.monotonic() + _SECONDS_TO_SHRINK)
    return smallest, failures[smallest]
