"""`autograd.Function`.

Its `backward` may change anything, so it stays real Python, attached to the graph's tensors. For a backend that
fuses the backward pass, a pure one is traced.
"""

import contextvars
import operator
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch.autograd.function import FunctionCtx

from polyfills.registry import untraceable
from tracer.errors import Unsupported
from tracer.graph.behaviour import Behaviour
from tracer.graph.checks import refuse_tracing
from tracer.graph.gradients import history_of
from tracer.heap.values import MISSING, Obj, Opaque, Reading, TensorValue, Value
from tracer.rules.defining import function_rule, indivisible, intrinsic, rule, traced_instead
from tracer.rules.tensors.hooks import Application
from tracer.rules.tensors.subgraphs import subgraph
from tracer.space.rulebook import Outcome
from tracer.space.space import RuleState, Space


class Applied(RuleState):
    def start(self) -> None:
        self.calls: dict[TensorValue, Application] = {}  # that made each tensor
        self.in_python: set[fx.Node] = set()  # the operations whose `backward` is not traced


@rule(vars(torch._C._FunctionBase)["apply"])
def _apply_function(space: Space, cls: Value, /, *args: Value, **kwargs: Value) -> Outcome:
    if kwargs or space.graph.modes.wraps_tensors or torch.autograd.forward_ad._current_level >= 0:
        raise Unsupported("an autograd.Function is applied with keywords or inside a transform")
    return space.call(_apply, (cls, args, space.step))


function_rule("torch.autograd.function", "Function.apply")(traced_instead(vars(torch._C._FunctionBase)["apply"]))


@indivisible
def _apply(cls: Any, args: tuple[Any, ...], started: int) -> Any:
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
    is_unusual = "dirty_tensors" in state or cls.vjp is not torch.autograd.Function.vjp
    if is_unusual or type(result) not in (tuple, *map(type, outputs)):
        untraceable("this autograd.Function marks tensors dirty, defines `vjp` or returns a tuple subclass")
    if is_recorded:
        saved, constant = state.pop("to_save", ()), state.pop("non_differentiable", ())
        materialize = state.pop("materialize_grads", True)
        traced = None
        if _may_trace_backward(cls):
            ctx.saved_tensors, saved = saved, ()
            traced = _trace_backward(cls, ctx, args, outputs, materialize, started)
        del ctx.needs_input_grad
        _attach(cls, state, args, outputs, saved, constant, materialize, traced, started)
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
    alias = graph.new_tensor(graph.node(tensor), tensor.meta)
    alias.meta, alias.base = graph.metas.with_grad(tensor.meta, False), tensor.base or tensor
    return alias


@intrinsic
def _may_trace_backward(space: Space, function: Value) -> bool:
    """A subgraph has no other way. Elsewhere, if it cannot be traced, the capture begins again and leaves it."""
    graph, cls = space.graph, space.concrete(function)
    if graph.region is not graph.main:
        return True
    is_needed = graph.fuses or space.lessons.traces_backward or space.classes.namespace(cls).source is None
    if not is_needed or cls.__qualname__ in space.lessons.failed_speculations or space.speculation is not None:
        return False
    space.speculation = cls.__qualname__  # a class that the capture makes is another one in each try
    return True


def _trace_backward(
    cls: Any, ctx: Any, args: tuple[object, ...], outputs: tuple[object, ...], materialize: bool, started: int
) -> tuple[object, tuple[bool, ...]]:
    if not materialize:
        untraceable("a fused backward pass always materializes gradients")

    def backward(*grads: object) -> tuple[object, ...]:
        _open_scope()
        results = cls.backward(ctx, *grads)
        _check_scope(cls, started)
        results = results if isinstance(results, tuple) else (results,)
        if len(results) < len(args):
            untraceable("`backward` returns too few gradients")
        return results[: len(args)]

    with torch.no_grad():
        grads = [each if isinstance(each, torch.Tensor) else None for each in outputs]
        region, results, _ = subgraph(backward, tuple(grads), False)
    _end_speculation(cls, region)
    return region, tuple([each is not None for each in results])


@intrinsic
def _open_scope(space: Space) -> None:
    space.open_scope()


@intrinsic
def _end_speculation(space: Space, cls: Value, region: Obj) -> None:
    if region.data.unfused or region.data.behaviour.is_random:
        raise Unsupported("`backward` draws random numbers, or has an operation that cannot be fused")
    if space.speculation == space.concrete(cls).__qualname__:
        space.speculation = None


@intrinsic
def _check_scope(space: Space, cls: Value, started: int) -> None:
    """A traced `backward` must not depend on data that can change before it runs."""
    scope = space.close_scope()
    if space.gate.probes > scope.first_probe:
        raise Unsupported("`backward` reads the state of the process, which could change before it runs")
    for owner, key in scope.reads:
        if owner.born < started and _is_data(space, owner, key):
            what = f"`{key}`" if type(key) is str else f"a {owner.cls.__name__}"
            raise Unsupported(
                f"`backward` reads {what}, which could change between forward and backward",
                "Store it on `ctx` in `forward`.",
            )


