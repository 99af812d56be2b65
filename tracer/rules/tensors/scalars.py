"""Floats that change between calls enter the graph as 0-d tensors, which every backend takes.

Operations that want a Python number are rewritten here. Any other fixes the float's value.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from polyfills.registry import untraceable
from tracer.heap.values import Sym, TensorValue, Value
from tracer.rules.python import numbers
from tracer.space.rulebook import DECLINED, indivisible, intrinsic
from tracer.space.space import Space

_ELEMENTWISE = frozenset(
    "add sub rsub mul div truediv true_divide pow eq ne lt le gt ge iadd isub imul itruediv radd rmul".split()
)
_CLAMPS = frozenset("clamp clip clamp_min clamp_max".split())
_TAKES_TENSOR_OF_SAME_DTYPE = _CLAMPS | frozenset("lerp masked_fill fill where setitem".split())
_LARGEST_FLOAT32 = torch.finfo(torch.float32).max


def _is_changing_float(value: Value) -> bool:
    return type(value) is Sym and isinstance(value.source.real, float)


def _is_not_a_constant(space: Space, value: Value) -> bool:
    value = space.force(value)
    if space.type_of(value) in (list, tuple):
        return any(_is_changing_float(space.force(item)) for item in space.contents(value))
    return _is_changing_float(value)


def rewrite(space: Space, target: Any, name: str, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
    """The result of an operation that is given such a float, or DECLINED."""
    factor = space.force(kwargs.get("alpha", kwargs.get("value")))
    scales = type(factor) is TensorValue or _is_changing_float(factor)
    if name.startswith("_foreach_addc") and len(args) == 4 and type(space.force(args[3])) is TensorValue:
        return space.call(_for_each_by_tensor, (name.removeprefix("_foreach_"), *args), kwargs)
    if not scales and not any(_is_not_a_constant(space, each) for each in (*args, *kwargs.values())):
        return DECLINED
    original = getattr(torch._C.TensorBase, name) if target is None else target
    base = name.strip("_")
    args = [space.force(arg) for arg in args]
    if base.startswith("foreach_"):
        is_apart = _have_separate_gradients(space, args)
        return space.call(_for_each, (name.removeprefix("_foreach_"), *args), kwargs) if is_apart else DECLINED
    if scales and len(kwargs) == 1 and _can_scale(space, args, factor):
        if base in ("add", "sub") and len(args) == 2:
            return space.call(_with_alpha, (original, *args, factor))
        if base in ("addcmul", "addcdiv") and len(args) == 3:
            return space.call(_with_value, (name.endswith("_"), base == "addcdiv", *args, factor))
    if (
        base in ("tensor", "as_tensor")
        and args
        and _is_changing_float(args[0])
        and set(kwargs) <= {"dtype", "device"}
        and getattr(space.force(kwargs.get("dtype")), "is_floating_point", True)
    ):
        return space.call(_as_tensor, (space.graph.number_as_tensor(args[0], torch.float64),), kwargs)
    if base == "scalar_tensor" and len(args) == 1 and _is_changing_float(args[0]):
        return space.call(torch.full, ((), *args), kwargs)
    if base in ("full", "full_like", "new_full") and args and _is_changing_float(args[-1]):
        return space.call(_filled, (original, *args), kwargs)
    if base in ("full", "full_like", "new_full") and "fill_value" in kwargs:
        others = {key: value for key, value in kwargs.items() if key != "fill_value"}
        size = [others.pop("size")] if "size" in others else []
        return space.call(original, (*args, *size, kwargs["fill_value"]), others) if args or size else DECLINED
    if target is torch.where and len(args) == 3 and all(space.type_of(arg) is float for arg in args[1:]):
        return space.call(_where_of_numbers, args, kwargs)
    tensors = [arg for arg in args[base == "where" :] if type(arg) is TensorValue]
    tensor = tensors[0] if base == "where" and tensors else args[0] if args else None
    if type(tensor) is not TensorValue:
        return DECLINED
    meta = space.graph.meta(tensor)
    dtype = _dtype_for(base, meta.dtype, len(meta.shape))
    if dtype is None or kwargs.get("rounding_mode"):
        return DECLINED
    floats = [each for each in map(space.force, (*args, *kwargs.values())) if _is_changing_float(each)]
    if "alpha" in kwargs or not floats:
        return DECLINED
    is_checked = base in _TAKES_TENSOR_OF_SAME_DTYPE and dtype is torch.float32
    if is_checked and any(numbers.compute(space, _overflows_float32, (each,)) for each in floats):
        return DECLINED

    def convert(value: Value) -> Value:
        value = space.force(value)
        is_bound = base in ("clamp", "clip") and type(value) in (int, float)
        if is_bound:
            return space.call(torch.scalar_tensor, (value,), {"dtype": dtype})
        return space.graph.number_as_tensor(value, dtype) if _is_changing_float(value) else value

    function, operands = original, [*map(convert, args)]
    if base in _CLAMPS and (meta.is_unique or (meta.requires_grad and torch.is_grad_enabled())):
        bounds = [*args[1:], *map(space.force, kwargs.values())]
        if TensorValue in map(type, bounds) or not kwargs.keys() <= {"min", "max"} or name.endswith("_"):
            return DECLINED
        function, operands = _clamp, [original, *operands]
    return space.call(function, operands, {key: convert(value) for key, value in kwargs.items()})


def _overflows_float32(number: float) -> bool:
    """Torch raises for such a number, but not for a tensor that was made from it."""
    return _LARGEST_FLOAT32 < math.fabs(number) < math.inf


def _have_separate_gradients(space: Space, args: list[Value]) -> bool:
    """If any operand of a `foreach` operation requires grad, then all of its results do."""
    lists = [map(space.force, space.contents(arg)) for arg in args if space.type_of(arg) in (list, tuple)]
    rows = zip(*lists, strict=False) if torch.is_grad_enabled() else ()
    needs = {any(type(each) is TensorValue and space.graph.meta(each).requires_grad for each in row) for row in rows}
    return len(needs) <= 1


def _can_scale(space: Space, args: list[Value], factor: Value) -> bool:
    """Whether the factor can be multiplied in beforehand. If not, torch's own checks must see it."""
    if type(factor) is TensorValue and (space.graph.meta(factor).shape or factor.meta.requires_grad):
        return False
    # Kernels differ in how they round a number for 16-bit tensors, so only those can say.
    dtypes = (torch.float32, torch.float64, *((torch.float16, torch.bfloat16) if type(factor) is TensorValue else ()))
    return all(type(arg) is TensorValue and space.graph.meta(arg).dtype in dtypes for arg in args)


