"""Torch functions, tensor methods and operators, which become nodes of the graph."""

import functools
import operator
import types
from collections.abc import Callable
from typing import Any

import torch

from tracer import internals
from tracer.errors import Retry, Unsupported
from tracer.facts.lessons import Overrides
from tracer.graph.traits import Trait, traits_of
from tracer.heap import kinds
from tracer.heap.values import MISSING, Obj, TensorValue, Value
from tracer.internals import TensorBase
from tracer.rules.defining import family, function_rule, method, refusal, rule
from tracer.rules.python import numbers
from tracer.rules.tensors import masks, scalars
from tracer.rules.tensors.recording import record
from tracer.space import rulebook
from tracer.space.rulebook import DECLINED, Outcome, Rule
from tracer.space.space import RuleState, Space

_OPERANDS = numbers.NUMBERS | {TensorValue, complex}
_COMMUTING = frozenset({operator.add, operator.mul})
_BINARY_METHODS = frozenset(
    f"__{prefix}{name}__"
    for prefix in ("", "r", "i")
    for name in "add sub mul div truediv floordiv mod matmul and or xor lshift rshift eq ne lt le gt ge".split()
)


def apply(target: Any, name: str, space: Space, /, *args: Value, **kwargs: Value) -> Outcome:
    """The rule for one operation. If `target` is None, it is the method `name`."""
    if kwargs or scalars.may_need_rewriting(space, name, args):
        rewritten = scalars.rewrite(space, target, name, args, kwargs)
        if rewritten is not DECLINED:
            return rewritten
        if "requires_grad" in kwargs and space.concrete(kwargs["requires_grad"]) and name != "requires_grad_":
            made = apply(target, name, space, *args, **kwargs | {"requires_grad": False})
            return space.then(made, TensorBase.requires_grad_)
    space.graph.modes.expect_same_state()
    may_have_mask = name in ("getitem", "where") and space.graph.fuses and not kwargs
    if may_have_mask and (found := masks.by_positions(space, target, name, args)) is not DECLINED:
        return found
    device = space.graph.modes.device
    if device is not None and target in internals.device_constructors() and space.force(kwargs.get("device")) is None:
        kwargs = kwargs | {"device": device}
    return record(space, target, name, args, kwargs)


def operation(target: Any, name: str) -> Rule:
    return functools.partial(apply, target, name)


@rule(TensorBase.requires_grad_)
def set_requires_grad(space: Space, tensor: Value, requires_grad: Value = True) -> Value:
    tensor = space.force(tensor)
    if type(tensor) is TensorValue and not space.graph.modes.wraps_tensors:
        is_asked, is_set = space.concrete(requires_grad), space.graph.meta(tensor).requires_grad
        if is_asked is is_set and (is_set or tensor.source is None or tensor.written_at < 0):
            return tensor
        if tensor.source is not None:
            raise Unsupported("`requires_grad` of a tensor from outside the graph is changed")
        tensor.is_new_leaf = is_asked is True
        space.graph.new_leaves += [tensor] * tensor.is_new_leaf
    return record(space, None, "requires_grad_", (tensor, requires_grad), {})


def _rule_for_method(name: str) -> Rule:
    if Trait.CHANGES_STORAGE in traits_of(name):
        return refusal(f"`{name}` changes or exposes the memory of a tensor", "Do that outside the compiled function.")
    if name in ("__getitem__", "__setitem__"):
        return operation(getattr(operator, name), name.strip("_"))
    return functools.partial(_apply_binary, name) if name in _BINARY_METHODS else operation(None, name)


def _apply_binary(name: str, space: Space, tensor: Value, other: Value) -> Outcome:
    cls = float if type(space.force(other)) in numbers.NUMBERS else space.type_of(other)
    is_operand = issubclass(cls, (int, float, complex, torch.Tensor))
    if is_operand or space.classes.lookup(cls, "__array__") is not MISSING or hasattr(cls, "__torch_function__"):
        return apply(None, name, space, tensor, other)
    return NotImplemented  # type: ignore[no-any-return]


@family
def _torch_operations(real: Any) -> Rule | None:
    kind = type(real)
    if kind in kinds.METHOD_DESCRIPTORS:
        return _rule_for_method(real.__name__) if real.__objclass__ is TensorBase else None
    if kind is types.BuiltinFunctionType and internals.is_operation(real):
        return operation(real, real.__name__)
    if issubclass(kind, (internals.OpOverload, internals.OpOverloadPacket)):
        return operation(real, real.__name__.partition(".")[0])
    return None


@method(type(torch.FloatTensor), "__instancecheck__")
def _is_of_legacy_type(space: Space, cls: type, value: Value) -> Value:
    is_tensor = issubclass(space.type_of(value), torch.Tensor)
    return is_tensor and record(space, None, "type", (value,), {}) == f"{cls.__module__}.{cls.__name__}"


@function_rule("torch._library.custom_ops", "CustomOpDef.__call__")
def _call_custom_op(space: Space, function: Value, definition: Value, /, *args: Value, **kwargs: Value) -> Outcome:
    return space.call(space.result_of(getattr, definition, "_opoverload"), args, kwargs)


class _Operators(RuleState):
    def start(self) -> None:
        self.are_torchs: dict[tuple[object, type], bool] = {}


def _apply_operator(space: Space, function: Callable[..., object], left: Value, right: Value) -> Outcome:
    """An operator on a tensor and a tensor or a number, as one node."""
    if type(left) is not TensorValue and function in _COMMUTING:
        left, right = right, left
    if type(left) is not TensorValue or type(right) not in _OPERANDS or space.lessons.overrides is not Overrides.NONE:
        return DECLINED
    known = space.state(_Operators).are_torchs
    is_torchs = known.get((function, left.cls))
    if is_torchs is None:
        found = space.classes.lookup(left.cls, f"__{function.__name__.strip('_')}__")
        is_in_python = isinstance(found, Obj) and found.source and space.gate.recognize(found.source, _is_torchs)
        is_torchs = known[function, left.cls] = bool(is_in_python) or not (isinstance(found, Obj) or found is MISSING)
    return apply(function, function.__name__, space, left, right) if is_torchs else DECLINED


def _is_torchs(function: object) -> bool:
    return getattr(function, "__globals__", {}).get("__name__") == "torch._tensor"


rulebook.OPERATORS[TensorValue] = _apply_operator


function_rule("torch._tensor", "Tensor.__repr__", "Tensor.__format__", "Tensor.__array__")(
    refusal("Python reads the values in a tensor", "Return the tensor, and read it outside.")
)
rule(torch._C._is_fake_tensor)(lambda space, tensor: False if type(space.force(tensor)) is TensorValue else DECLINED)


@function_rule("torch._ops", "_Ops.__getattr__", "_OpNamespace.__getattr__", "OpOverloadPacket.__getattr__")
def _load_operator(space: Space, function: Value, owner: Value, name: Value) -> Value:
    """Torch looks an operator up once, and then keeps it as an attribute."""
    owner, name = space.concrete(owner), space.concrete(name)
    space.native(getattr, owner, name)
    if name in vars(owner):
        raise Retry
    return DECLINED
