"""Joins a trace's guard, graph and writes into one generated function."""

from __future__ import annotations

import enum
import functools
import logging
import sys
from collections.abc import Callable
from typing import Any, Final

import torch
from torch import fx

from polyfills import registry
from tracer.graph import modes
from tracer.graph.recorder import Recorder
from tracer.guards.printing import GuardPrinter
from tracer.heap import aliasing
from tracer.runtime.capturing import Trace
from tracer.space.space import Space

_log = logging.getLogger("tracer")


class Signal(enum.Enum):
    """What a generated function returns in place of a result."""

    MISS = enum.auto()  # a fact no longer holds
    PLAIN = enum.auto()  # nothing has changed, and the segment must run as plain Python


MISS: Final = Signal.MISS
PLAIN: Final = Signal.PLAIN


def finish_graph(trace: Trace) -> fx.GraphModule:
    graph = trace.space.graph
    assert trace.writer is not None
    graph.set_modes(graph.modes.initial)
    graph.main.finish(tuple(trace.writer.outputs))
    return graph.main.module()


def finish_guard(space: Space) -> None:
    """Record the facts that concern many values at once."""
    gate = space.gate
    space.graph.inputs.expect_same_tensors()
    space.graph.symbols.expect_assumptions()
    aliasing.expect_distinct(space)
    gate.expect(f"{gate.constant(registry)}.revision", "==", str(registry.revision))


def assemble(trace: Trace, run_graph: Callable[..., Any] | None) -> Callable[..., Any]:
    """A function of the segment's values. It checks, runs the graph, writes, and returns."""
    space, writer = trace.space, trace.writer
    gate = space.gate
    gate.namespace.update(MISS=MISS, PLAIN=PLAIN)
    work = ["return PLAIN"]
    if writer is not None:
        work = [] if run_graph is None else _call_graph(space, run_graph, list(writer.outputs.values()))
        locks = ", ".join(map(writer.expression, space.locks))
        work += (
            [f"with {locks}:", *(f"    {line}" for line in writer.lines)] if locks and writer.lines else writer.lines
        )
        work.append(f"return {trace.result}")
    printer = GuardPrinter(gate)
    checks = "\n        ".join(printer.body())
    parameters = ", ".join(map(gate.name, gate.parameters))
    head = f"def segment({parameters}):\n    try:\n        {checks}\n    except Exception:\n        return MISS"
    source = "\n".join([*printer.functions, "\n    ".join([head, *work])])
    _log.debug("generated:\n%s", source)
    gate.namespace["__name__"] = __name__
    exec(compile(source, "<polytrace segment>", "exec"), gate.namespace)
    return gate.namespace["segment"]  # type: ignore[no-any-return]


def _call_graph(space: Space, run_graph: Callable[..., Any], outputs: list[str]) -> list[str]:
    graph, gate = space.graph, space.gate
    arguments = ", ".join(argument.expression for argument in graph.inputs.arguments)
    call = f"{gate.constant(run_graph)}({arguments})"
    rollback = gate.constant(Rollback(graph))
    at_risk = [gate.name(tensor.source) for tensor in graph.inputs.at_risk if tensor.source]
    saves = at_risk or (graph.can_fail and graph.random_operations)
    return [
        f"saved = {rollback}.save({', '.join(at_risk)})" if saves else "saved = None",
        "try:",
        f"    {', '.join(outputs)}, = {call}" if outputs else f"    {call}",
        "except BaseException:",
        f"    if {rollback}.undo(saved): return PLAIN",
        "    raise",
    ]


class Rollback:
    """Undoes a graph that has raised, so that plain Python can raise in its place."""

    def __init__(self, graph: Recorder) -> None:
        self._recover_modes = functools.partial(modes.recover, graph.modes.initial, graph.modes.had_levels)
        self._writes = bool(graph.inputs.written)
        self._can_fail = graph.can_fail
        self._is_random = bool(graph.random_operations)
        self._gpus = {meta.device for meta in set(graph.metas.values()) if meta.device.type == "cuda"}

    def save(self, *tensors: torch.Tensor) -> tuple[Any, ...]:
        copies = [(tensor, tensor.detach().clone()) for tensor in tensors]
        if not self._is_random:
            return copies, None, ()
        return (copies, torch.get_rng_state(), [(torch.cuda.get_rng_state(gpu), gpu) for gpu in self._gpus])

    def undo(self, saved: tuple[Any, ...] | None) -> bool:
        """Whether all is as it was before the graph ran."""
        self._recover_modes()
        error = sys.exception()
        is_from_data = self._can_fail and "memory" not in str(error).lower()
        if not isinstance(error, Exception) or (self._writes and not is_from_data):
            return False
        _log.info("a graph raised %r, so its segment runs as plain Python", error)
        copies, state, gpu_states = saved or ((), None, ())
        for tensor, copy in copies:
            tensor.data.copy_(copy)
        if state is not None:
            torch.set_rng_state(state)
        for gpu_state in gpu_states:
            torch.cuda.set_rng_state(*gpu_state)
        return True
