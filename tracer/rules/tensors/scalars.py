"""Floats that change between calls enter the graph as 0-d tensors, which every backend takes.

Operations that want a Python number are rewritten here. Any other fixes the float's value.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeGuard

import torch

from polyfills.registry import untraceable
from tracer import internals
from tracer.graph.metas import Meta
from tracer.heap.values import IntOrFloat, Obj, Reading, Sym, TensorValue, Value
from tracer.rules.defining import indivisible
from tracer.rules.python import numbers
from tracer.space.rulebook import DECLINED, Outcome
from tracer.space.space import Space

_WIDE = (torch.float32, torch.float64)
_LARGEST_FLOAT32 = torch.finfo(torch.float32).max
_FOREACH = "_foreach_"


class _Call(NamedTuple):
    original: Callable[..., Any]
    name: str
    args: list[Value]
    kwargs: dict[str, Value]

    @property
    def is_in_place(self) -> bool:
        return self.name.endswith("_")

    @property
    def factor(self) -> Value:
        return self.kwargs.get("alpha", self.kwargs.get("value"))


_Rewriter = Callable[[Space, _Call], Outcome]
_REWRITERS: dict[str, list[_Rewriter]] = {}


def _rewrites(names: str) -> Callable[[_Rewriter], _Rewriter]:
    """The names are without their outer underscores."""

    def register(rewriter: _Rewriter) -> _Rewriter:
        for name in names.split():
            _REWRITERS.setdefault(name, []).append(rewriter)
        return rewriter

    return register


def _is_changing(value: Value, space: Space) -> TypeGuard[Sym | Reading]:
    if type(value) is Reading:
        return value.cls is float or value.cls is IntOrFloat
    return type(value) is Sym and issubclass(space.type_of(value), float)


def _items(space: Space, value: Value) -> list[Value] | None:
    is_sequence = type(value) is tuple or (type(value) is Obj and value.cls is list)
    return space.items(value) if is_sequence else None


def may_need_rewriting(space: Space, name: str, args: Sequence[Value]) -> bool:
    return name.startswith(_FOREACH) or not numbers.VARIABLES.isdisjoint(map(type, map(space.force, args)))


def rewrite(space: Space, target: Any, name: str, args: Sequence[Value], kwargs: dict[str, Value]) -> Outcome:
    """The result of an operation that is given such a float, or a tensor for a factor. Otherwise DECLINED."""
    rewriters = [_for_each] if name.startswith(_FOREACH) else _REWRITERS.get(name.strip("_"))
    if rewriters is None:
        return DECLINED
    original = getattr(internals.TensorBase, name) if target is None else target
    call = _Call(original, name, [*map(space.force, args)], {key: space.force(each) for key, each in kwargs.items()})
    given = [item for each in (*call.args, *call.kwargs.values()) for item in _items(space, each) or (each,)]
    if _is_better_apart(space, call):
        return space.call(_one_by_one, (name.removeprefix(_FOREACH), *args), kwargs)
    last = (_items(space, call.args[3]) or call.args[3:]) if len(args) == 4 else ()
    has_tensor_factor = type(call.factor) is TensorValue or TensorValue in map(type, last)
    if has_tensor_factor or any(_is_changing(each, space) for each in given):
        for rewriter in rewriters:
            if (result := rewriter(space, call)) is not DECLINED:
                return result
    return DECLINED


def _on_device(space: Space, number: Sym | Reading, dtype: torch.dtype, device: torch.device) -> Value:
    """Only arithmetic takes a 0-d tensor on the CPU along with those of another device."""
    tensor = space.graph.number_as_tensor(number, dtype)
    if device.type == "cpu":
        return tensor
    empty = space.call(torch.empty, ((),), {"dtype": dtype, "device": device})
    assert isinstance(empty, TensorValue)
    return space.result_of(internals.TensorBase.fill_, empty, tensor)


# Factors


def _can_scale(space: Space, operands: Sequence[Value], factor: Value) -> bool:
    """Whether the factor can be multiplied in beforehand. If not, torch's own checks must see it."""
    # Kernels differ in how they round a number for 16-bit tensors, so only those can say.
    dtypes: tuple[torch.dtype, ...] = _WIDE
    if type(factor) is TensorValue:
        if space.graph.meta(factor).shape or factor.meta.requires_grad:
            return False
        dtypes += (torch.float16, torch.bfloat16)
    elif not _is_changing(factor, space):
        return False
    return all(type(each) is TensorValue and space.graph.meta(each).dtype in dtypes for each in operands)


