"""Floats that change between calls enter the graph as 0-d tensors, which every backend takes.

Operations that want a Python number are rewritten here. Any other fixes the float's value.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tracer.heap.values import Sym, TensorValue, Value
from tracer.space.rulebook import DECLINED
from tracer.space.space import Space

_ELEMENTWISE = frozenset(
    "add sub rsub mul div truediv true_divide pow eq ne lt le gt ge iadd isub imul itruediv radd rmul".split()
)
_TAKES_TENSOR_OF_SAME_DTYPE = frozenset("lerp clamp clip clamp_min clamp_max masked_fill fill where setitem".split())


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
    if name == "tensor" and type(space.force(args[0]) if args else None) is Sym and space.type_of(args[0]) is int:
        return space.call(torch.full, ((), args[0]), kwargs)
    if not scales and not any(_is_not_a_constant(space, each) for each in (*args, *kwargs.values())):
        return DECLINED
    original = getattr(torch._C.TensorBase, name) if target is None else target
    base = name.strip("_")
    args = [space.force(arg) for arg in args]
    if base.startswith("foreach_"):
        return space.call(_for_each, (name.removeprefix("_foreach_"), *args), kwargs)
    if scales and len(kwargs) == 1 and _can_scale(space, args, factor):
        if base in ("add", "sub") and len(args) == 2:
            return space.call(_with_alpha, (original, *args, factor))
        if base in ("addcmul", "addcdiv") and len(args) == 3:
            return space.call(_with_value, (name.endswith("_"), base == "addcdiv", *args, factor))
    if (
        base in ("tensor", "as_tensor", "scalar_tensor")
        and args
        and _is_changing_float(args[0])
        and set(kwargs) <= {"dtype", "device"}
    ):
        return space.call(_as_tensor, (space.graph.number_as_tensor(args[0], torch.float64),), kwargs)
    if base in ("full", "full_like", "new_full") and _is_changing_float(args[-1]):
        return space.call(_filled, (original, *args), kwargs)
    if base in ("full", "full_like", "new_full") and "fill_value" in kwargs:
        others = {key: value for key, value in kwargs.items() if key != "fill_value"}
        return space.call(original, (*args, kwargs["fill_value"]), others)
    tensors = [arg for arg in args[base == "where" :] if type(arg) is TensorValue]
    tensor = tensors[0] if base == "where" and tensors else args[0] if args else None
    if type(tensor) is not TensorValue:
        return DECLINED
    meta = space.graph.meta(tensor)
    dtype = _dtype_for(base, meta.dtype, len(meta.shape))
    if dtype is None or kwargs.get("rounding_mode"):
        return DECLINED

    def convert(value: Value) -> Value:
        value = space.force(value)
        is_bound = base in ("clamp", "clip") and type(value) in (int, float)
        if is_bound:
            return space.call(torch.scalar_tensor, (value,), {"dtype": dtype})
        return space.graph.number_as_tensor(value, dtype) if _is_changing_float(value) else value

    keywords = {key: convert(value) for key, value in kwargs.items() if key != "alpha"}
    if "alpha" in kwargs or not any(map(_is_changing_float, map(space.force, (*args, *kwargs.values())))):
        return DECLINED
    return space.call(original, [*map(convert, args)], keywords)


def _can_scale(space: Space, args: list[Value], factor: Value) -> bool:
    """Whether the factor can be multiplied in beforehand. If not, torch's own checks must see it."""
    if type(factor) is TensorValue and space.graph.meta(factor).shape:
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
    for position, tensor in enumerate(tensors):
        operands = [arg[position] if isinstance(arg, (list, tuple)) else arg for arg in args]
        if name.startswith("addc") and len(operands) == 3:
            kwargs = {"value": operands.pop()}
        results.append(getattr(tensor, name)(*operands, **kwargs))
    return tensors if name.endswith("_") else tuple(results)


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


def _as_tensor(number: torch.Tensor, dtype: Any = None, device: Any = None) -> torch.Tensor:
    return torch.empty((), dtype=dtype, device=device).copy_(number)


def _filled(full: Callable[..., torch.Tensor], /, *args: Any, **kwargs: Any) -> torch.Tensor:
    return full(*args[:-1], 0.0, **kwargs).fill_(args[-1])
