"""Hooks on tensors. They run at backward time and may change anything, so they stay real Python."""

from __future__ import annotations

import functools
from typing import Any

import torch

from tracer.errors import Recapture, Unsupported
from tracer.heap.values import Obj, TensorValue, Value
from tracer.space.rulebook import DECLINED, RECIPES, function_rule, intrinsic
from tracer.space.space import Space


class _Handle:
    """The handle of a hook, which is only registered once the graph has run."""

    def __getattr__(self, name: str) -> Any:
        _use_handle(self)


@intrinsic
def _use_handle(space: Space, handle: Obj) -> None:
    raise Recapture(handle.born, Unsupported("the handle of a new hook is used"))


RECIPES[_Handle] = lambda _, handle: (torch.Tensor.register_hook, *handle.data)


@function_rule("torch._tensor", "Tensor.register_hook")
def _register_hook(space: Space, function: Value, tensor: Value, hook: Value) -> Value:
    tensor = space.force(tensor)
    if type(tensor) is not TensorValue or space.graph.meta(tensor).is_unique:
        raise Unsupported("a hook is registered on a tensor subclass or inside a transform")
    if not tensor.meta.requires_grad:
        return DECLINED
    space.check_barrier(None)
    if tensor.source is None:
        space.graph.require_autograd(tensor, "a hook on a tensor that the graph computes")
    handle = space.new(_Handle, (tensor, hook))
    space.add_effect(id, handle)
    space.before_commit.append(functools.partial(_check_unchanged_since, tensor, space.step))
    return handle


def _check_unchanged_since(tensor: TensorValue, step: int) -> None:
    if (tensor.base or tensor).written_at > step:
        raise Recapture(step, Unsupported("a tensor is changed in place after it gets a hook"))
