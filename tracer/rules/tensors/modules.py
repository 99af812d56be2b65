"""Short cuts through `nn.Module`, whose Python is two thirds of all that a model's capture would trace.

Each reads what torch's own code reads. Where that would do anything unusual, it is traced as it is.
"""

import collections
from types import FunctionType
from typing import TypeGuard, cast

from torch.nn.modules import module as torch_module

from tracer import internals
from tracer.errors import NotYet
from tracer.heap.values import MISSING, Obj, Value
from tracer.machine.frame import Frame
from tracer.rules.defining import function_rule
from tracer.rules.python.attributes import get_attribute
from tracer.rules.python.conversions import truth
from tracer.space.rulebook import DECLINED, Outcome
from tracer.space.space import RuleState, Space

_TABLES = ("_parameters", "_buffers", "_modules")
_HOOKS = ("_backward_hooks", "_backward_pre_hooks", "_forward_hooks", "_forward_pre_hooks")
_GLOBAL_HOOKS = tuple(f"_global{name}" for name in _HOOKS)


def _is_plain_dict(value: Outcome) -> TypeGuard[Obj]:
    return type(value) is Obj and value.cls in (dict, collections.OrderedDict)


@function_rule(torch_module.__name__, "Module.__getattr__")
def _find_registered(space: Space, function: Value, module: Value, name: Value) -> Value:
    attributes = get_attribute(space, module, "__dict__")
    if type(name) is not str or space.keys.compared_in_python or not _is_plain_dict(attributes):
        return DECLINED
    for each in _TABLES:
        table = space.force(space.get_key(attributes, each))
        if not _is_plain_dict(table):
            break
        if (found := space.get_key(table, name)) is not MISSING:
            return found
    return DECLINED


@function_rule(torch_module.__name__, "Module._wrapped_call_impl")
def _call_unless_compiled(space: Space, function: Value, module: Value, /, *args: Value, **kwargs: Value) -> Outcome:
    if (
        isinstance(compiled := get_attribute(space, module, "_compiled_call_impl"), Frame)
        or space.force(compiled) is not None
    ):
        return DECLINED
    return _call_method(space, module, "_call_impl", args, kwargs)


@function_rule(torch_module.__name__, "Module._call_impl")
def _call_unless_hooked(space: Space, function: Value, module: Value, /, *args: Value, **kwargs: Value) -> Outcome:
    for name in _HOOKS:
        hooks = get_attribute(space, module, name)
        if isinstance(hooks, Frame) or truth(space, hooks) is not False:
            return DECLINED
    return _call_method(space, module, "forward", args, kwargs) if _is_nothing_listening(space) else DECLINED


@function_rule("torch.nn.modules.lazy", "LazyModuleMixin._infer_parameters")
def _initialize(space: Space, /, *args: Value, **kwargs: Value) -> None:
    raise NotYet("a lazy module makes its parameters", "Later calls are captured.")


class _Listeners(RuleState):
    are_there: bool | None = None


def _is_nothing_listening(space: Space) -> bool:
    """Whether there is no global hook and no `torch.jit.trace`. Only a write can change the answer."""
    listeners = space.state(_Listeners)
    if space.journal.written or listeners.are_there is None:
        scope = space.variables.scope_of(cast(FunctionType, torch_module.register_module_forward_hook))
        is_hooked = any(truth(space, space.load_global(scope, name)) is not False for name in _GLOBAL_HOOKS)
        listeners.are_there = is_hooked or space.gate.probe(internals.is_jit_tracing)
    return not listeners.are_there


def _call_method(space: Space, module: Value, name: str, args: tuple[Value, ...], kwargs: dict[str, Value]) -> Outcome:
    method = get_attribute(space, module, name)
    return DECLINED if isinstance(method, Frame) else space.call(method, args, kwargs)