@_rewrites("add sub")
def _scaled_sum(space: Space, call: _Call) -> Outcome:
    is_fit = len(call.args) == 2 and len(call.kwargs) == 1 and _can_scale(space, call.args, call.factor)
    return space.call(_with_alpha, (call.original, *call.args, call.factor)) if is_fit else DECLINED


@_rewrites("addcmul addcdiv")
def _scaled_product(space: Space, call: _Call) -> Outcome:
    is_fit = len(call.args) == 3 and len(call.kwargs) == 1 and _can_scale(space, call.args, call.factor)
    divides = call.name.startswith("addcdiv")
    return space.call(_with_value, (call.is_in_place, divides, *call.args, call.factor)) if is_fit else DECLINED


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    """Kernels compute in at least float32, and round once."""
    return tensor if tensor.dtype is torch.float64 else tensor.float()


def _with_alpha(
    operation: Callable[..., torch.Tensor], tensor: torch.Tensor, other: torch.Tensor, alpha: float
) -> object:
    result = operation(tensor, _widened(other) * alpha)
    return result if result is tensor else result.to(torch.result_type(tensor, other))


def _with_value(
    in_place: bool, divides: bool, tensor: torch.Tensor, first: torch.Tensor, second: torch.Tensor, value: float
) -> torch.Tensor:
    term = _widened(first) * value / second if divides else _widened(first) * value * second
    if in_place:
        return tensor.add_(term)
    return (tensor + term).to(torch.promote_types(torch.result_type(tensor, first), torch.result_type(tensor, second)))


# New tensors


@_rewrites("tensor as_tensor")
def _tensor_of_number(space: Space, call: _Call) -> Outcome:
    number = call.args[0] if call.args else None
    is_floating = getattr(call.kwargs.get("dtype"), "is_floating_point", True)
    if not _is_changing(number, space) or not call.kwargs.keys() <= {"dtype", "device"} or not is_floating:
        return DECLINED
    space.type_of(number)  # which decides the dtype
    return space.call(_as_tensor, (space.graph.number_as_tensor(number, torch.float64),), call.kwargs)


def _as_tensor(number: torch.Tensor, dtype: torch.dtype | None = None, device: torch.device | None = None) -> object:
    return torch.empty((), dtype=dtype, device=device).copy_(number)


@_rewrites("scalar_tensor")
def _scalar_tensor(space: Space, call: _Call) -> Outcome:
    return space.call(torch.full, ((), *call.args), call.kwargs) if len(call.args) == 1 else DECLINED


@_rewrites("full full_like new_full")
def _full(space: Space, call: _Call) -> Outcome:
    args, options = list(call.args), dict(call.kwargs)
    args += [options.pop(name) for name in ("size", "fill_value") if name in options]
    if len(args) < 2 or not _is_changing(args[-1], space):
        return DECLINED
    space.type_of(args[-1])  # which decides the dtype
    return space.call(_filled, (call.original, *args), options)


def _filled(full: Callable[..., torch.Tensor], /, *args: Any, **kwargs: Any) -> torch.Tensor:
    return full(*args[:-1], 0.0, **kwargs).fill_(args[-1])


@_rewrites("where")
def _where(space: Space, call: _Call) -> Outcome:
    if call.original is torch.where and len(call.args) == 3 and all(space.type_of(a) is float for a in call.args[1:]):
        return space.call(_where_of_numbers, call.args, call.kwargs)
    tensors = [arg for arg in call.args[1:] if type(arg) is TensorValue]
    return _in_dtype_of(space, call, tensors[0]) if tensors else _in_own_dtype(space, call)


def _where_of_numbers(condition: torch.Tensor, first: float, second: float) -> torch.Tensor:
    return torch.where(condition, torch.full((), first, device=condition.device), second)


# Operands


@_rewrites("add sub rsub mul div truediv true_divide pow eq ne lt le gt ge iadd isub imul itruediv radd rmul")
def _arithmetic(space: Space, call: _Call) -> Outcome:
    tensor = call.args[0] if call.args else None
    if type(tensor) is not TensorValue or call.kwargs.get("rounding_mode") or "alpha" in call.kwargs:
        return DECLINED
    meta = space.graph.meta(tensor)
    if meta.dtype.is_complex or (meta.dtype.itemsize < 4 and meta.dtype.is_floating_point and not meta.shape):
        return DECLINED
    # With this dtype, a 0-d tensor gives the result that a Python float would.
    dtype = meta.dtype if meta.dtype in _WIDE else torch.float64
    if not meta.dtype.is_floating_point:
        dtype = torch.get_default_dtype()
        for each in call.args:
            space.type_of(each)  # an int would give an int

    def convert(value: Value) -> Value:
        return space.graph.number_as_tensor(value, dtype) if _is_changing(value, space) else value

    return _call_converted(space, call, call.original, convert)


