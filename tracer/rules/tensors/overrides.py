"""`__torch_function__`, of classes and of modes. It is traced, with a stack of modes that only the capture has.

That of a wrapper subclass is the exception. It belongs to that class's kernels, so the graph has the call as it is.
"""

import functools
import operator
import types
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from tracer import internals
from tracer.errors import BreakEarlier, Unsupported
from tracer.facts.lessons import Overrides
from tracer.heap import kinds
from tracer.heap.kinds import is_wrapper
from tracer.heap.values import MISSING, Bound, Obj, Reading, TensorValue, Value
from tracer.internals import TensorBase
from tracer.rules.defining import function_rule, indivisible, intrinsic, method, rule, traced_instead, unsupported
from tracer.rules.tensors.recording import record
from tracer.space.rulebook import DECLINED, Outcome, Rule
from tracer.space.space import RuleState, Space

_C: Any = torch._C  # the keys of rules
_NEVER_OVERRIDDEN = ("as_subclass", "_make_subclass", "_make_wrapper_subclass", "_is_view", "__init__")


class _Dispatch(RuleState):
    def start(self) -> None:
        gate, is_hidden = self.space.gate, self.space.lessons.overrides is Overrides.HIDDEN
        depth = gate.probe(internals.function_mode_depth) if is_hidden else 0
        self._outer: list[Value] = [gate.derive(_C._get_function_stack_at, index) for index in range(depth)]
        self.modes = [*self._outer]
        self.of_classes, self.of_modes = self.space.lessons.enabled_overrides
        self.disabling: list[tuple[Obj, bool, bool]] = []  # each open block, with the state before it

    def commit(self) -> None:
        for manager, _, _ in self.disabling:
            raise BreakEarlier(manager.born, Unsupported("the graph breaks while `__torch_function__` is disabled"))
        kept = [*map(operator.is_, self._outer, self.modes), False].index(False)
        for _ in self._outer[kept:]:
            self.space.journal.add_mode_change(_C._pop_torch_function_stack)
        for mode in self.modes[kept:]:
            self.space.journal.add_mode_change(_C._push_on_torch_function_stack, mode)


def _class_of(space: Space, value: Value) -> type:
    return value.cls if type(value) is Reading else space.type_of(value)


def _overrides(space: Space, cls: type, counts_tensor: bool = False) -> bool:
    if cls in kinds.ATOMS or cls is torch.Tensor:
        return cls is torch.Tensor and counts_tensor
    found = space.classes.lookup(cls, "__torch_function__")
    return found is not MISSING and found is not internals.disabled_torch_function


def _overriding(space: Space, values: Iterable[Value], counts_tensor: bool = False) -> list[Value]:
    """One value of each class that has a say, subclasses before their bases."""
    found: list[Value] = []
    for value in values if space.state(_Dispatch).of_classes else ():
        cls, known = _class_of(space, value), [*map(space.type_of, found)]
        if cls not in known and _overrides(space, cls, counts_tensor):
            found.insert(next((at for at, other in enumerate(known) if issubclass(cls, other)), len(found)), value)
    return found


def _has_modes(space: Space) -> bool:
    return space.state(_Dispatch).of_modes and bool(space.state(_Dispatch).modes)


def _are_traced(space: Space, overriding: list[Value]) -> bool:
    return _has_modes(space) or any(not is_wrapper(space.type_of(each)) for each in overriding)


def overridden(function: Value, space: Space, /, *args: Value, **kwargs: Value) -> Outcome:
    """The call of one of torch's C functions, if something takes it over."""
    caller = space.frames[-1].scope.globals
    if caller.get("__package__") == __package__ and caller is not globals():
        return DECLINED  # our own Python stands for C, which would not ask again
    given = [item for each in (*args, *kwargs.values()) for item in _items(space, each)]
    overriding = _overriding(space, given)
    if not _are_traced(space, overriding):
        return DECLINED
    return space.call(_hand_over, (function, tuple(overriding), args, *([space.new(dict, kwargs)] if kwargs else ())))