def _dtype_for(name: str, dtype: torch.dtype, rank: int) -> torch.dtype | None:
    """The dtype with which a 0-d tensor gives the result that a Python float would."""
    is_wide = dtype in (torch.float32, torch.float64)
    if name in _TAKES_TENSOR_OF_SAME_DTYPE:
        return dtype if is_wide else None
    if name not in _ELEMENTWISE or dtype.is_complex:
        return None
    if not dtype.is_floating_point:
        return torch.get_default_dtype()
    if is_wide:
        return dtype
    return torch.float64 if rank else None


def _for_each(name: str, tensors: Sequence[torch.Tensor], /, *args: Any, **kwargs: Any) -> Any:
    results = []
    if any(len(arg) != len(tensors) for arg in args if isinstance(arg, (list, tuple))):
        untraceable("the lists of a `foreach` operation differ in length")
    for position, tensor in enumerate(tensors):
        operands = [arg[position] if isinstance(arg, (list, tuple)) else arg for arg in args]
        if name.startswith("addc") and len(operands) == 3:
            kwargs = {"value": operands.pop()}
        results.append(getattr(tensor, name)(*operands, **kwargs))
    return tensors if name.endswith("_") else tuple(results)


def _for_each_by_tensor(name: str, tensors: Any, firsts: Any, seconds: Any, factors: torch.Tensor) -> Any:
    """Backends cannot read the factors out of a tensor, as the kernel does."""
    if factors.shape != (len(tensors),) or not factors.is_cpu:
        untraceable("the factors of a `foreach` operation do not fit its tensors")
    return _for_each(name, tensors, firsts, seconds, factors.detach().unbind())


@indivisible
def _clamp(clamp: Callable[..., Any], tensor: torch.Tensor, /, *args: Any, **kwargs: Any) -> torch.Tensor:
    """At a bound that is a tensor, the gradient is shared with it. At a number, it passes whole or not at all."""
    values = tensor.detach()
    clamped = clamp(values, *args, **kwargs)
    passes = clamped == values
    if not _passes_gradient_at_bound(clamp):
        for bound in (*args, *kwargs.values()):
            passes = passes if bound is None else passes & (values != bound)
    return torch.where(passes, tensor, clamped)


@intrinsic
def _passes_gradient_at_bound(space: Space, clamp: Value) -> bool:
    """This differs between releases of torch."""
    with torch._C._DisableFuncTorch(), torch.inference_mode(False), torch.enable_grad():
        bound = torch.zeros((), device="cpu", requires_grad=True)
        return bool(torch.autograd.grad(space.force(clamp)(bound, 0.0), bound)[0])


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    """Kernels compute in at least float32, and round once."""
    return tensor if tensor.dtype is torch.float64 else tensor.float()


def _with_alpha(operation: Callable[..., Any], tensor: Any, other: Any, alpha: Any) -> Any:
    result = operation(tensor, _widened(other) * alpha)
    return result if result is tensor else result.to(torch.result_type(tensor, other))


def _with_value(in_place: bool, divides: bool, tensor: Any, first: Any, second: Any, value: Any) -> Any:
    term = _widened(first) * value / second if divides else _widened(first) * value * second
    if in_place:
        return tensor.add_(term)
    return (tensor + term).to(torch.promote_types(torch.result_type(tensor, first), torch.result_type(tensor, second)))


def _where_of_numbers(condition: torch.Tensor, first: float, second: float) -> torch.Tensor:
    return torch.where(condition, torch.full((), first, device=condition.device), second)


def _as_tensor(number: torch.Tensor, dtype: Any = None, device: Any = None) -> torch.Tensor:
    return torch.empty((), dtype=dtype, device=device).copy_(number)


def _filled(full: Callable[..., torch.Tensor], /, *args: Any, **kwargs: Any) -> torch.Tensor:
    return full(*args[:-1], 0.0, **kwargs).fill_(args[-1])
