"""Hooks on tensors. They run at backward time and may change anything, so they stay real Python.

One is registered once the graph has run. Its tensor is then an output, whose uses autograd sees on any backend.
"""

from __future__ import annotations

import functools

import torch

from tracer.errors import BreakEarlier, Unsupported
from tracer.heap.values import Obj, TensorValue, Value
from tracer.internals import TensorBase
from tracer.rules.defining import function_rule, intrinsic, rule
from tracer.space.rulebook import DECLINED, RECIPES
from tracer.space.space import Space


class _Handle:
    """The handle of a hook that is not yet registered."""

    def __getattr__(self, name: str) -> None:
        _use_handle(self)


@intrinsic
def _use_handle(space: Space, handle: Obj) -> None:
    raise BreakEarlier(handle.born, Unsupported("the handle of a new hook is used"))


RECIPES[_Handle] = lambda _, handle: (torch.Tensor.register_hook, *handle.data)


def _watchable(space: Space, tensor: Value) -> TensorValue:
    tensor = space.force(tensor)
    if type(tensor) is not TensorValue or space.graph.meta(tensor).is_opaque:
        raise Unsupported("a gradient is watched inside a transform, or on a tensor that is not an ordinary one")
    return tensor


@function_rule("torch._tensor", "Tensor.register_hook")
def _register_hook(space: Space, function: Value, tensor: Value, hook: Value) -> Value:
    tensor = _watchable(space, tensor)
    if not tensor.meta.requires_grad:
        return DECLINED
    handle = space.new(_Handle, (tensor, hook))
    space.journal.add_effect(id, handle)
    space.before_commit.append(functools.partial(_check_unchanged_since, tensor, space.step))
    return handle


def _check_unchanged_since(tensor: TensorValue, step: int) -> None:
    if (tensor.base or tensor).written_at > step:
        raise BreakEarlier(step, Unsupported("a tensor is changed in place after it gets a hook"))


@rule(TensorBase.retain_grad)
def _retain_grad(space: Space, tensor: Value) -> Value:
    tensor = _watchable(space, tensor)
    if not tensor.meta.requires_grad:
        raise space.error(RuntimeError, "can't retain_grad on Tensor that has requires_grad=False")
    space.journal.add_effect(TensorBase.retain_grad, tensor)
    tensor.members = {**(tensor.members or {}), "retains_grad": not space.graph.is_leaf(tensor)}
    return None