def _is_data(space: Space, owner: Obj, key: Value) -> bool:
    """As opposed to the definitions that code is made of, which no program changes in the middle of a step."""
    if type(key) is not str:
        is_registry = owner.source is not None and owner.source.is_constant
        return not is_registry and not issubclass(owner.cls, (tuple, frozenset))
    is_mapping = issubclass(owner.cls, dict)
    module = space.gate.example(owner.source).get("__name__") if is_mapping and owner.source else None
    if key.startswith("__") or str(module).partition(".")[0] == "torch":
        return False
    found = space.get_key(owner, key) if is_mapping else space.member(owner, key)
    cls = space.type_of(found)
    is_setting_of_decorator = key == "cell_contents" and cls in (str, torch.dtype)  # as in `custom_bwd`
    is_definition = issubclass(cls, (types.ModuleType, staticmethod)) or "__call__" in dir(cls)
    return found is not MISSING and not is_definition and not is_setting_of_decorator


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

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(name, (torch.autograd.Function,), methods)

    def attach_backward(args: Any, outputs: Any, saved: Any) -> tuple[Any, ...]:
        made: list[Any] = []
        if gives_ctx:
            refuse_tracing()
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
        saved = [size if tensor is None else tensor for tensor, size in zip(ctx.saved_tensors, ctx.sizes, strict=True)]
        results = iter(module(*given, *saved))
        return tuple(next(results) if keep else None for keep in has_grad)

    return backward


@intrinsic
def _attach(
    space: Space,
    cls: Any,
    state: Value,
    given_args: Value,
    given_outputs: Value,
    given_saved: Value,
    given_constant: Value,
    materialize: Value,
    traced: tuple[Obj, tuple[bool, ...]] | None,
    started: int,
) -> None:
    graph, cls = space.graph, space.force(cls)
    args, outputs, saved, constant = map(space.items, (given_args, given_outputs, given_saved, given_constant))
    if any(issubclass(space.type_of(each), torch.Tensor) and type(each) is not TensorValue for each in args + outputs):
        raise Unsupported("an autograd.Function is given a tensor subclass")
    tensors = [each for each in outputs if type(each) is TensorValue]
    if any(each.born < started for each in tensors) or len(set(tensors)) < len(tensors):
        raise Unsupported("an autograd.Function returns a tensor twice, or one that it did not make")

    def nodes(values: list[Value]) -> tuple[Any, ...]:
        return tuple(graph.node(each) if type(each) is TensorValue else None for each in values)

    differentiable = [each for each in args if type(each) is TensorValue and each.meta.requires_grad]
    if traced is None:
        space.journal.check_barrier(None)
        space.classes.check_can_leave(cls)
        backward, saved_nodes = lambda ctx, *grads: cls.backward(ctx, *grads), nodes(saved)
    else:
        region, has_grad = traced
        saved_nodes = tuple(region.data.lifted)
        module = region.data.module()
        backward = _traced_backward(module, [type(each) is TensorValue for each in outputs], has_grad)
    positions = [position for position, each in enumerate(outputs) if any(each is c for c in constant)]
    attach = _attacher(cls.__name__, backward, positions, space.concrete(materialize), traced is None)
    if traced is not None:
        attach.made_from = ((positions, traced[1], [each is None for each in nodes(args)]), module)  # type: ignore[attr-defined]
    given = (nodes(args), nodes(outputs), saved_nodes)
    kept = [node for node in saved_nodes if node in graph.notes.metas]
    operands = [*nodes([*differentiable]), *kept, *filter(None, given[0] + given[1])]
    behaviour = Behaviour(cls.__name__.lower())
    behaviour.saves = frozenset(range(len(differentiable), len(differentiable) + len(kept)))
    node = graph.emit("call_function", attach, given, None, behaviour, operands)
    for position, tensor in enumerate(outputs):
        if type(tensor) is TensorValue:
            dtype = tensor.meta.dtype
            has_history = position not in positions and (dtype.is_floating_point or dtype.is_complex)
            before, meta = tensor.node, graph.metas.with_grad(tensor.meta, has_history)
            graph.bind_result(tensor, node, position, meta)
            graph.notes.bases[tensor.node] = graph.notes.bases.get(before, before)
            behaviour.flows += (tuple(range(len(differentiable) * has_history)),)
            space.state(Applied).calls[tensor] = Application(started, cls.__name__, node, args, outputs)
    if graph.region is graph.main and any(each.base for each in tensors):
        graph.keep_unfused(node, "it returns a view, to which autograd allows no write")
    getting = [each for each, gets in zip(args, traced[1], strict=True) if gets] if traced else []
    if starved := [each for each in differentiable if each not in getting]:
        graph.keep_unfused(node, f"its `backward` {'gives an input no gradient' if traced else 'must run as Python'}")
        graph.notes.watched.update(nodes([*differentiable]))
        earlier = {each.op for each in space.state(Applied).calls.values()} - graph.notes.unfused.keys()
        for each in earlier & {*history_of(graph.notes, nodes([*starved])).ops} if earlier else ():
            graph.keep_unfused(each, "its `backward` runs even if it gets no gradient")
    if traced is None:
        space.state(Applied).in_python.add(node)
        if space.length(state):
            ctx = Reading(Opaque, space.step, graph.region.call(operator.getitem, node, len(outputs)))
            space.journal.add_effect(_fill_context, ctx, state)


def _fill_context(ctx: Any, state: dict[str, Any]) -> None:
    vars(ctx).update(state)