def _items(space: Space, value: Value) -> Sequence[Value]:
    is_sequence = issubclass(_class_of(space, value), (list, tuple))
    return space.contents(space.force(value)) if is_sequence else (value,)


def handler_for(real: Any) -> Rule | None:
    """What must be tried first for a callable, in a capture that has met an override."""
    kind = type(real)
    if kind in kinds.METHOD_DESCRIPTORS and real.__objclass__ is TensorBase:
        name: str = real.__name__
        return None if name in _NEVER_OVERRIDDEN else functools.partial(overridden, _shown_as(name))
    is_function = kind is types.BuiltinFunctionType and internals.is_operation(real)
    is_operator = issubclass(kind, (internals.OpOverload, internals.OpOverloadPacket))
    return functools.partial(overridden, real) if is_function or is_operator else None


class _Asked(Exception):
    pass


class _Spy(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> None:
        raise _Asked(func)


@functools.cache
def _shown_as(name: str) -> Any:
    """An override is told `add` for `__add__`, and so on for most operators."""
    original = getattr(TensorBase, name)
    if name.startswith("__"):
        spy = torch.empty(0, device="cpu").as_subclass(_Spy)
        with internals.EnableTorchFunction(), internals.without_function_modes():
            try:
                original(spy, *[spy] * (name not in ("__bool__", "__int__", "__float__", "__index__", "__invert__")))
            except _Asked as asked:
                return asked.args[0]
            except TypeError, RuntimeError:
                pass
    return original


def overridden_field(space: Space, descriptor: Any, tensor: Value, *value: Value) -> Outcome:
    access = Bound(vars(type(descriptor))["__set__" if value else "__get__"], descriptor)
    return overridden(access, space, tensor, *value) if space.lessons.overrides is not Overrides.NONE else DECLINED


@indivisible
def _hand_over(function: Any, overriding: tuple[Any, ...], *call: Any) -> Any:
    classes = tuple([type(each) for each in overriding])
    if _C._is_torch_function_mode_enabled():
        mode = _C._pop_torch_function_stack()
        try:
            result = mode.__torch_function__(function, classes, *call)
        finally:
            _C._push_on_torch_function_stack(mode)
        if result is not NotImplemented:
            return result
    for each in overriding:
        if (result := each.__torch_function__(function, classes, *call)) is not NotImplemented:
            return result
    return unsupported("every `__torch_function__` returns NotImplemented")


@function_rule("torch.overrides", "handle_torch_function")
def _handle(space: Space, _: Value, function: Value, relevant: Value, /, *args: Value, **kwargs: Value) -> Outcome:
    candidates = _items(space, relevant)
    if not _are_traced(space, _overriding(space, candidates)):
        real = space.real_object(function)
        return record(space, real, real.__name__, args, kwargs)
    overriding = tuple(_overriding(space, candidates, counts_tensor=True))
    return space.call(_hand_over, (function, overriding, args, space.new(dict, kwargs)))


@indivisible
def _as_default(cls: type, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    for each in types:
        if not issubclass(cls, each):
            return NotImplemented
    with _C.DisableTorchFunctionSubclass():
        result = func(*args, **(kwargs or {}))
    return result if _gives_another_tensor(func) else _recast_all(result, cls)


@intrinsic
def _gives_another_tensor(space: Space, function: Value) -> bool:
    return type(function) is Bound and getattr(function.owner, "__name__", None) in ("_base", "grad", "_grad")


def _recast_all(result: Any, cls: Any) -> Any:
    if isinstance(result, torch.Tensor):
        return result if isinstance(result, cls) else result.as_subclass(cls)
    return type(result)([_recast_all(each, cls) for each in result]) if isinstance(result, (tuple, list)) else result


function_rule("torch._tensor", "Tensor.__torch_function__")(traced_instead(_as_default))


@rule(TensorBase.as_subclass)
def _recast(space: Space, tensor: Value, cls: Value) -> Value:
    tensor, cls, graph = space.force(tensor), space.force(cls), space.graph
    is_class = isinstance(cls, type) and issubclass(cls, torch.Tensor)
    if type(tensor) is not TensorValue or graph.meta(tensor).wrapper or tensor.meta.is_opaque or not is_class:
        raise Unsupported("`as_subclass` is used on a wrapper, or inside a transform")
    assert isinstance(cls, type)
    if space.classes.lookup(cls, "__torch_dispatch__") is not space.classes.lookup(torch.Tensor, "__torch_dispatch__"):
        raise Unsupported(f"a {cls.__name__} has its own `__torch_dispatch__`, and is no wrapper")
    if _overrides(space, cls):
        space.lessons.expect_overrides(Overrides.TRACED)
    twin = graph.twin_of(tensor)
    twin.cls, twin.is_recast = cls, True
    return twin


@rule(TensorBase._make_subclass)
def _make_subclass(space: Space, cls: Value, data: Value, require_grad: Value = False) -> Value:
    if space.concrete(require_grad):
        raise Unsupported("a new parameter is made", "Make it outside the compiled function.")
    return _recast(space, record(space, None, "detach", (data,), {}), cls)


rule(TensorBase.__new__)(lambda space, cls, data: _recast(space, data, cls))


@rule(_C._has_torch_function_unary, _C._has_torch_function_variadic)
def _has_torch_function(space: Space, *values: Value) -> bool:
    space.graph.modes.expect_same_state()
    classes = [_class_of(space, space.force(each)) for each in values]
    found = [cls for cls in classes if _overrides(space, cls)]
    if not all(map(is_wrapper, found)):
        space.lessons.expect_overrides(Overrides.TRACED)
    if not found and space.lessons.overrides is Overrides.NONE:
        return False
    return _has_modes(space) or (bool(found) and space.state(_Dispatch).of_classes)


@rule(_C._has_torch_function)
def _any_has_torch_function(space: Space, values: Value) -> Outcome:
    if not issubclass(space.type_of(values), (tuple, list)):
        return space.then(space.call(tuple, (values,)), torch.overrides.has_torch_function)
    return _has_torch_function(space, *space.contents(space.force(values)))


def _dispatch(space: Space) -> _Dispatch:
    space.graph.modes.expect_same_state()
    space.lessons.expect_overrides(Overrides.TRACED)
    return space.state(_Dispatch)


rule(_C._push_on_torch_function_stack)(lambda space, mode: _dispatch(space).modes.append(mode))
rule(_C._is_torch_function_mode_enabled)(lambda space: _has_modes(space) or space.graph.modes.device is not None)
rule(_C._is_torch_function_enabled)(lambda space: space.state(_Dispatch).of_classes)


@rule(_C._pop_torch_function_stack)
def _pop_mode(space: Space) -> Value:
    if not _dispatch(space).modes:
        raise Unsupported("a torch function mode from outside the graph is left")
    return _dispatch(space).modes.pop()


def _disabler(cls: type, keeps_modes: bool) -> None:
    rule(cls)(lambda space: space.new(cls))

    @method(cls, "__enter__")
    def enter(space: Space, manager: Obj) -> Value:
        if manager.source is not None:
            return DECLINED
        dispatch = _dispatch(space)
        dispatch.disabling.append((manager, dispatch.of_classes, dispatch.of_modes))
        dispatch.of_classes, dispatch.of_modes = False, dispatch.of_modes and keeps_modes
        return None

    @method(cls, "__exit__")
    def leave(space: Space, manager: Obj, *error: Value) -> Value:
        if manager.source is not None:
            return DECLINED
        dispatch = _dispatch(space)
        _, dispatch.of_classes, dispatch.of_modes = dispatch.disabling.pop()
        return None


_disabler(_C.DisableTorchFunctionSubclass, keeps_modes=True)
_disabler(_C.DisableTorchFunction, keeps_modes=False)