def _call_converted(
    space: Space, call: _Call, function: Value, convert: Callable[[Value], Value], *first: Value
) -> Outcome:
    if not any(_is_changing(each, space) for each in (*call.args, *call.kwargs.values())):
        return DECLINED
    keywords = {key: convert(value) for key, value in call.kwargs.items()}
    return space.call(function, [*first, *map(convert, call.args)], keywords)


@_rewrites("lerp masked_fill fill setitem")
def _in_own_dtype(space: Space, call: _Call) -> Outcome:
    return _in_dtype_of(space, call, call.args[0] if call.args else None)


def _in_dtype_of(space: Space, call: _Call, tensor: Value) -> Outcome:
    meta = _meta_if_numbers_fit(space, call, tensor)
    if meta is None:
        return DECLINED

    def convert(value: Value) -> Value:
        return _on_device(space, value, meta.dtype, meta.device) if _is_changing(value, space) else value

    return _call_converted(space, call, call.original, convert)


def _meta_if_numbers_fit(space: Space, call: _Call, tensor: Value) -> Meta | None:
    if type(tensor) is not TensorValue or (meta := space.graph.meta(tensor)).dtype not in _WIDE:
        return None
    for each in (*call.args, *call.kwargs.values()) if meta.dtype is torch.float32 else ():
        if type(each) is Reading and _is_changing(each, space):
            numbers.compute_in_graph(space, check_fits_float32, (each,), bool, can_fail=True)
        elif _is_changing(each, space) and numbers.compute(space, _overflows_float32, (each,)):
            return None
    return meta


def _overflows_float32(number: float) -> bool:
    """Torch raises for such a number, but not for a tensor that was made from it."""
    return _LARGEST_FLOAT32 < math.fabs(number) < math.inf


def check_fits_float32(number: float) -> None:
    if _overflows_float32(number):
        raise OverflowError


@_rewrites("clamp clip clamp_min clamp_max")
def _clamped(space: Space, call: _Call) -> Outcome:
    meta = _meta_if_numbers_fit(space, call, call.args[0] if call.args else None)
    if meta is None:
        return DECLINED

    def convert(value: Value) -> Value:
        if type(value) in (int, float):
            made = space.call(torch.scalar_tensor, (value,), {"dtype": meta.dtype, "device": meta.device})
            assert isinstance(made, TensorValue)
            return made
        return _on_device(space, value, meta.dtype, meta.device) if _is_changing(value, space) else value

    if not meta.is_opaque and not (meta.requires_grad and torch.is_grad_enabled()):
        return _call_converted(space, call, call.original, convert)
    has_tensor_bound = TensorValue in map(type, [*call.args[1:], *call.kwargs.values()])
    if has_tensor_bound or not call.kwargs.keys() <= {"min", "max"} or call.is_in_place:
        return DECLINED
    return _call_converted(space, call, _clamp, convert, call.original)


@indivisible
def _clamp(clamp: Callable[..., Any], tensor: torch.Tensor, /, *args: Any, **kwargs: Any) -> torch.Tensor:
    """At a bound that is a tensor, the gradient is shared with it. At a number, it passes whole or not at all."""
    values = tensor.detach()
    clamped = clamp(values, *args, **kwargs)
    passes = clamped == values
    if not _PASSES_AT_BOUND:
        for bound in (*args, *kwargs.values()):
            passes = passes if bound is None else passes & (values != bound)
    return torch.where(passes, tensor, clamped)


def _gradient_at_bound() -> bool:
    """This differs between releases of torch."""
    with torch.inference_mode(False), torch.enable_grad():
        bound: Any = torch.zeros((), device="cpu", requires_grad=True)
        return bool(bound.clamp(0.0).grad_fn(torch.ones((), device="cpu")))


_PASSES_AT_BOUND = _gradient_at_bound()


# Lists of tensors


