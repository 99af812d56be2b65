"""Runs a case in two identical worlds, plain in one and compiled in the other."""

import contextlib
import pathlib
import warnings

import torch

import tracer
from tests.fuzz.outcomes import BUGS, Failure, Outcome, describe_bug
from tests.fuzz.snapshots import WORLD_NAME, first_difference, snapshot
from tracer.runtime.listening import observing

_WORLD_PATH = pathlib.Path(__file__).with_name("world.py")
_WORLD = compile(_WORLD_PATH.read_text(), str(_WORLD_PATH), "exec")


class World:
    def __init__(self, code):
        self.names = {"__name__": WORLD_NAME}
        exec(_WORLD, self.names)
        exec(code, self.names)
        self.result = self.error = self.ambient = None

    def change(self, statement):
        # An earlier change or call may have made this one impossible, in both worlds alike.
        with contextlib.suppress(Exception):
            exec(statement, self.names)

    def call(self, function):
        self.result = self.error = None
        torch.default_generator.manual_seed(0)
        with torch.set_grad_enabled(self.names["grad_enabled"]):
            try:
                self.result = function(*vars(self.names["given"]).values())
            except Exception as error:
                self.error = error
            self.ambient = (torch.is_grad_enabled(), torch.rand(()).item())

    def snapshot(self):
        torch.default_generator.manual_seed(0)  # it drains generators, which may draw
        state = {name: value for name, value in self.names.items() if name[0] != "_"}
        outcome = {"error": self.error, "result": self.result, "ambient": self.ambient}
        return snapshot(outcome | state)


def run(case):
    outcome = Outcome()
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        records = stack.enter_context(observing()) if case.is_observed else []
        reached = stack.enter_context(case.forced())
        outcome.failure = _compare_calls(case, outcome, records)
    outcome.counts["programs"] += 1
    outcome.counts["programs with a forced break"] += bool(reached)
    if case.mode == "fullgraph":
        outcome.counts["refused" if outcome.reasons else "captured whole"] += 1
    return outcome


def _compare_calls(case, outcome, records):
    code = compile(case.source, "<program>", "exec")
    plain, traced = World(code), World(code)
    fullgraph = case.mode == "fullgraph"
    compiled = tracer.compile(traced.names["program"], backend=case.backend, fullgraph=fullgraph, dynamic=case.dynamic)
    for number, change in enumerate(case.changes, 1):
        records.clear()
        for world in (plain, traced):
            world.names["log"].clear()
            world.change(change)
        traced.call(compiled)
        if isinstance(traced.error, BUGS):
            return describe_bug(traced.error)
        is_refused = fullgraph and isinstance(traced.error, tracer.Unsupported)
        if is_refused:
            outcome.note_reason(traced.error)
            traced.error = None
        plain.call((lambda *_: None) if is_refused else plain.names["program"])
        outcome.counts["calls"] += 1
        outcome.counts["calls that raise"] += plain.error is not None
        difference = first_difference(plain.snapshot(), traced.snapshot())
        if difference is not None:
            kind = "a refusal changed something" if is_refused else "difference"
            errors = "" if plain.error is traced.error else " in a call that raises"
            return Failure(kind + errors, f"call {number}\n{difference}")
        expects_error = any(each.runs_plain and not each.graph_break for each in records)
        if expects_error and plain.error is None and not is_refused:
            return Failure("the capture raises, but plain Python does not", f"call {number}")
    return None
