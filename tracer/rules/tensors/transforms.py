"""torch.func, forward-mode AD and inference mode. Their Python is traced; these are their levels."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import fx
from torch.autograd import grad_mode

from tracer import internals
from tracer.errors import Unsupported
from tracer.graph.behaviour import Behaviour
from tracer.graph.modes import Level, SavedTensorHooks, saved_tensor_hooks
from tracer.heap.values import Sym, Value
from tracer.rules.defining import function_rule, rule
from tracer.rules.tensors.operations import operation
from tracer.space.rulebook import DECLINED, Outcome
from tracer.space.space import RuleState, Space

_functorch = internals.functorch


class _Levels(RuleState):
    def start(self) -> None:
        self.opening: list[fx.Node] = []
        self.inference_modes: dict[Value, fx.Node] = {}  # by manager


def _changing_modes(function: Callable[..., object]) -> Behaviour:
    behaviour = Behaviour(function.__name__)
    behaviour.changes_modes = True
    return behaviour


def _open(
    space: Space, enter: Any, args: tuple[Value, ...], leave: Callable[[Any], Any], wraps: bool
) -> tuple[Any, Any]:
    """Enter a level for real and in the graph. Gives what `enter` returned, and its node."""
    graph = space.graph
    graph.modes.prepare_level()
    forced = [*map(space.force, args)]
    reals = [graph.symbols.symint(each) if type(each) is Sym else space.real_object(each) for each in forced]
    operands = tuple([graph.size_node(each.node.expr) if type(each) is torch.SymInt else each for each in reals])
    node = graph.emit("call_function", enter, operands, None, _changing_modes(enter))
    space.state(_Levels).opening.append(node)
    entered = space.native(enter, *reals)
    graph.modes.open(Level(space.step, functools.partial(leave, entered), wraps))
    graph.assume_modes_are_set()
    return entered, node


def _close(space: Space, leave: Any, *args: Any) -> Value:
    graph, opening = space.graph, space.state(_Levels).opening
    if not opening:
        return DECLINED
    first, last = opening.pop(), graph.emit("call_function", leave, args, None, _changing_modes(leave))
    is_transform = graph.modes.levels[-1].wraps_tensors
    result: Value = graph.modes.close()
    graph.assume_modes_are_set()
    if is_transform and not graph.modes.wraps_tensors:
        graph.notes.transforms[first] = last
    elif not graph.modes.wraps_tensors:
        graph.notes.barriers.update((first, last))
        graph.notes.unfused.update(dict.fromkeys((first, last), "inference mode begins or ends"))
    return result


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
    return int(_open(space, torch._C._enter_dual_level, (), torch._C._exit_dual_level, wraps=True)[0])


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
    mode = space.result_of(getattr, manager, "mode")
    _, node = _open(space, grad_mode._enter_inference_mode, (mode,), grad_mode._exit_inference_mode, wraps=False)
    space.state(_Levels).inference_modes[space.force(manager)] = node
    return None


@function_rule("torch.autograd.grad_mode", "inference_mode.__exit__")
def _exit_inference_mode(space: Space, function: Value, manager: Value, *error: Value) -> Value:
    node = space.state(_Levels).inference_modes.pop(space.force(manager), None)
    if node is None:
        raise Unsupported("an inference mode that was entered outside the graph is left")
    return _close(space, grad_mode._exit_inference_mode, node)


@function_rule("torch._functorch.vmap", "doesnt_support_saved_tensors_hooks.<locals>.fn")
def _without_saved_tensor_hooks(space: Space, function: Value, /, *args: Value, **kwargs: Value) -> Outcome:
    if space.graph.modes.read(saved_tensor_hooks) is not SavedTensorHooks.NONE:
        return DECLINED
    return space.call(space.result_of(getattr, function, "__wrapped__"), args, kwargs)


@function_rule("torch._functorch.predispatch", "lazy_load_decompositions")
@function_rule("torch.autograd.forward_ad", "_maybe_load_decompositions")
def _load_once(space: Space, function: Value) -> None:
    space.real_object(function)()


def _nothing_to_do() -> Iterator[None]:
    yield


# Neither compiled autograd nor torch.export is tracing, since no mode of theirs is active.
function_rule("torch._dynamo.compiled_autograd", "_disable")(lambda space, _: space.call(_nothing_to_do, ()))
function_rule("torch._export.utils", "_maybe_find_pre_dispatch_tf_mode_for_export")(lambda space, _: None)
