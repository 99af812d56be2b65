"""torch.func, forward-mode AD and inference mode. Their Python is traced; these are their levels."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.autograd import grad_mode

from tracer.errors import Unsupported
from tracer.graph.modes import Level
from tracer.heap.values import Obj, Sym, TensorValue, Value
from tracer.rules.ambient.probes import probe
from tracer.rules.tensors.operations import operation, record
from tracer.space.rulebook import DECLINED, function_rule, rule
from tracer.space.space import Space

_functorch: Any = torch._C._functorch


def _open(
    space: Space, enter: Any, args: tuple[Value, ...], leave: Callable[[Any], Any], wraps: bool
) -> tuple[Any, Any]:
    """Enter a level for real and in the graph. Gives what `enter` returned, and its node."""
    graph = space.graph
    graph.modes.expect_same_state()
    forced = [*map(space.force, args)]
    reals = [graph.symbols.symint(each) if type(each) is Sym else space.real_object(each) for each in forced]
    operands = tuple([graph.size_node(each.node.expr) if type(each) is torch.SymInt else each for each in reals])
    node = graph.emit("call_function", enter, operands, None, enter.__name__)
    entered = space.native(enter, *reals)
    graph.modes.open(Level(space.step, functools.partial(leave, entered), wraps))
    return entered, node


def _close(space: Space, leave: Any, *args: Any) -> Value:
    if not space.graph.modes.levels:
        return DECLINED
    space.graph.emit("call_function", leave, args, None, leave.__name__)
    return space.graph.modes.close()


def _transform(name: str) -> None:
    enter, leave = (getattr(_functorch, f"_{name}_{way}_nesting") for way in ("increment", "decrement"))
    rule(enter)(lambda space, *args: _open(space, enter, args, lambda _: leave(), wraps=True)[0])
    rule(leave)(lambda space: _close(space, leave))


for _name in ("grad", "jvp", "vmap"):
    _transform(_name)

for _name in (
    "_wrap_for_grad _unwrap_for_grad _add_batch_dim _remove_batch_dim unwrap_if_dead is_batchedtensor "
    "is_gradtrackingtensor is_functorch_wrapped_tensor maybe_get_level maybe_get_bdim"
).split():
    rule(getattr(_functorch, _name))(operation(getattr(_functorch, _name), _name))


@rule(torch._C._enter_dual_level)
def _enter_dual_level(space: Space) -> Value:
    return _open(space, torch._C._enter_dual_level, (), torch._C._exit_dual_level, wraps=True)[0]


@rule(torch._C._exit_dual_level)
def _exit_dual_level(space: Space, level: Value) -> Value:
    return _close(space, torch._C._exit_dual_level, space.concrete(level))


@rule(torch._unpack_dual, torch._make_dual)
def _use_dual(space: Space, /, *args: Value, **kwargs: Value) -> Value:
    if not space.graph.modes.wraps_tensors:
        raise Unsupported("dual tensors of a level from outside the graph are made or unpacked")
    return DECLINED


@function_rule("torch.autograd.grad_mode", "inference_mode.__enter__")
def _enter_inference_mode(space: Space, function: Value, manager: Value) -> Value:
    mode = space.call(getattr, (manager, "mode"))
    _, node = _open(space, grad_mode._enter_inference_mode, (mode,), grad_mode._exit_inference_mode, wraps=False)
    space.notes[grad_mode, space.force(manager)] = node
    return None


@function_rule("torch.autograd.grad_mode", "inference_mode.__exit__")
def _exit_inference_mode(space: Space, function: Value, manager: Value, *error: Value) -> Value:
    node = space.notes.pop((grad_mode, space.force(manager)), None)
    if node is None:
        raise Unsupported("an inference mode that was entered outside the graph is left")
    return _close(space, grad_mode._exit_inference_mode, node)


@function_rule("torch.autograd", "grad")
def _grad(space: Space, function: Value, outputs: Value, inputs: Value, /, *args: Value, **kwargs: Value) -> Value:
    inputs = space.force(inputs)
    tensors = (
        [inputs]
        if isinstance(inputs, Obj) and issubclass(inputs.cls, torch.Tensor)
        else [*map(space.force, space.contents(inputs))]
    )
    if not all(type(each) is TensorValue and each.meta and each.meta.is_unique for each in tensors):
        space.graph.is_unfused = True  # a fused graph has no inner gradients, and no second ones
        raise Unsupported("`torch.autograd.grad` is called outside a transform", "Use torch.func.grad.")
    return record(space, space.real_object(function), "grad", (outputs, inputs, *args), kwargs)


@function_rule("torch._functorch.vmap", "doesnt_support_saved_tensors_hooks.<locals>.fn")
def _without_saved_tensor_hooks(space: Space, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    hooks = probe(space, torch._C._autograd._top_saved_tensors_default_hooks, (False,), {})
    if space.force(hooks) is not None:
        return DECLINED
    return space.call(space.call(getattr, (function, "__wrapped__")), args, kwargs)


@function_rule("torch._functorch.predispatch", "lazy_load_decompositions")
@function_rule("torch.autograd.forward_ad", "_maybe_load_decompositions")
def _load_once(space: Space, function: Value) -> None:
    space.real_object(function)()


def _nothing_to_do() -> Iterator[None]:
    yield


# Neither compiled autograd nor torch.export is tracing, since no mode of theirs is active.
function_rule("torch._dynamo.compiled_autograd", "_disable")(lambda space, _: space.call(_nothing_to_do, ()))
function_rule("torch._export.utils", "_maybe_find_pre_dispatch_tf_mode_for_export")(lambda space, _: None)
