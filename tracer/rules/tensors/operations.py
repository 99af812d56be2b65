"""Torch functions, tensor methods and operators, which become nodes of the graph."""

from __future__ import annotations

import operator
import types
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._device import _device_constructors

from tracer.errors import Recapture, Unsupported
from tracer.graph.prediction import OperationFails, is_in_place
from tracer.heap import kinds
from tracer.heap.values import MISSING, Obj, Sym, TensorValue, Value
from tracer.rules.python import numbers
from tracer.rules.tensors import scalars
from tracer.space import rulebook
from tracer.space.rulebook import DECLINED, family, function_rule, rule
from tracer.space.space import Space

TensorBase = torch._C.TensorBase
_NAMESPACES = (torch._C._VariableFunctions, torch._C._nn, torch._C._fft, torch._C._linalg, torch._C._special)  # type: ignore[attr-defined]
_READS_VALUES = frozenset("item tolist numpy __bool__ __int__ __float__ __index__ __complex__".split())
_CHANGES_STORAGE = frozenset(
    "set_ resize_ resize_as_ as_subclass detach_ share_memory_ record_stream pin_memory".split()
)
_OPERANDS = numbers.NUMBERS | {TensorValue, complex}
_BINARY_METHODS = frozenset(
    f"__{prefix}{name}__"
    for prefix in ("", "r", "i")
    for name in "add sub mul div truediv floordiv mod matmul and or xor lshift rshift eq ne lt le gt ge".split()
)


