"""Sums up the outcomes of a survey, leaving out the failures that are listed."""

import collections
import textwrap
from pathlib import Path

from tests.surveys.outcomes import DEATH, INTERNAL_ERROR

LIST = Path(__file__).with_name("outside_the_promise.txt")


def listed_names():
    return {line.partition("#")[0].strip() for line in LIST.read_text().splitlines()} - {""}


class Report:
    def __init__(self, outcomes, listed):
        self.outcomes, self.listed = outcomes, listed
        self.failures = [
            (name, kind, detail)
            for name, outcome in outcomes.items()
            for kind, detail in outcome.failures.items()
            if name not in listed or kind.startswith((INTERNAL_ERROR, DEATH))  # no reason excuses these
        ]

    def __str__(self):
        details = [f"=== {name}: {kind}\n{textwrap.indent(detail, '    ')}" for name, kind, detail in self.failures]
        return "\n".join([*details, *self._refusals(), *self._totals()])

    def _refusals(self):
        names = collections.defaultdict(list)
        for name, outcome in self.outcomes.items():
            if outcome.refusal:
                names[outcome.refusal].append(name)
        for reason in sorted(names):
            yield f"--- not one graph: {reason}\n    {', '.join(names[reason])}"

    def _totals(self):
        compared = {name: outcome for name, outcome in self.outcomes.items() if not outcome.is_skipped}
        failed = {name for name, _, _ in self.failures}
        are_whole = collections.defaultdict(list)
        for name, outcome in compared.items():
            if outcome.tried_fullgraph:
                are_whole[name.partition(".")[0]].append(outcome.refusal is None)
            if name in self.listed and not outcome.failures:
                yield f"--- listed, but passes here: {name}"
        yield f"{len(compared):7} compared"
        yield f"{len(self.outcomes) - len(compared):7} skipped, since they do not work in plain Python"
        for group, each in are_whole.items():
            yield f"{sum(each):7} of {len(each)} are one graph: {group}"
        yield f"{sum(bool(outcome.failures) for outcome in compared.values()) - len(failed):7} outside the promise"
        yield f"{len(failed):7} failed"
        for kind, count in collections.Counter(kind for _, kind, _ in self.failures).most_common():
            yield f"{count:11} {kind}"
