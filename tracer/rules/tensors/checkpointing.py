"""Activation checkpointing, whose function is traced into a subgraph."""

import functools
import itertools
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint as recompute

from polyfills.registry import untraceable
from tracer.errors import Unsupported
from tracer.facts.inputs import Input
from tracer.graph.captured import Op, calls_of
from tracer.heap.journal import Store
from tracer.heap.values import Obj, TensorValue, Value
from tracer.internals import pytree
from tracer.rules.defining import indivisible, intrinsic
from tracer.rules.tensors.subgraphs import region_flows, tensors_among
from tracer.space.space import Space

_SELECTIVE = "create_selective_checkpoint_contexts"
_FOR_DEBUGGING = ("determinism_check", "debug", "early_stop", "respect_saved_tensors_hooks")


@indivisible
def checkpoint(
    function: Any,
    *args: Any,
    use_reentrant: Any = None,
    preserve_rng_state: bool = True,
    context_fn: Any = None,
    **kwargs: Any,
) -> Any:
    # The two kinds give the same gradients, as long as the reentrant one is given a tensor that needs one.
    is_alike = use_reentrant is True and not kwargs and True in [getattr(arg, "requires_grad", False) for arg in args]
    if (use_reentrant is not False and not is_alike) or any(option in kwargs for option in _FOR_DEBUGGING):
        untraceable("`checkpoint` is given options, or is reentrant with no input that requires grad")
    if not torch.is_grad_enabled():
        return function(*args, **kwargs)
    _enter()
    try:
        result = function(*args, **kwargs)
    except BaseException as error:
        untraceable(f"a checkpointed function raises {error!r}")
    _leave(pytree.tree_leaves(result), preserve_rng_state, context_fn)
    return result


@intrinsic
def _enter(space: Space) -> None:
    space.graph.enter_region()
    space.journal.tolerated = []


@intrinsic
def _leave(space: Space, leaves: Value, preserve_rng_state: Value, context_fn: Value) -> None:
    graph, everything = space.graph, space.journal.tolerated or []
    _check_put_back(space, [each for each in everything if type(each.value) is not TensorValue])
    stores = [(each.value, each.replaced) for each in everything if type(each.value) is TensorValue]
    for _, replaced in stores:  # the backward pass would make each store again, which must change nothing
        replaced = replaced.value if type(replaced) is Input and replaced.cls is not None else replaced
        is_lifted = type(replaced) is TensorValue and replaced.node in graph.region.lifted
        is_used = is_lifted or type(replaced) in (int, float)
        if is_used or (type(replaced) is TensorValue and replaced.born >= graph.region.step):
            raise Unsupported("a checkpointed function adds to a total, and would again in the backward pass")
    leaving = [*tensors_among(space, leaves), *[stored for stored, _ in stores]]
    made = [*dict.fromkeys(each for each in leaving if each.born >= graph.region.step)]
    region = graph.leave_region(tuple(map(graph.node, made)))
    region.order_lifted(lifted := [*region.lifted])
    options: dict[str, Any] = {"use_reentrant": False, "preserve_rng_state": space.concrete(preserve_rng_state)}
    if (contexts := _contexts(space, context_fn)) is not None:
        options["context_fn"] = graph.constant_node(contexts)
    args = (graph.region.attach(region.module(), "checkpointed"), *lifted)
    node = graph.emit_higher_order(recompute, "checkpoint", args, options, (region,), lifted)
    graph.notes.ops[node].behaviour.flows = region_flows(graph, region, lifted)
    for position, tensor in enumerate(made):
        graph.bind_result(tensor, node, position, tensor.meta)


def _check_put_back(space: Space, stores: list[Store]) -> None:
    """The backward pass runs the function again and stops it half way, so a `finally` or `with` must undo these."""
    region, changed = space.graph.region, dict[tuple[Obj, Value], Store]()
    for store in stores:
        first = changed.setdefault(store.place, store)
        made = {each.node for each in region.tensors if first.step < each.born < store.step}
        ops = [op for op in map(space.graph.notes.ops.get, region.graph.nodes) if op and made.intersection(op.results)]
        if space.force(store.value) is space.force(first.replaced) and all(_is_protected(space, op) for op in ops):
            del changed[store.place]
    for _, key in changed:
        reason = f"a checkpointed function changes `{key}` outside itself, and would again in the backward pass"
        raise Unsupported(reason, "Return the new state from the function, or put the old one back in a `finally`.")


def _is_protected(space: Space, op: Op) -> bool:
    inside = itertools.takewhile(lambda call: call[0] is not space.frames[-1].activation, calls_of(op))
    return any(activation.routine.is_protected(pc - 1) for activation, pc in inside)


_partial = functools.lru_cache(maxsize=64)(functools.partial)  # so that like layers have one


def _contexts(space: Space, maker: Value) -> object:
    """Other contexts than those of a policy for what to save could change what the function computes."""
    maker = space.force(maker)
    if type(maker) is Obj and maker.cls is functools.partial and not space.keywords(space.member(maker, "keywords")):
        function, args = (space.real_object(space.member(maker, name)) for name in ("func", "args"))
        if function.__name__ == _SELECTIVE:
            return functools.partial(function, *args) if list in map(type, args) else _partial(function, *args)
    real = space.real_object(maker)
    if real is None or getattr(real, "__name__", "") == "noop_context_fn":
        return None
    if _SELECTIVE not in getattr(getattr(real, "__code__", None), "co_names", ()):
        raise Unsupported("`checkpoint` is given contexts other than those of selective checkpointing")
    return real
