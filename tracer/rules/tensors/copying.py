"""Tensors under `copy` and `pickle`."""

from __future__ import annotations

from tracer.errors import Unsupported
from tracer.heap.values import TensorValue, Value
from tracer.rules.tensors.operations import record, refusal
from tracer.space.rulebook import function_rule
from tracer.space.space import Space

function_rule("torch._tensor", "Tensor.__reduce_ex__")(
    refusal("a tensor is pickled or copied shallowly", "Use `detach`.")
)


@function_rule("torch._tensor", "Tensor.__deepcopy__")
def _deep_copy(space: Space, function: Value, tensor: Value, memo: Value) -> Value:
    """A deep copy keeps attributes, gradients and shared memory, so only the plainest is a clone."""
    tensor = space.force(tensor)
    if type(tensor) is TensorValue and not space.graph.meta(tensor).requires_grad:
        is_alone = tensor.base is None and not tensor.views and not space.length(space.attrs(tensor))
        has_no_grad = tensor.source is None or space.force(space.member(tensor, "grad")) is None
        if (
            is_alone
            and has_no_grad
            and record(space, None, "is_contiguous", (tensor,), {})
            and space.graph.inputs.expect_unshared(tensor)
        ):
            return record(space, None, "clone", (tensor,), {})
    raise Unsupported("a tensor with a gradient, attributes or views is deep-copied", "Use `clone`.")
