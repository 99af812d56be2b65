"""`autograd.Function`.

Its `backward` may change anything, so it stays real Python, attached to the graph's tensors. Only for a
backend that fuses the backward pass is a pure one traced.
"""

from __future__ import annotations

import contextvars
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd.function import FunctionCtx

from polyfills.registry import untraceable
from tracer.errors import Unsupported
from tracer.guards.gate import Input
from tracer.heap.values import MISSING, TensorValue, Value
from tracer.rules.tensors.subgraphs import subgraph
from tracer.space.rulebook import function_rule, indivisible, intrinsic, rule
from tracer.space.space import Space


def _apply_function(space: Space, cls: Value, /, *args: Value, **kwargs: Value) -> Value:
    if kwargs or space.graph.modes.wraps_tensors or torch.autograd.forward_ad._current_level >= 0:
        raise Unsupported("an autograd.Function is applied with keywords or inside a transform")
    return space.call(_apply, (cls, args))


function_rule("torch.autograd.function", "Function.apply")(
    lambda space, _, /, *args, **kwargs: _apply_function(space, *args, **kwargs)
)
rule(vars(torch._C._FunctionBase)["apply"])(_apply_function)


@indivisible
def _apply(cls: Any, args: tuple[Any, ...]) -> Any:
    ctx: Any = FunctionCtx()
    ctx.needs_input_grad = tuple([isinstance(arg, torch.Tensor) and arg.requires_grad for arg in args])
    is_recorded = torch.is_grad_enabled() and True in ctx.needs_input_grad
    with torch.no_grad():
        if cls.setup_context is torch.autograd.Function.setup_context:
            result = cls.forward(ctx, *args)
        else:
            result = cls.forward(*args)
            cls.setup_context(ctx, args, result)
        outputs = result if isinstance(result, tuple) else (result,)
        outputs = tuple([_as_output(each, args, is_recorded) for each in outputs])
    state = vars(ctx)
    if (
        "dirty_tensors" in state
        or cls.vjp is not torch.autograd.Function.vjp
        or type(result) not in (tuple, *map(type, outputs))
    ):
        untraceable("this autograd.Function marks tensors dirty, defines `vjp` or returns a tuple subclass")
    if is_recorded:
        saved, constant = state.pop("to_save", ()), state.pop("non_differentiable", ())
        materialize = state.pop("materialize_grads", True)
        traced = None
        if _must_trace_backward():
            ctx.saved_tensors, saved = saved, ()
            traced = _trace_backward(cls, ctx, args, outputs, materialize)
        del ctx.needs_input_grad
        _attach(cls, state, args, outputs, saved, constant, materialize, traced)
    return outputs if isinstance(result, tuple) else outputs[0]


def _as_output(output: Any, args: tuple[Any, ...], is_recorded: bool) -> Any:
    for arg in args:
        if output is arg and isinstance(arg, torch.Tensor):
            return _alias(arg) if is_recorded else arg.detach() if arg.requires_grad else arg.view_as(arg)
    return output


@intrinsic
def _alias(space: Space, tensor: Value) -> Value:
    """A new Python object for an input that is returned, as autograd makes one."""
    tensor, graph = space.force(tensor), space.graph
    if type(tensor) is not TensorValue:
        raise Unsupported("an autograd.Function returns a tensor subclass")
    alias = graph.new_tensor(graph.node(tensor), graph.fakes.with_grad(tensor.meta, False), tensor)
    graph.metas[alias.node] = tensor.meta
    return alias


@intrinsic
def _must_trace_backward(space: Space) -> bool:
    return space.graph.backend_traces or space.graph.region is not space.graph.main


def _trace_backward(cls: Any, ctx: Any, args: tuple[Any, ...], outputs: tuple[Any, ...], materialize: bool) -> Any:
    if not materialize:
        untraceable("a fused backward pass always materializes gradients")

    def backward(*grads: Any) -> tuple[Any, ...]:
        _watch_reads()
        results = cls.backward(ctx, *grads)
        _check_reads()
        results = results if isinstance(results, tuple) else (results,)
        if len(results) < len(args):
            untraceable("`backward` returns too few gradients")
        return results[: len(args)]

    with torch.no_grad():
        grads = [each if isinstance(each, torch.Tensor) else None for each in outputs]
        region, results, _ = subgraph(backward, tuple(grads), False)
    return region, tuple([each is not None for each in results])


@intrinsic
def _watch_reads(space: Space) -> None:
    space.reads = []


@intrinsic
def _check_reads(space: Space) -> None:
    """A traced `backward` must not depend on data that can change before it runs."""
    reads, space.reads = space.reads or [], None
    for owner, key in reads:
        if owner.source is None or (type(key) is str and key.startswith("__")):
            continue
        if type(key) is not str:
            if issubclass(owner.cls, (list, dict, set)) and not owner.source.is_constant:
                raise Unsupported(f"`backward` reads a {owner.cls.__name__}, which could change before it runs")
            continue
        is_torchs = owner.source.is_constant and str(owner.source.path).startswith("vars(torch")
        found = space.get_key(owner, key) if issubclass(owner.cls, dict) else space.member(owner, key)
        is_data = found is not MISSING and not callable(found.real if type(found) is Input else found)
        is_torchs |= key == "cell_contents" and space.type_of(found) in (str, torch.dtype)  # as in `custom_bwd`
        if is_data and not is_torchs and not issubclass(space.type_of(found), type(torch)):
            raise Unsupported(
                f"`backward` reads `{key}`, which could change between forward and backward",
                'Store it on `ctx` in `forward`, or compile with fullgraph=False or backend="eager".',
            )


