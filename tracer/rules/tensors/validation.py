"""Checks of a tensor's values, which become assertions in the graph. If one fails, plain Python runs and raises."""

from __future__ import annotations

import torch

from tracer.heap.values import TensorValue, Value
from tracer.rules.tensors.operations import TensorBase, record
from tracer.space.rulebook import DECLINED, function_rule, rule
from tracer.space.space import Space


@rule(TensorBase.__bool__)
def _assume_valid(space: Space, tensor: Value) -> Value:
    """Torch asks `_is_all_true`, and constraints ask anything, only to validate."""
    tensor = space.force(tensor)
    if type(tensor) is not TensorValue or tensor.source or tensor.meta.shape:
        return DECLINED
    is_constraint = space.frames[-1].scope.globals.get("__name__") == "torch.distributions.constraints"
    if tensor.node.target is not torch._is_all_true and not (is_constraint and tensor.node.target == "all"):
        return DECLINED
    if tensor.meta.device.type != "cpu" or tensor.meta.is_unique:  # a failed assertion ruins a GPU's context
        return DECLINED
    record(space, torch._assert_async, "_assert_async", (tensor, "a validation failed"), {})
    return True


@function_rule("torch", "_assert")
def _assert(space: Space, function: Value, condition: Value, message: Value) -> Value:
    condition = space.force(condition)
    if type(condition) is not TensorValue or space.graph.meta(condition).device.type != "cpu":
        return DECLINED
    return record(space, torch._assert_async, "_assert_async", (condition, "an assertion failed"), {})
