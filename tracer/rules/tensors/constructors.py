"""Making a tensor from Python's data, where the classes involved decide its dtype."""

import functools
from typing import Any

import numpy
import torch

from tracer.heap import kinds
from tracer.heap.values import TensorValue, Value
from tracer.rules.defining import rule
from tracer.rules.python import numbers
from tracer.rules.tensors.operations import apply
from tracer.rules.tensors.recording import record
from tracer.space.rulebook import DECLINED, Outcome
from tracer.space.space import Space


def _from_data(function: Any, space: Space, /, *args: Value, **kwargs: Value) -> Outcome:
    data = space.force(args[0] if args else kwargs.pop("obj" if function is torch.asarray else "data", None))
    if len(args) > 1 or type(data) is TensorValue:
        return DECLINED
    items = space.items(data) if issubclass(space.type_of(data), (list, tuple)) else []
    if kwargs.keys() <= {"dtype", "device"}:
        if type(data) in numbers.VARIABLES and space.type_of(data) in (int, bool):
            return space.call(torch.full, ((), data), kwargs)
        if numbers.are_variable_numbers(items) and {*map(space.type_of, items)} in ({int}, {float}):
            return space.call(_stacked, items, kwargs)
    return _from_numpy_scalars(function, space, data, kwargs)


def _stacked(*numbers: float, **options: Any) -> torch.Tensor:
    """Symbolic numbers in a list would be fixed, where one by one they are not."""
    return torch.stack([torch.tensor(number, **options) for number in numbers])


def _from_numpy_scalars(function: Any, space: Space, data: Value, kwargs: dict[str, Value]) -> Outcome:
    """A graph holds Python's numbers, so the dtype that NumPy's would have given must be spelled out."""
    samples: dict[object, Any] = {}  # a zero of each kind in the data

    def plain(value: Value) -> Value:
        value = space.force(value)
        cls = space.type_of(value)
        if issubclass(cls, (list, tuple)):
            return space.new(list, [*map(plain, space.contents(value))])
        if type(value) is TensorValue:
            dtype = space.graph.meta(value).dtype
            samples[dtype] = torch.zeros((), dtype=dtype, device="cpu")
        elif issubclass(cls, (numpy.number, numpy.bool_)):
            samples[cls] = cls(0)
        elif issubclass(cls, (int, float, complex)):
            samples[cls] = kinds.native_base(cls)(0)
        return value.item() if isinstance(value, numpy.generic) else value

    converted = plain(data)
    if not any(isinstance(each, numpy.generic) for each in samples.values()):
        return DECLINED
    if space.force(kwargs.get("dtype")) is None:
        kwargs["dtype"] = space.native(torch.tensor, [*samples.values()], device="cpu").dtype
    return apply(function, function.__name__, space, converted, **kwargs)


for _function in (torch.tensor, torch.as_tensor, torch.asarray):
    rule(_function)(functools.partial(_from_data, _function))


def _legacy_constructor(dtype: torch.dtype | None, space: Space, data: Value) -> Value:
    if space.type_of(data) is not list:
        return DECLINED
    return record(space, torch.tensor, "tensor", (data,), {"dtype": dtype or torch.get_default_dtype()})


for _cls in (torch.Tensor, torch.FloatTensor, torch.DoubleTensor, torch.LongTensor, torch.IntTensor, torch.BoolTensor):
    rule(_cls)(functools.partial(_legacy_constructor, None if _cls is torch.Tensor else _cls.dtype))