_precomputed: contextvars.ContextVar[Any] = contextvars.ContextVar("precomputed")


def _attacher(
    name: str, backward: Callable[..., Any], constant: list[int], materialize: bool, gives_ctx: bool
) -> Callable[..., Any]:
    """A graph operation that gives outputs, which are already computed, a `backward`."""

    def forward(ctx: Any, *args: Any) -> Any:
        outputs, saved, made = _precomputed.get()
        made.append(ctx)
        ctx.save_for_backward(*(each if isinstance(each, torch.Tensor) else None for each in saved))
        if not gives_ctx:
            ctx.sizes = [None if isinstance(each, torch.Tensor) else each for each in saved]
        ctx.mark_non_differentiable(*(outputs[position] for position in constant))
        ctx.set_materialize_grads(materialize)
        return outputs

    function: Any = type(
        name, (torch.autograd.Function,), {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    )

    def attach_backward(args: Any, outputs: Any, saved: Any) -> tuple[Any, ...]:
        made: list[Any] = []
        token = _precomputed.set((tuple(outputs), saved, made))
        try:
            return (*function.apply(*args), *(made if gives_ctx else ()))
        finally:
            _precomputed.reset(token)

    return attach_backward


def _traced_backward(module: Any, is_tensor: list[bool], has_grad: tuple[bool, ...]) -> Callable[..., Any]:
    for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):  # under which it has been traced
        module = torch.autocast(device, torch.get_autocast_dtype(device))(module)

    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        given = [grad for grad, keep in zip(grads, is_tensor, strict=True) if keep]
        results = iter(
            module(*given, *(size if t is None else t for t, size in zip(ctx.saved_tensors, ctx.sizes, strict=True)))
        )
        return tuple(next(results) if keep else None for keep in has_grad)

    return backward


@intrinsic
def _attach(
    space: Space,
    cls: Any,
    state: Value,
    args: Value,
    outputs: Value,
    saved: Value,
    constant: Value,
    materialize: Value,
    traced: Value,
) -> None:
    graph, cls = space.graph, space.force(cls)
    args, outputs, saved, constant = (
        [*map(space.force, space.force(each))] for each in (args, outputs, saved, constant)
    )
    if any(issubclass(space.type_of(each), torch.Tensor) and type(each) is not TensorValue for each in args + outputs):
        raise Unsupported("an autograd.Function is given a tensor subclass")
    started = next(frame.born or 0 for frame in reversed(space.frames) if frame.program.code.co_name == "_apply")
    tensors = [each for each in outputs if type(each) is TensorValue]
    if any(each.born < started for each in tensors) or len(set(tensors)) < len(tensors):
        raise Unsupported("an autograd.Function returns a tensor twice, or one that it did not make")

    def nodes(values: list[Value]) -> tuple[Any, ...]:
        return tuple(graph.node(each) if type(each) is TensorValue else None for each in values)

    if traced is None:
        space.check_barrier(None)
        graph.require_autograd(next(each for each in args if type(each) is TensorValue), "a `backward` in Python")
        backward, saved_nodes = lambda ctx, *grads: cls.backward(ctx, *grads), nodes(saved)
    else:
        region, has_grad = traced
        saved_nodes = tuple(region.data.lifted)
        backward = _traced_backward(region.data.module(), [type(each) is TensorValue for each in outputs], has_grad)
    positions = [position for position, each in enumerate(outputs) if any(each is c for c in constant)]
    attach = _attacher(cls.__name__, backward, positions, space.concrete(materialize), traced is None)
    node = graph.emit("call_function", attach, (nodes(args), nodes(outputs), saved_nodes), None, cls.__name__.lower())
    for position, tensor in enumerate(outputs):
        if type(tensor) is TensorValue:
            is_differentiable = position not in positions and (
                tensor.meta.dtype.is_floating_point or tensor.meta.dtype.is_complex
            )
            tensor.node = graph.region.call(operator.getitem, node, position)
            space.notes["grad_fn", tensor] = started
            tensor.meta = graph.metas[tensor.node] = graph.fakes.with_grad(tensor.meta, is_differentiable)
    if traced is None and space.length(state):
        ctx = TensorValue(FunctionCtx, space.step)  # not a tensor, but it leaves the graph as one does
        ctx.node = graph.region.call(operator.getitem, node, len(outputs))
        space.add_effect(_fill_context, ctx, state)


def _fill_context(ctx: Any, state: dict[str, Any]) -> None:
    vars(ctx).update(state)
