"""Python numbers that are read from tensors. The graph reads them, at their place in the program."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from tracer.errors import Unsupported
from tracer.heap.values import Opaque, Reading, TensorValue, Value
from tracer.internals import TensorBase
from tracer.rules.defining import rule
from tracer.rules.python.numbers import compute_in_graph
from tracer.space.space import Space

_MOST_ITEMS_TO_FOLLOW = 4096


def _class_of_items(dtype: torch.dtype) -> type:
    return bool if dtype is torch.bool else float if dtype.is_floating_point else Opaque if dtype.is_complex else int


def readable(space: Space, tensor: Value) -> TensorValue:
    tensor = space.force(tensor)
    if type(tensor) is not TensorValue or space.graph.meta(tensor).is_opaque or tensor.meta.device.type == "meta":
        raise Unsupported("Python reads the values in a tensor that a transform wraps, or that is not an ordinary one")
    return tensor


def _read(function: Callable[..., object], cls: type | None, space: Space, tensor: Value) -> Value:
    tensor = readable(space, tensor)
    meta = tensor.meta
    is_one_item = all(size == 1 for size in meta.shape if type(size) is int) and not meta.has_data_sizes
    can_fail = cls is int or meta.is_symbolic or not is_one_item
    return compute_in_graph(space, function, (tensor,), cls or _class_of_items(meta.dtype), can_fail)


def item(tensor: torch.Tensor) -> object:
    return tensor.item()


def tolist(tensor: torch.Tensor) -> object:
    return tensor.tolist()


for _method, _function, _cls in (
    (TensorBase.item, item, None),
    (TensorBase.__bool__, bool, bool),
    (TensorBase.is_nonzero, bool, bool),
    (torch.is_nonzero, bool, bool),
    (TensorBase.__int__, int, int),
    (TensorBase.__index__, operator.index, int),
    (TensorBase.__float__, float, float),
    (TensorBase.__complex__, complex, Opaque),
):
    rule(_method)(functools.partial(_read, _function, _cls))


@rule(TensorBase.tolist)
def _tolist(space: Space, tensor: Value) -> Value:
    tensor = readable(space, tensor)
    meta, whole = tensor.meta, compute_in_graph(space, tolist, (tensor,), Opaque, can_fail=False)
    if meta.has_data_sizes or math.prod(shape := [*map(int, meta.shape)]) > _MOST_ITEMS_TO_FOLLOW:
        return whole

    def part(node: fx.Node, shape: list[int]) -> Value:
        if not shape:
            return Reading(_class_of_items(meta.dtype), space.step, node)
        pick = space.graph.region.call
        return space.new(list, [part(pick(operator.getitem, node, index), shape[1:]) for index in range(shape[0])])

    return part(whole.node, shape)


def _compare_whole(function: Any, space: Space, /, *args: Value, **kwargs: Value) -> Value:
    if kwargs:
        names = ("input", "other", "rtol", "atol", "equal_nan")[len(args) :]
        defaults: dict[str, Value] = {"rtol": 1e-5, "atol": 1e-8, "equal_nan": False}
        if function is torch.equal or not kwargs.keys() <= set(names):
            raise Unsupported(f"`{function.__name__}` is called with unexpected keywords")
        args += tuple([(defaults | kwargs).get(name) for name in names])
    return compute_in_graph(space, function, [*(readable(space, each) for each in args[:2]), *args[2:]], bool, True)


for _comparison in (torch.equal, torch.allclose):
    rule(_comparison, getattr(TensorBase, _comparison.__name__))(functools.partial(_compare_whole, _comparison))
