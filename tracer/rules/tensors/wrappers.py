"""Wrapper subclasses: making one, and reading what is in it. Their operations are recorded as any others are."""

from typing import Any

import torch

from tracer.errors import Unsupported
from tracer.heap.kinds import is_wrapper
from tracer.heap.values import MISSING, TensorValue, Value
from tracer.rules.defining import family, function_rule
from tracer.rules.tensors.recording import record
from tracer.space import rulebook
from tracer.space.rulebook import Rule
from tracer.space.space import Space


def as_one_operation(space: Space, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    """The rule for Python that builds or takes apart wrappers, which only a backend's own tracing can follow."""
    real = space.real_object(function)
    return record(space, real, real.__name__, args, kwargs)


@family
def _wrapper_classes(real: Any) -> Rule | None:
    is_class = isinstance(real, type) and issubclass(real, torch.Tensor) and is_wrapper(real)
    return (lambda space, /, *args, **kwargs: as_one_operation(space, real, *args, **kwargs)) if is_class else None


function_rule("torch.nested", "nested_tensor_from_jagged", "as_nested_tensor", "nested_tensor")(as_one_operation)
function_rule("torch.nested._internal.nested_tensor", "NestedTensor.values")(as_one_operation)


def _own_attribute(space: Space, tensor: TensorValue, name: str) -> Value:
    if not is_wrapper(tensor.cls):
        return MISSING
    meta = space.graph.meta(tensor)
    if name in dict(meta.wrapper.tensors if meta.wrapper else ()):
        return record(space, getattr, "getattr", (tensor, name), {})
    if tensor.source is not None or (tensor.attrs and name in tensor.attrs.data):
        return MISSING
    fake = space.graph.predictor.example(meta)
    is_own = name in vars(fake) or any(name in vars(cls).get("__slots__", ()) for cls in type(fake).__mro__)
    found = getattr(fake, name, MISSING) if is_own else MISSING
    if isinstance(found, torch.Tensor) or (meta.has_data_sizes and is_own):
        raise Unsupported(f"`{name}` of a {tensor.cls.__name__} that the graph computes is read")
    return MISSING if found is MISSING else space.pinned(found)


rulebook.WRAPPED_ATTRIBUTE.append(_own_attribute)
