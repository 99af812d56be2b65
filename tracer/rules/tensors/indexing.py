"""Indexing by a 0-d tensor, as in `schedule[step]`.

Torch reads the index and gives a view. A graph can only give a copy, which will do for as long as
nothing can tell: neither is written to, and the copy stays inside the graph.
"""

from __future__ import annotations

import functools
import operator

import torch

from tracer.errors import Recapture, Unsupported
from tracer.graph.recorder import Recorder
from tracer.heap.values import TensorValue, Value
from tracer.rules.tensors.operations import TensorBase, record
from tracer.space.rulebook import DECLINED, rule
from tracer.space.space import Space

_CPU = torch.device("cpu")


@rule(TensorBase.__getitem__)
def _select_by_tensor(space: Space, tensor: Value, index: Value) -> Value:
    tensor, index, graph = space.force(tensor), space.force(index), space.graph
    first, *rest = index if type(index) is tuple and index else (index,)
    if type(tensor) is not TensorValue or not _is_position_in(graph, tensor, space.force(first)):
        return DECLINED
    if torch.is_grad_enabled() and graph.backend_traces and not space.fullgraph:
        return DECLINED  # a fused backward pass would save the index, which the caller may advance before then
    zero = record(space, None, "new_zeros", (first, 1), {})
    positions = record(space, operator.add, "add", (first, zero), {})  # not a view, since autograd saves it
    rows = record(space, operator.getitem, "getitem", (tensor, positions), {})
    graph.copies_of_views.add(rows)
    space.before_commit.append(functools.partial(_check_cannot_tell, graph, tensor.base or tensor, rows))
    row = record(space, None, "select", (rows, 0, 0), {})
    return space.call(TensorBase.__getitem__, (row, tuple(rest))) if rest else row


def _is_position_in(graph: Recorder, tensor: TensorValue, index: Value) -> bool:
    """Whether `index` selects a row whose copy is laid out as the row is."""
    if type(index) is not TensorValue or graph.modes.wraps_tensors:
        return False
    meta, of = graph.meta(index), graph.meta(tensor)
    is_position = not meta.shape and meta.dtype in (torch.int64, torch.int32) and meta.device in (of.device, _CPU)
    is_alike = torch.is_grad_enabled() or not of.requires_grad  # a view requires grad even where grad is off
    return is_position and is_alike and bool(of.shape) and graph.call(None, "is_contiguous", (tensor,), {})


def _check_cannot_tell(graph: Recorder, base: TensorValue, copy: TensorValue) -> None:
    if graph.shows_its_offset(copy.node):
        raise Recapture(copy.born, Unsupported("`as_strided` is applied to the view that a 0-d index gives"))
    if max(base.written_at, copy.written_at) >= copy.born or graph.inputs.writes_to_shared_memory():
        raise Recapture(copy.born, Unsupported("a tensor is indexed by a 0-d tensor, and then changed in place"))
