"""Keeps a fused backward pass from reading an input that its forward pass has overwritten.

A backend may save an input and recompute from it, although the graph goes on to write to it, as a running
statistic or a queue of negatives is written. Such a graph is given a copy that it never changes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from tracer.graph.recorder import Recorder
from tracer.heap.values import TensorValue


def exposed_inputs(graph: Recorder) -> list[TensorValue]:
    """The written inputs whose values may reach a backward pass. Backends protect those that autograd sees written."""
    if not graph.inputs.written or not any(_requires_grad(graph, node) for node in _output(graph).all_input_nodes):
        return []
    return [each for each in graph.inputs.written if _keeps_its_history(each) and _is_read(graph, each.node)]


def can_shield(graph: Recorder, tensors: list[TensorValue]) -> bool:
    """Whether nothing could tell the copies from the inputs."""
    aliases = {alias for tensor in tensors for alias in _aliases(graph, tensor.node)}
    return (
        aliases.isdisjoint(_output(graph).all_input_nodes)
        and all(each.meta is graph.metas[each.node] and _real(each).is_contiguous() for each in tensors)
        and not graph.inputs.writes_to_shared_memory()
    )


def shield(graph: Recorder, tensors: list[TensorValue]) -> list[int]:
    """Have the graph write to clones of these inputs, and return those last. Gives the inputs' positions."""
    output, first = _output(graph), graph.main.first_op
    assert first is not None
    for node in [tensor.node for tensor in tensors]:
        users = list(node.users)
        clone = graph.main.call(torch.clone, node)
        first.prepend(clone)
        graph.metas[clone] = graph.metas[node]
        for user in users:
            user.replace_input_with(node, clone)
        result = graph.main.call(torch.detach, clone)
        output.prepend(result)
        output.args = ((*output.args[0], result),)  # type: ignore[misc]
    positions = {argument.node: position for position, argument in enumerate(graph.inputs.arguments)}
    return [positions[tensor.node] for tensor in tensors]


def run_shielded(run: Callable[..., Any], positions: list[int], *args: Any) -> Any:
    given = list(args)
    for position in positions:
        given[position] = args[position].clone()
    results = run(*given)
    targets = [each.data if each.requires_grad else each for each in map(args.__getitem__, positions)]
    torch._foreach_copy_(targets, results[-len(positions) :])
    return results[: -len(positions)]


def _real(tensor: TensorValue) -> torch.Tensor:
    assert tensor.source is not None
    return tensor.source.real  # type: ignore[no-any-return]


def _keeps_its_history(tensor: TensorValue) -> bool:
    return not tensor.meta.requires_grad or (_real(tensor).requires_grad and _real(tensor).is_leaf)


def _output(graph: Recorder) -> fx.Node:
    (output,) = graph.main.graph.find_nodes(op="output")
    return output  # type: ignore[no-any-return]


def _requires_grad(graph: Recorder, node: fx.Node) -> bool:
    return node in graph.metas and graph.metas[node].requires_grad


def _aliases(graph: Recorder, node: fx.Node) -> list[fx.Node]:
    return [node, *graph.views.get(node, ())]


def _is_read(graph: Recorder, node: fx.Node) -> bool:
    """Whether any operation takes the values of an input elsewhere, and does not just view or update them."""
    aliases = _aliases(graph, node)
    return any(user not in aliases and (user, alias) not in graph.writes for alias in aliases for user in alias.users)
