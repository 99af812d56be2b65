"""What a survey finds out about one case."""

import dataclasses
import traceback

import tracer
from tests.surveys.internals import FalseAlarm

FAULTS = (tracer.InternalError, tracer.BackendError, FalseAlarm)
INTERNAL_ERROR = "internal error"
DEATH = "the process died"


@dataclasses.dataclass
class Outcome:
    failures: dict[str, str] = dataclasses.field(default_factory=dict)  # the first example of each kind
    refusal: str | None = None  # why it is not one graph
    tried_fullgraph: bool = False
    is_skipped: bool = False  # if so, it does not work in plain Python either

    def note(self, where, failures):
        for kind, detail in failures:
            self.failures.setdefault(kind, f"{where}\n{detail}")


def describe_fault(error):
    """The kind and the detail of one of `FAULTS`."""
    if isinstance(error, FalseAlarm):
        return "false alarm", str(error)
    cause = error.__cause__ or error
    frames = traceback.extract_tb(cause.__traceback__)[-3:]
    return INTERNAL_ERROR, "".join([*traceback.format_list(frames), f"{type(error).__name__}: {cause!r:.400}"])
