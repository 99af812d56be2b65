"""Joins a trace's guard, graph and writes into one generated function."""

from __future__ import annotations

import enum
import functools
import logging
from collections.abc import Callable
from typing import Any, Final

from torch import fx

from polyfills import registry
from tracer.guards.printing import print_guard
from tracer.heap import aliasing
from tracer.runtime.capturing import Trace
from tracer.runtime.rollback import Rollback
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
    outputs = trace.writer.outputs
    if graph.backend_traces and graph.random_nodes:
        # A backend drops what no output needs, and the draws after it would then differ.
        needed = set(outputs)
        for node in reversed(graph.main.graph.nodes):
            needed.update(node.all_input_nodes if node in needed else ())
        outputs.update({node: "_" for node in graph.random_nodes if node not in needed})
    graph.main.finish(tuple(outputs))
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
    functions, statements = print_guard(gate)
    checks = "\n        ".join(statements)
    parameters = ", ".join(map(gate.name, gate.parameters))
    head = f"def segment({parameters}):\n    try:\n        {checks}\n    except Exception:\n        return MISS"
    source = "\n".join([*functions, "\n    ".join([head, *work])])
    _log.debug("generated:\n%s", source)
    gate.namespace["__name__"] = __name__
    exec(compile(source, "<polytrace segment>", "exec"), gate.namespace)
    return gate.namespace["segment"]  # type: ignore[no-any-return]


def _call_graph(space: Space, run_graph: Callable[..., Any], outputs: list[str]) -> list[str]:
    graph, gate = space.graph, space.gate
    rollback = Rollback(graph)
    name = gate.constant(run_graph)
    if graph.inputs.written or graph.random_operations:
        gate.namespace[name] = functools.partial(rollback.run_first, run_graph, gate.namespace, name)
    call = f"{name}({gate.listed([argument.source for argument in graph.inputs.arguments])})"
    at_risk = gate.listed([tensor.source for tensor in graph.inputs.at_risk if tensor.source])
    saves = at_risk or (graph.can_fail and graph.random_operations)
    return [
        *([f"saved = {gate.constant(rollback)}.save({at_risk})"] if saves else []),
        "try:",
        f"    {', '.join(outputs)}, = {call}" if outputs else f"    {call}",
        "except BaseException:",
        f"    if {gate.constant(rollback)}.undo({'saved' if saves else ''}): return PLAIN",
        "    raise",
    ]
