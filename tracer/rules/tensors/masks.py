"""Indexing by a mask, as ATen does it. For a backend that fuses, only finding the positions then cuts the graph."""

from collections.abc import Sequence
from typing import Any

import torch

from tracer.graph.metas import size_key
from tracer.heap.values import TensorValue, Value
from tracer.rules.tensors.recording import record
from tracer.space.rulebook import DECLINED, Outcome
from tracer.space.space import RuleState, Space


class _Positions(RuleState):
    def start(self) -> None:
        self.found: dict[tuple[TensorValue, int], Value] = {}  # by mask, and the last write to any tensor


def by_positions(space: Space, target: Any, name: str, args: Sequence[Value]) -> Outcome:
    """The result of `tensor[mask]` or of `torch.where(mask)`. Otherwise DECLINED."""
    graph, tensors = space.graph, [each for each in map(space.force, args) if type(each) is TensorValue]
    if len(tensors) != len(args) or len(args) != (2 if name == "getitem" else 1) or graph.modes.levels:
        return DECLINED
    first, mask = graph.meta(tensors[0]), graph.meta(tensors[-1])
    is_plain = not (first.is_opaque or first.wrapper or mask.is_opaque or mask.wrapper or first.device != mask.device)
    if not is_plain or mask.dtype is not torch.bool or not mask.shape or graph.region is not graph.main:
        return DECLINED
    if name == "where":
        return _positions(space, tensors[0])
    if mask.has_data_sizes or [*map(size_key, mask.shape)] != [*map(size_key, first.shape[: len(mask.shape)])]:
        return DECLINED
    found, key = space.state(_Positions).found, (tensors[1], graph.writes.last_step)
    if key not in found:
        found[key] = _positions(space, tensors[1])
    return record(space, target, name, (tensors[0], found[key]), {})


def _positions(space: Space, mask: TensorValue) -> Value:
    return record(space, None, "unbind", (record(space, None, "nonzero", (mask,), {}), 1), {})
