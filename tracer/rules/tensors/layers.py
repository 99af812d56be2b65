"""Parts of `torch.nn` and `torch.optim` that branch on data, each in a form that gives the same without a branch."""

from collections.abc import Callable
from typing import Any

import torch

from polyfills.registry import untraceable
from tracer.heap.values import TensorValue, Value
from tracer.rules.defining import function_rule, indivisible, intrinsic, rule
from tracer.rules.tensors.controls import AsIfPlain
from tracer.rules.tensors.subgraphs import tensors_among
from tracer.space.rulebook import DECLINED, Outcome
from tracer.space.space import Space

# In inference, an encoder drops padded positions and gives zeros there. It would not while it is compiled.


class _DropsPadding(BaseException):
    pass


@function_rule("torch.nn.modules.transformer", "TransformerEncoder.forward")
def _encoder(space: Space, function: Value, encoder: Value, /, *args: Value, **kwargs: Value) -> Outcome:
    padding = args[2] if len(args) > 2 else kwargs.get("src_key_padding_mask")
    if space.force(padding) is None or space.state(AsIfPlain).is_called_next(space):
        return DECLINED
    is_training = space.result_of(getattr, encoder, "training") is True
    return DECLINED if is_training else space.call(_encode, (function, encoder, *args), kwargs)


@indivisible
def _encode(forward: Callable[..., torch.Tensor], encoder: Any, /, *args: Any, **kwargs: Any) -> torch.Tensor:
    _as_if_plain(True)
    try:
        return forward(encoder, *args, **kwargs)
    except _DropsPadding as dropping:
        hidden, kept = dropping.args
    finally:
        _as_if_plain(False)
    prefixes = torch.arange(kept.size(1), device=kept.device) < kept.sum(1, keepdim=True)
    is_checked = getattr(encoder, "mask_check", True)
    dropped = ~kept & (kept == prefixes).all() if is_checked else ~prefixes
    for layer in encoder.layers:
        if any(module._forward_hooks or module._forward_pre_hooks for module in layer.modules()):
            untraceable("a hook inside an encoder expects nested tensors")
        hidden = layer(hidden, src_key_padding_mask=~kept if is_checked else dropped)
    hidden = hidden.masked_fill(dropped.unsqueeze(-1), 0.0)
    result: torch.Tensor = hidden if encoder.norm is None else encoder.norm(hidden)
    return result


@intrinsic
def _as_if_plain(space: Space, is_on: bool) -> None:
    space.state(AsIfPlain).caller = space.frames[-1] if is_on else None


@rule(torch._nested_tensor_from_mask_left_aligned)
def _is_left_aligned(space: Space, *args: Value) -> Value:
    return True if space.state(AsIfPlain).is_running(space) else DECLINED


@rule(torch._nested_tensor_from_mask)
def _drop_padding(space: Space, *args: Value, **kwargs: Value) -> Value:
    if space.state(AsIfPlain).is_running(space):
        raise space.error(_DropsPadding, *args)
    return DECLINED


@rule(torch.nn.functional.one_hot)
def _one_hot(space: Space, tensor: Value, num_classes: Value = -1) -> Outcome:
    tensor = space.force(tensor)
    if type(tensor) is not TensorValue or space.graph.meta(tensor).dtype is not torch.int64 or tensor.meta.is_opaque:
        return DECLINED
    return space.call(_compare_with_classes, (tensor, num_classes))


@indivisible
def _compare_with_classes(tensor: torch.Tensor, classes: int) -> torch.Tensor:
    count = int(tensor.max()) + 1 if classes == -1 else classes
    if ((tensor < 0) | (tensor >= count)).any():
        raise RuntimeError  # plain Python runs instead, and has the words
    return (tensor.unsqueeze(-1) == torch.arange(count, device=tensor.device)).long()


# These optimizers have a form for CUDA graphs. Python would compute with the step in 64 bits.


def _capturable(position: int) -> Callable[..., Outcome]:
    def update(space: Space, function: Value, /, *args: Value, **kwargs: Value) -> Outcome:
        if space.force(kwargs.get("capturable", True)) is not False or len(args) != position + 1:
            return DECLINED
        return space.call(_with_wide_steps, (function, *args), kwargs | {"capturable": True})

    return update


@indivisible
def _with_wide_steps(update: Callable[..., None], /, *args: Any, **options: Any) -> None:
    *others, steps = args
    wide = [step.double() for step in steps]
    update(*others, wide, **options)
    for step, counted in zip(steps, wide, strict=True):
        step.copy_(counted)


@function_rule("torch.optim.adam", "_multi_tensor_adam")
def _adam(space: Space, function: Value, params: Value, /, *args: Value, **kwargs: Value) -> Outcome:
    devices = {space.graph.meta(each).device for each in tensors_among(space, params)}
    is_apart = len(devices) == 1 and (device := devices.pop()).type != "cpu" and len(args) == 5
    if not is_apart or space.force(kwargs.get("capturable")) is not False:
        return DECLINED
    return space.call(_with_steps_on, (device, function, params, *args), kwargs | {"capturable": True})


@indivisible
def _with_steps_on(device: torch.device, update: Callable[..., None], /, *args: Any, **options: Any) -> None:
    """Steps on the CPU would each need their own kernels. The optimizer's own stay where they are."""
    *others, steps = args
    update(*others, [step.clone() for step in torch.stack(steps).to(device).unbind()], **options)
    torch._foreach_add_(steps, 1)


function_rule("torch.optim.optimizer", "_stack_if_compiling")(lambda space, _, factors: factors)
function_rule("torch.optim.radam", "radam")(_capturable(4))
function_rule("torch.optim.asgd", "asgd")(_capturable(5))