def _is_better_apart(space: Space, call: _Call) -> bool:
    """On the CPU a backend makes a kernel for each tensor, where single operations can share one."""
    if not (
        call.name.startswith(_FOREACH) and space.graph.fuses and call.name[len(_FOREACH) :].strip("_") in _AS_METHODS
    ):
        return False
    tensors = _items(space, call.args[0]) or () if call.args else ()
    others = [each for arg in call.args[1:] for each in _items(space, arg) or (arg,)]
    if len(tensors) < _MANY_TENSORS or (len(call.args) == 4 and type(call.args[3]) is TensorValue):
        return False
    metas = [space.graph.meta(each) for each in (*tensors, *others) if type(each) is TensorValue]
    is_recorded = torch.is_grad_enabled() and any(meta.requires_grad for meta in metas)
    return not is_recorded and all(meta.device.type == "cpu" and meta.dtype.is_floating_point for meta in metas)


_MANY_TENSORS = 16
_WITH_ONE_NUMBER = ("add", "sub", "mul", "div", "addcmul", "addcdiv")
_AS_METHODS = (*_WITH_ONE_NUMBER, *"lerp sqrt rsqrt neg abs sign reciprocal pow exp log copy zero norm".split())


def _for_each(space: Space, call: _Call) -> Outcome:
    name, args = call.name.removeprefix(_FOREACH), call.args
    if name.startswith("addc") and len(args) == 4 and type(args[3]) is TensorValue:
        return space.call(_one_by_one_with_factors, (name, *args), call.kwargs)
    lists = [items for items in (_items(space, arg) for arg in args) if items is not None]
    metas = [[space.graph.meta(each) for each in row if type(each) is TensorValue] for row in zip(*lists, strict=False)]
    # If any operand of a `foreach` operation requires grad, then all of its results do.
    if torch.is_grad_enabled() and len({any(meta.requires_grad for meta in row) for row in metas}) > 1:
        return DECLINED
    dtypes, devices = ({getattr(meta, name) for row in metas for meta in row} for name in ("dtype", "device"))
    number = call.factor if call.kwargs else args[-1]
    has_one_number = len(lists) == len(args) - (not call.kwargs) and len(call.kwargs) <= 1
    are_alike = len(dtypes) == len(devices) == 1 and dtypes <= {*_WIDE}
    is_uniform = are_alike and all(len(row) == len(lists) for row in metas)
    if has_one_number and is_uniform and _is_changing(number, space) and name.strip("_") in _WITH_ONE_NUMBER:
        factor = _on_device(space, number, metas[0][0].dtype, metas[0][0].device)
        return space.call(_all_at_once, (name, factor, *args[: len(lists)]))
    return space.call(_one_by_one, (name, *args), call.kwargs)


def _all_at_once(name: str, number: torch.Tensor, tensors: Sequence[torch.Tensor], *others: Any) -> object:
    base, suffix = name.strip("_"), "_" * name.endswith("_")
    if not others:
        base, number = ("add", -number) if base == "sub" else (base, number)
        return getattr(torch, f"{_FOREACH}{base}{suffix}")(tensors, number)
    terms = getattr(torch, f"{_FOREACH}mul")(others[0], number)
    if base.startswith("addc"):
        return getattr(torch, _FOREACH + name)(tensors, terms, others[1])
    return getattr(torch, _FOREACH + name)(tensors, terms)


def _one_by_one(name: str, tensors: Sequence[torch.Tensor], /, *args: Any, **kwargs: Any) -> object:
    results = []
    if any(len(arg) != len(tensors) for arg in args if isinstance(arg, (list, tuple))):
        untraceable("the lists of a `foreach` operation differ in length")
    for position, tensor in enumerate(tensors):
        operands = [arg[position] if isinstance(arg, (list, tuple)) else arg for arg in args]
        if name.startswith("addc") and len(operands) == 3:
            kwargs = {"value": operands.pop()}
        method = torch.linalg.vector_norm if name == "norm" else getattr(torch.Tensor, name)
        results.append(method(tensor, *operands, **kwargs))
    return tensors if name.endswith("_") else tuple(results)


def _one_by_one_with_factors(name: str, tensors: Any, firsts: Any, seconds: Any, factors: torch.Tensor) -> object:
    """Backends cannot read the factors out of a tensor, as the kernel does."""
    if factors.shape != (len(tensors),) or not factors.is_cpu:
        untraceable("the factors of a `foreach` operation do not fit its tensors")
    return _one_by_one(name, tensors, firsts, seconds, factors.detach().unbind())
