"""Tries an operation on small real tensors of zeros, which is 10 to 50 times quicker than fakes.

A trial is only believed when nothing in it could depend on the zeros. Otherwise fakes decide.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tracer.graph.fakes import Meta, with_history
from tracer.graph.observations import Observations
from tracer.graph.symbols import hint

_MAX_ELEMENTS = 1 << 18

# Some composite ops read integer tensors without dispatching, such as `tensor_split`. These do not.
_TAKE_INTEGERS = frozenset(
    "add sub mul truediv eq ne lt le gt ge and or invert neg iadd isub imul copy fill zero setitem getitem "
    "embedding view reshape expand unsqueeze squeeze to type_as float long bool cat stack where masked_fill "
    "contiguous clone sum cumsum scaled_dot_product_attention getattr multilabel_margin_loss".split()
)


class Inconclusive(Exception):
    pass


class TrialMode(TorchDispatchMode):
    def __init__(self, seen: Observations) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._seen = seen

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        traits = self._seen.note(func, args, kwargs)
        device = kwargs.get("device")
        if traits.is_random or not traits.is_predictable or (device and device.type != "cpu"):
            raise Inconclusive
        return func(*args, **kwargs)


def suits_trial(name: str, metas: list[Meta], constants: list[object]) -> bool:
    """Whether the operation is cheap to run, and could only read values by dispatching."""
    elements = 0
    for meta in metas:
        if meta.is_unique or meta.device.type != "cpu":
            return False
        if not meta.dtype.is_floating_point and name.strip("_") not in _TAKE_INTEGERS:
            return False
        elements += max(math.prod(meta.shape), sum(map(int.__mul__, meta.shape, meta.stride)) // 2)
    sizes = math.prod([abs(each) for each in constants if type(each) is int and each])
    return elements <= _MAX_ELEMENTS and sizes <= _MAX_ELEMENTS * 64


def zeros_like(meta: Meta, is_leaf: bool = True) -> torch.Tensor:
    with torch._C._InferenceMode(False):
        zeros = torch.empty_strided(
            [*map(hint, meta.shape)], [*map(hint, meta.stride)], dtype=meta.dtype, device=meta.device
        )
        zeros.untyped_storage().fill_(0)  # type: ignore[attr-defined]
        return with_history(zeros, is_leaf) if meta.requires_grad else zeros
