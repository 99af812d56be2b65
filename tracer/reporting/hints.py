"""What to advise, once it is known whose line a break is at, or what it is that changes."""

import re

from tracer.errors import Unsupported
from tracer.reporting.places import library_below, library_of

_ASKS_TO_EDIT_THE_LINE = ("Move this step", "Remove the", "Keep the", "Make a new", "With fullgraph=True the lock")
_AFTER_SUBJECT = re.compile(r" (?:was|has|could be read|no longer holds)\b|(?<= mismatch)")
_OF_A_TENSOR = re.compile(r"\b(dtype|size|stride|rank|requires_grad|dispatch key set) mismatch")
_OF_A_NUMBER = re.compile(r"[^()]* was \(?-?\d[\d.e+-]*\)?, and is now -?\d[\d.e+-]*")
_FOR_A_TENSOR = {
    "size": "A size that has changed becomes symbolic, unless it is 0 or 1. With dynamic=True it is so from the start.",
    "stride": "Give it the same layout in each call, as `contiguous` does.",
    "rank": "Give it the same number of dimensions in each call.",
    "dispatch key set": "Give it the same device in each call, and keep autocast and inference mode the same.",
}


def for_break(stop: Unsupported) -> str:
    """A break's own hint speaks to the author of its line, who may not be the user."""
    hint, library = stop.hint, library_below(stop.stack)
    if library is None or not hint.startswith(_ASKS_TO_EDIT_THE_LINE):
        return hint
    if all(map(library_of, stop.stack)):
        return f"The break is inside {library}. If it matters, compile only the parts that do not reach it."
    return f"The break is inside {library}. If you can, make this call outside the compiled function."


def subject_of(change: str) -> str:
    """What it is that a reason for a recompile speaks of, without its values."""
    return _AFTER_SUBJECT.split(change, maxsplit=1)[0]


def for_change(change: str) -> str:
    if (found := _OF_A_TENSOR.search(change)) and " was " not in change:
        return _FOR_A_TENSOR.get(found[1], f"Give it the same {found[1]} in each call.")
    if change.startswith("TensorBase.dim("):
        return _FOR_A_TENSOR["rank"]
    if change.startswith("torch changed"):
        return "Each setting needs a capture of its own. One each for training and for evaluation is to be expected."
    if _OF_A_NUMBER.fullmatch(change):
        return "A number that has changed becomes an input, unless Python needs its value, as a branch or index does."
    return "Each new value costs a capture. If there are many, keep what depends on it outside the compiled function."
