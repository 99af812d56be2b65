"""The sorting of tensors by device and dtype that comes before `foreach` operations, as in gradient clipping."""

from typing import Any

import torch

from tracer.heap.values import TensorValue, Value
from tracer.rules.defining import rule
from tracer.space.folding import Folder
from tracer.space.space import Space

_group = torch._C._group_tensors_by_device_and_dtype


class _EmptyTensors(Folder):
    """Passes each tensor as an empty one of its kind."""

    def to_real(self, value: Value) -> Any:
        value = self.heap.force(value)
        if type(value) is not TensorValue:
            return super().to_real(value)
        assert isinstance(self.heap, Space)
        meta = self.heap.graph.meta(value)
        return self.remember(torch.empty(0, dtype=meta.dtype, device=meta.device), value)


@rule(_group)
def _group_on_structure(space: Space, /, *args: Value, **kwargs: Value) -> Value:
    """The order of the groups is that of a C++ hash table, so only the original can tell it."""
    return space.fold(_group, args, kwargs, _EmptyTensors(space))
