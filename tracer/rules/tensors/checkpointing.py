"""Activation checkpointing, whose function is traced into a subgraph."""

from __future__ import annotations

from typing import Any

import torch
import torch.utils._pytree as pytree

from polyfills.registry import untraceable
from tracer.heap.values import Value
from tracer.rules.defining import indivisible, intrinsic
from tracer.rules.tensors.subgraphs import enter_subgraph, region_flows, shared_inputs, tensors_among
from tracer.space.space import Space

_CHECKPOINT_OPTIONS = ("context_fn", "determinism_check", "debug", "early_stop", "respect_saved_tensors_hooks")


@indivisible
def checkpoint(
    function: Any, *args: Any, use_reentrant: Any = None, preserve_rng_state: bool = True, **kwargs: Any
) -> Any:
    # The two kinds give the same gradients, as long as the reentrant one is given a tensor that needs one.
    is_alike = use_reentrant is True and not kwargs and True in [getattr(arg, "requires_grad", False) for arg in args]
    if (use_reentrant is not False and not is_alike) or any(option in kwargs for option in _CHECKPOINT_OPTIONS):
        untraceable("`checkpoint` is given options, or is reentrant with no input that requires grad")
    if not torch.is_grad_enabled():
        return function(*args, **kwargs)
    enter_subgraph(())
    try:
        result = function(*args, **kwargs)
    except BaseException as error:
        untraceable(f"a checkpointed function raises {error!r}")
    _leave_checkpoint(pytree.tree_leaves(result), preserve_rng_state)
    return result


@intrinsic
def _leave_checkpoint(space: Space, leaves: Value, preserve_rng_state: Value) -> None:
    graph = space.graph
    made = list({t: None for t in tensors_among(space, leaves) if t.born >= space.journal.barrier})
    region = graph.leave_region(tuple(map(graph.node, made)))
    (module,), lifted = shared_inputs(space, (region,), ("checkpointed",))
    options = {"use_reentrant": False, "preserve_rng_state": space.concrete(preserve_rng_state)}
    from torch.utils.checkpoint import checkpoint as recompute

    node = graph.emit_higher_order(recompute, "checkpoint", (module, *lifted), options, (region,), lifted)
    graph.notes.ops[node].behaviour.flows = region_flows(graph, region, lifted)
    for position, tensor in enumerate(made):
        graph.bind_result(tensor, node, position, tensor.meta)
