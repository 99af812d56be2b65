"""The log in which a running graph keeps the parts of large inputs that it is about to write to."""

import contextvars
import functools
import operator
from collections.abc import Callable
from typing import Any

import torch

from tracer.graph.checks import refuse_tracing


class Log:
    def __init__(self) -> None:
        self.steps: list[Callable[[], object]] = []
        self.is_final = False  # whether the graph has begun something that cannot be undone


current: contextvars.ContextVar[Log | None] = contextvars.ContextVar("undo log", default=None)


def _add(function: Callable[..., object], *args: object) -> None:
    refuse_tracing()
    if (log := current.get()) is not None:
        log.steps.append(functools.partial(function, *args))


def point_of_no_return() -> None:
    refuse_tracing()
    if (log := current.get()) is not None:
        log.is_final = True


def keep_view(view: torch.Tensor) -> None:
    data = view.data
    _add(data.copy_, data.clone())


def keep_slices(tensor: torch.Tensor, dim: int, index: torch.Tensor) -> None:
    data = tensor.data
    _add(_put_slices, data, dim, index.clone(), data.index_select(dim, index))


def _put_slices(data: torch.Tensor, dim: int, index: torch.Tensor, slices: torch.Tensor) -> None:
    data.index_copy_(dim, index.long(), slices)


def keep_elements(tensor: torch.Tensor, dim: int, index: torch.Tensor) -> None:
    data = tensor.data
    _add(data.scatter_, dim, index.clone(), data.gather(dim, index))


def keep_items(tensor: torch.Tensor, index: Any) -> None:
    data = tensor.data
    parts = index if isinstance(index, (tuple, list)) else (index,)
    copies = [each.clone() if isinstance(each, torch.Tensor) else each for each in parts]
    index = type(index)(copies) if parts is index else copies[0]
    _add(operator.setitem, data, index, data[index].clone())


def keep_indexed(tensor: torch.Tensor, indices: Any) -> None:
    keep_items(tensor, tuple(indices))


KEEPERS: dict[str, tuple[Callable[..., None], tuple[str, ...]]] = {
    **{f"index_{name}_": (keep_slices, ("dim", "index")) for name in ("add", "copy", "fill", "reduce")},
    **{name: (keep_elements, ("dim", "index")) for name in ("scatter_", "scatter_add_", "scatter_reduce_")},
    "index_put_": (keep_indexed, ("indices",)),
    "setitem": (keep_items, ("index",)),
}
"""For each operation that writes to a part of its target, what keeps that part, and the arguments that tell which."""
