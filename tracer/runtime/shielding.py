"""Keeps a fused backward pass from reading an input that its forward pass has overwritten.

A backend may save an input and recompute from it, although the graph goes on to write to it, as a running
statistic or a queue of negatives is written. Such a graph is given a copy that it never changes,
or where that would show or cost too much, it is not fused.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from tracer.graph.recorder import Recorder
from tracer.heap.values import TensorValue

_MOST_BYTES_TO_COPY = 1 << 25


def exposed_inputs(graph: Recorder) -> list[TensorValue]:
    """The written inputs whose values may reach a backward pass. Backends protect those that gain a history."""
    inputs = graph.inputs
    unseen = [each for each in inputs.written if each not in inputs.with_new_history]
    if unseen and (inputs.with_new_history or any(_requires_grad(graph, n) for n in _output(graph).all_input_nodes)):
        return [each for each in unseen if _is_read(graph, each.node)]
    return []


def can_shield(graph: Recorder, tensors: list[TensorValue]) -> bool:
    """Whether the copies are small, and nothing could tell them from the inputs."""
    aliases = {alias for tensor in tensors for alias in graph.aliases(tensor.node)}
    reals = [tensor.source.real for tensor in tensors if tensor.source]
    return (
        aliases.isdisjoint(_output(graph).all_input_nodes)
        and not any(graph.shows_its_offset(tensor.node) for tensor in tensors)
        and all(tensor.meta is graph.metas[tensor.node] for tensor in tensors)
        and all(real.is_contiguous() and not real.requires_grad for real in reals)
        and sum(real.nbytes for real in reals) <= _MOST_BYTES_TO_COPY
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
        output.args = ((*output.args[0], clone),)  # type: ignore[misc]
    positions = {argument.node: position for position, argument in enumerate(graph.inputs.arguments)}
    return [positions[tensor.node] for tensor in tensors]


def run_shielded(run: Callable[..., Any], positions: list[int], *args: Any) -> Any:
    given = list(args)
    for position in positions:
        given[position] = args[position].clone()
    results = run(*given)
    torch._foreach_copy_([args[position] for position in positions], results[-len(positions) :])
    return results[: -len(positions)]


def _output(graph: Recorder) -> fx.Node:
    (output,) = graph.main.graph.find_nodes(op="output")
    return output  # type: ignore[no-any-return]


def _requires_grad(graph: Recorder, node: fx.Node) -> bool:
    return node in graph.metas and graph.metas[node].requires_grad


def _is_read(graph: Recorder, node: fx.Node) -> bool:
    """Whether any operation takes the values of an input elsewhere, and does not just view or update them."""
    aliases = graph.aliases(node)
    return any(user not in aliases and (user, alias) not in graph.writes for alias in aliases for user in alias.users)
