"""Facts that are checked for all the tensors of a graph at once, each by one pass in C."""

from __future__ import annotations

import operator
import re
from typing import Any

import torch

from tracer.guards.gate import TYPE, Gate, Input

_storage_of = torch._C.TensorBase.untyped_storage  # torch keeps one Python object for each
_attributes_of = operator.attrgetter("__dict__")


def memory_layout(*tensors: torch.Tensor) -> list[tuple[int, int]] | None:
    """Which tensors share memory, and at what offsets. None if no two do."""
    if len({*map(_storage_of, tensors)}) == len(tensors):
        return None
    storages = [*map(_storage_of, tensors)]
    first = {storage: position for position, storage in reversed(list(enumerate(storages)))}
    shared = {storage for position, storage in enumerate(storages) if first[storage] != position}
    return [
        (first[storage], int(tensor.storage_offset()) if storage in shared else 0)
        for storage, tensor in zip(storages, tensors, strict=True)
    ]


def expect_memory_layout(gate: Gate, sources: list[Input]) -> None:
    layout = memory_layout(*[source.real for source in sources])
    gate.expect(f"{gate.constant(memory_layout)}({gate.listed(sources)})", "==", gate.constant(layout))


def expect_no_attributes(gate: Gate, sources: list[Input]) -> None:
    """An attribute of a tensor would hide the method of that name."""
    gate.expect(
        f"not any(map({gate.constant(_attributes_of)}, ({gate.listed(sources)})))",
        detail="'a tensor has been given an attribute'",
        wording=lambda: [f"{source.describe()} has no attributes of its own" for source in sources],
    )


def expect_metadata(gate: Gate, varying_dims: dict[Input, dict[int, int]]) -> None:
    """Fix the class, dtype, device, sizes and strides of each tensor, apart from its varying dimensions."""
    for source in varying_dims:
        if len(source.facts) == 1 and not source.children and source.facts[0].subject == TYPE:
            source.facts = ()  # nothing is loaded through it, so its class can be checked with the rest
    check, listed = _MetadataCheck(varying_dims), gate.listed(list(varying_dims))
    detail = f"{gate.constant(check)}.explain({listed})"
    gate.expect(f"{gate.constant(check.guards.check)}({listed})", detail=detail, wording=check.describe)


class _MetadataCheck:
    """Torch's guard on tensors, and what it takes to put that into words once they are gone."""

    def __init__(self, varying_dims: dict[Input, dict[int, int]]) -> None:
        self._sources = list(varying_dims)
        tensors = [source.real for source in self._sources]
        self._kinds = [(type(each), each.dtype, each.device, each.requires_grad) for each in tensors]
        self._sizes: list[Any] = [list(each.shape) for each in tensors]
        self._strides: list[Any] = [list(each.stride()) for each in tensors]
        for sizes, strides, dims in zip(self._sizes, self._strides, varying_dims.values(), strict=True):
            for dim in dims:
                sizes[dim], strides[:] = None, [None] * len(strides)
        self.guards: Any = torch._C._dynamo.guards.TensorGuards(
            *tensors, dynamic_dims_sizes=self._sizes, dynamic_dims_strides=self._strides
        )

    def explain(self, *tensors: Any) -> str:
        reason = self.guards.check_verbose(*tensors, tensor_check_names=[f"#{i}" for i in range(len(tensors))])
        return re.sub(r"'?#(\d+)'?", lambda match: self._sources[int(match[1])].describe(), str(reason))

    def describe(self) -> list[str]:
        rows = zip(self._sources, self._kinds, self._sizes, self._strides, strict=True)
        return [
            f"{source.describe()} is a {cls.__name__} of {dtype} on {device}, "
            + f"with shape {sizes}, strides {strides} and requires_grad={requires_grad}".replace("None", "any")
            for source, (cls, dtype, device, requires_grad), sizes, strides in rows
        ]