def record(space: Space, target: Any, name: str, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
    """Add one operation to the graph. If `target` is None, it is the method `name`."""
    if kwargs or Sym in map(type, map(space.force, args)) or name.startswith("_foreach"):
        rewritten = scalars.rewrite(space, target, name, args, kwargs)
        if rewritten is not DECLINED:
            return rewritten
        if "requires_grad" in kwargs and space.concrete(kwargs["requires_grad"]):
            made: TensorValue = record(space, target, name, args, kwargs | {"requires_grad": False})
            return record(space, None, "requires_grad_", (made,), {})
    if (
        space.graph.modes.device is not None
        and target in _device_constructors()
        and space.force(kwargs.get("device")) is None
    ):
        kwargs = kwargs | {"device": space.graph.modes.device}
    if name == "requires_grad_":
        _prepare_new_leaf(space, space.force(args[0]))
    if name.startswith("_fused_") and name.endswith("_"):
        space.graph.is_unfused = True  # an optimizer's own kernel, which backends fail to trace
    if name == "retain_grad":
        space.graph.stay_unfused_for(space.force(args[0]))
    try:
        result = space.graph.call(target, name, args, kwargs)
    except OperationFails as failure:
        if _is_inside_try(space) and _writes_through_a_view_with_grad(space, name, args):
            raise Unsupported(f"`{name}` fails on a view, and autograd may object first") from None
        raise space.adopt_error(failure.error) from None
    if space.graph.inputs.is_beyond_undoing and (not space.fullgraph or _is_inside_try(space)):
        reason = f"`{name}` can fail after the shape or the history of an input has been changed in place"
        raise Recapture(space.step, Unsupported(reason))
    return result


def _writes_through_a_view_with_grad(space: Space, name: str, args: Sequence[Value]) -> bool:
    """Stand-ins are never views, so they do not give the errors that autograd has for those."""
    tensors = [each for each in map(space.force, args) if type(each) is TensorValue]
    if not (is_in_place(name) and any(tensor.meta.requires_grad for tensor in tensors)):
        return False
    return "setitem" in name or tensors[0].base is not None or tensors[0].source is not None


def _is_inside_try(space: Space) -> bool:
    return any(not frame.scope.is_ours and frame.program.is_protected(frame.pc - 1) for frame in space.frames)


def _prepare_new_leaf(space: Space, tensor: Value) -> None:
    if type(tensor) is TensorValue and not space.graph.modes.wraps_tensors:
        if tensor.source is not None:
            raise Unsupported("`requires_grad` of a tensor from outside the graph is changed")
        space.graph.require_autograd(tensor, "a new leaf that requires grad")
        if not tensor.meta.requires_grad:
            space.store_member(tensor, "is_leaf", True)


def operation(target: Any, name: str) -> rulebook.Rule:
    return lambda space, /, *args, **kwargs: record(space, target, name, args, kwargs)


def refusal(reason: str, hint: str) -> rulebook.Rule:
    def refuse(space: Space, /, *args: Value, **kwargs: Value) -> Value:
        raise Unsupported(reason, hint)

    return refuse


def _rule_for_method(name: str) -> rulebook.Rule | None:
    if name in _READS_VALUES:
        return refusal(
            f"Python reads the values in a tensor, with `{name}`",
            "Keep the values in tensors: branch with torch.cond or torch.where, loop with torch.while_loop.",
        )
    if name in _CHANGES_STORAGE:
        return refusal(f"`{name}` changes what a tensor is", "Make a new tensor.")
    if name in ("__getitem__", "__setitem__"):
        return operation(getattr(operator, name), name.strip("_"))
    call = operation(None, name)
    if name not in _BINARY_METHODS:
        return call

    def binary(space: Space, tensor: Value, other: Value) -> Value:
        cls = space.type_of(other)
        is_operand = issubclass(cls, (int, float, complex, torch.Tensor))
        if is_operand or space.lookup(cls, "__array__") is not MISSING or _overrides_torch(space, cls):
            return call(space, tensor, other)
        return NotImplemented

    return binary


@family
def _torch_operations(real: Any) -> rulebook.Rule | None:
    kind = type(real)
    if kind in kinds.METHOD_DESCRIPTORS:
        return _rule_for_method(real.__name__) if real.__objclass__ is TensorBase else None
    if kind is types.BuiltinFunctionType:
        name = real.__name__
        if any(getattr(namespace, name, None) is real for namespace in _NAMESPACES):
            return operation(real, name)
    if issubclass(kind, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
        return operation(real, real.__name__.partition(".")[0])
    return None


@rulebook.method(type(torch.FloatTensor), "__instancecheck__")
def _is_of_legacy_type(space: Space, cls: type, value: Value) -> Value:
    is_tensor = issubclass(space.type_of(value), torch.Tensor)
    return is_tensor and record(space, None, "type", (value,), {}) == f"{cls.__module__}.{cls.__name__}"


@function_rule("torch._library.custom_ops", "CustomOpDef.__call__")
def _call_custom_op(space: Space, function: Value, definition: Value, /, *args: Value, **kwargs: Value) -> Value:
    return space.call(space.call(getattr, (definition, "_opoverload")), args, kwargs)


def _apply_operator(space: Space, function: Any, left: Value, right: Value) -> Value:
    """An operator on a tensor and a tensor or a number, as one node."""
    is_forward = type(left) is TensorValue
    if type(left) not in _OPERANDS or type(right) not in _OPERANDS or not (is_forward or function in _COMMUTING):
        return DECLINED
    if not is_forward:
        left, right = right, left
    key = (_apply_operator, function, left.cls)
    if key not in space.notes:
        method = space.lookup(left.cls, f"__{function.__name__.strip('_')}__")
        is_in_c = not isinstance(method, Obj) and method is not MISSING
        space.notes[key] = is_in_c or (
            method is not MISSING and method.source.real.__globals__["__name__"] == "torch._tensor"
        )
    return record(space, function, function.__name__, (left, right), {}) if space.notes[key] else DECLINED


_COMMUTING = frozenset({operator.add, operator.mul})
rulebook.OPERATORS[TensorValue] = _apply_operator


def _overrides_torch(space: Space, cls: type) -> bool:
    if cls in kinds.ATOMS or kinds.is_plain_tensor(cls):
        return False
    return space.lookup(cls, "__torch_function__") is not MISSING


@rule(torch._C._has_torch_function_unary, torch._C._has_torch_function_variadic)
def _has_torch_function(space: Space, *values: Value) -> bool:
    space.graph.modes.expect_same_state()
    for value in values:
        if _overrides_torch(space, cls := space.type_of(value)):
            cause = Unsupported(f"{cls.__qualname__} overrides torch's functions")
            step = space.frames[-1].born
            raise cause if step is None else Recapture(step, cause)
    return False


@rule(torch._C._has_torch_function)
def _any_has_torch_function(space: Space, values: Value) -> Value:
    if not issubclass(space.type_of(values), (tuple, list)):
        return space.then(space.call(tuple, (values,)), torch._C._has_torch_function)
    return _has_torch_function(space, *space.contents(space.force(values)))


function_rule("torch._tensor", "Tensor.__repr__", "Tensor.__format__", "Tensor.__array__", "Tensor.__contains__")(
    refusal("Python reads the values in a tensor", "Return the tensor, and read it outside.")
)
function_rule("torch._tensor", "Tensor.backward")(
    refusal("`backward` is called", "Return the loss and call `backward` outside, or use torch.func.grad.")
)
rule(*filter(None, [getattr(torch._C, "_is_fake_tensor", None)]))(
    lambda space, tensor: False if type(space.force(tensor)) is TensorValue else DECLINED
)


@function_rule("torch._ops", "_Ops.__getattr__", "_OpNamespace.__getattr__", "OpOverloadPacket.__getattr__")
def _load_operator(space: Space, function: Value, owner: Value, name: Value) -> Value:
    """Torch looks an operator up once, and then keeps it as an attribute."""
    space.native(getattr, space.force(owner), space.force(name))
    if space.force(name) in vars(space.force(owner)):
        raise Recapture
    return DECLINED
