"""Runs a scenario plain and compiled, and compares them as far as plain torch defines an answer."""

import contextlib
import functools
import itertools
import re

import torch

import tracer
from tests.fuzz.outcomes import BUGS, Failure, Outcome, describe_bug
from tests.fuzz.snapshots import first_difference
from tests.fuzz.tensors.watching import Watcher, are_close
from tracer.runtime.listening import observing

NO_GRAPH = "programs with no graph"
ONE_GRAPH = "programs that were one graph"
CUT_SHORT = "programs judged only up to a spoilt backward pass"
RAISES = "programs that end in an exception"

_SPOILT = re.compile("modified by an inplace operation|backward through the graph a second time")


def plainly(function):
    return function


def run(case):
    outcome = Outcome()
    outcome.counts["programs"] += 1
    script = case.script
    plain = Watcher(script, plainly)
    if isinstance(plain.error, NameError):  # shrinking makes many of these
        outcome.failure = Failure("the program is invalid", repr(plain.error))
        return outcome
    runs = [plain]
    if ".data." in case.source:  # and not always, since batch norm too changes what it saves
        with _refusing_changed_tensors():
            runs.append(Watcher(script, plainly))
    judged = min((len(each.sights) - 1 for each in runs if _SPOILT.search(str(each.error))), default=None)
    with observing() as records, case.forced() as reached:
        traced = Watcher(script, functools.partial(tracer.compile, backend=case.backend, dynamic=case.dynamic))

    breaks = [each.graph_break for each in records if each.graph_break]
    has_graph = any(each.graph_module for each in records)
    for each in breaks:
        outcome.note_reason(each)
    outcome.counts["programs with a forced break"] += bool(reached)
    outcome.counts[NO_GRAPH] += not has_graph
    outcome.counts[ONE_GRAPH] += has_graph and not breaks
    outcome.counts[CUT_SHORT] += judged is not None
    outcome.counts[RAISES] += judged is None and plain.error is not None
    outcome.counts["calls that raise"] += plain.calls_that_raise
    is_bug = isinstance(traced.error, BUGS)
    outcome.failure = describe_bug(traced.error) if is_bug else _difference(case, plain, traced, judged)
    return outcome


@contextlib.contextmanager
def _refusing_changed_tensors():
    """Makes a backward pass raise for a saved tensor that was written to unseen, as through `.data`.

    It needs a run of its own, since these hooks turn off torch's check of versions.
    """

    def unpack(saved):
        tensor, copy = saved
        if not torch.allclose(tensor, copy, rtol=0, atol=0, equal_nan=True):
            raise RuntimeError("a saved tensor was modified by an inplace operation")
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(lambda each: (each.detach(), each.detach().clone()), unpack):
        yield


def _difference(case, plain, traced, judged):
    rounding = 5e-2 if re.search("bfloat16|autocast", case.source) else 1e-4

    def agree(expected, actual):
        is_exact = case.numbers_are_exact and " = Tensor " not in expected
        return expected == actual or are_close(expected, actual, 1e-12 if is_exact else rounding)

    for expected, actual in itertools.islice(zip(plain.sights, traced.sights, strict=False), judged):
        errors = [
            each.error if lines is each.sights[-1] else None for each, lines in ((plain, expected), (traced, actual))
        ]
        if type(errors[0]) is not type(errors[1]):
            kind = "raises " + re.sub(r"\d+", "N", repr(errors[1]))[:60] if errors[1] else "does not raise"
            return Failure(kind, "plain:    {!r:.400}\ncompiled: {!r:.400}".format(*errors))
        if difference := first_difference(expected, actual, agree):
            return Failure("difference in " + re.search(r"sight [^:]+: (\w+)", difference)[1], difference)
    return None
