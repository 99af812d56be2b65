"""Traces a function into a graph of its own, for an operation to call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch.utils._pytree as pytree
from torch import fx

from polyfills.registry import untraceable
from tracer.graph.captured import gradient_edges
from tracer.graph.recorder import Recorder
from tracer.graph.regions import Region
from tracer.heap.values import TensorValue, Value
from tracer.rules.defining import indivisible, intrinsic
from tracer.space.space import Space


@indivisible
def subgraph(function: Callable[..., Any], operands: Any, copies_aliases: bool) -> tuple[Any, Any, Any]:
    """Trace `function(*operands)`. Gives the region, the leaves of the result, and its spec."""
    leaves, spec = pytree.tree_flatten(operands)
    inner = enter_subgraph(tuple(leaves))
    try:
        results, structure = pytree.tree_flatten(function(*spec.unflatten(inner)))
    except BaseException as error:
        untraceable(f"a function that becomes a subgraph raises {error!r}")
    return _leave(tuple(results), copies_aliases), results, structure


@intrinsic
def enter_subgraph(space: Space, operands: tuple[Value, ...]) -> Value:
    graph = space.graph
    metas = [graph.meta(each) if type(each) is TensorValue else None for each in map(space.force, operands)]
    graph.enter_region()
    inner = [
        operand if meta is None else graph.new_tensor(graph.region.placeholder(), meta)
        for operand, meta in zip(operands, metas, strict=True)
    ]
    for each, meta in zip(inner, metas, strict=True):
        if meta is not None:
            each.born -= 1  # so that the barrier keeps it from being written to
    return tuple(inner)


@intrinsic
def _leave(space: Space, results: tuple[Value, ...], copies_aliases: bool) -> Value:
    graph = space.graph
    nodes: list[fx.Node] = []
    bases = set()
    for tensor in tensors_among(space, results):
        node, base = graph.node(tensor), tensor.base or tensor
        if copies_aliases and (base.born < space.journal.barrier or base in bases):
            node = graph.emit_clone(node)  # the higher-order ops allow no aliases
        bases.add(base)
        nodes.append(node)
    return space.new(Region, graph.leave_region(tuple(nodes)))


def region_flows(graph: Recorder, region: Region, lifted: Sequence[fx.Node]) -> tuple[tuple[int, ...], ...]:
    """For each result of a finished region, which of the tensors among `lifted` get its gradient."""
    tensors = [node for node in lifted if node in graph.notes.metas]
    reached = {region.lifted[outer]: {position} for position, outer in enumerate(tensors)}
    for node in region.graph.nodes:
        if (op := graph.notes.ops.get(node)) is not None:
            for end, starts in gradient_edges(op):
                found = set[int]().union(*[reached.get(start, ()) for start in starts])
                for each in {end, graph.notes.bases.get(end, end)} if end in op.operands else {end}:
                    reached[each] = reached.get(each, set()) | found
    (output,) = region.graph.find_nodes(op="output")
    bases = graph.notes.bases
    return tuple(
        [tuple(reached.get(each, set()) | reached.get(bases.get(each, each), set())) for each in output.args[0]]
    )


def tensors_among(space: Space, values: Value) -> list[TensorValue]:
    forced = map(space.force, space.contents(space.force(values)))
    return [each for each in forced if type(each) is TensorValue]


def shared_inputs(
    space: Space, regions: Sequence[Region], names: Sequence[str]
) -> tuple[list[fx.Node], tuple[fx.Node, ...]]:
    """Nodes for the modules of `regions`, and all that any of them takes from outside."""
    lifted = list({outer: None for region in regions for outer in region.lifted})
    for region in regions:
        region.order_lifted(lifted)
    modules = [space.graph.region.attach(r.module(), n) for r, n in zip(regions, names, strict=True)]
    return modules, tuple(lifted)
