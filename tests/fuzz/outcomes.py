"""What running one program of any family gives."""

import collections
import dataclasses
import re
import traceback

import tracer

BUGS = (tracer.InternalError, tracer.BackendError)


@dataclasses.dataclass(frozen=True)
class Failure:
    kind: str  # what shrinking must preserve
    detail: str


@dataclasses.dataclass
class Outcome:
    failure: Failure | None = None
    counts: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    reasons: set[str] = dataclasses.field(default_factory=set)  # for refusals and breaks

    def note_reason(self, unsupported):
        self.reasons.add(re.sub(r"\d+", "N", unsupported.reason.splitlines()[0])[:110])


def describe_bug(error):
    cause = error.__cause__ or error
    frames = traceback.extract_tb(cause.__traceback__)
    kind = f"{type(error).__name__}: {type(cause).__name__} in {frames[-1].name}"
    return Failure(kind, "".join([*traceback.format_list(frames[-3:]), repr(cause)[:300]]))
