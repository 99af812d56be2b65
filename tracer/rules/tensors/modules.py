"""Short cuts through `nn.Module`, whose Python is two thirds of all that a model's capture would trace.

Each reads what torch's own code reads. Where that would do anything unusual, it is traced as it is.
"""

from __future__ import annotations

import collections

import torch
from torch.nn.modules import module as torch_module

from tracer.heap.values import MISSING, Obj, Value
from tracer.rules.ambient.probes import probe
from tracer.rules.python.attributes import get_attribute
from tracer.rules.python.conversions import truth
from tracer.space.rulebook import DECLINED, function_rule
from tracer.space.space import Space

_TABLES = ("_parameters", "_buffers", "_modules")
_HOOKS = ("_backward_hooks", "_backward_pre_hooks", "_forward_hooks", "_forward_pre_hooks")
_GLOBAL_HOOKS = tuple(f"_global{name}" for name in _HOOKS)


def _is_plain_dict(value: Value) -> bool:
    return type(value) is Obj and value.cls in (dict, collections.OrderedDict)


@function_rule(torch_module.__name__, "Module.__getattr__")
def _find_registered(space: Space, function: Value, module: Value, name: Value) -> Value:
    attributes = get_attribute(space, module, "__dict__")
    if type(name) is not str or space.hard_keys or not _is_plain_dict(attributes):
        return DECLINED
    for each in _TABLES:
        table = space.force(space.get_key(attributes, each))
        if not _is_plain_dict(table):
            break
        if (found := space.get_key(table, name)) is not MISSING:
            return found
    return DECLINED


@function_rule(torch_module.__name__, "Module._wrapped_call_impl")
def _call_unless_compiled(space: Space, function: Value, module: Value, /, *args: Value, **kwargs: Value) -> Value:
    if space.force(get_attribute(space, module, "_compiled_call_impl")) is not None:
        return DECLINED
    return _call_method(space, module, "_call_impl", args, kwargs)


@function_rule(torch_module.__name__, "Module._call_impl")
def _call_unless_hooked(space: Space, function: Value, module: Value, /, *args: Value, **kwargs: Value) -> Value:
    for name in _HOOKS:
        hooks = get_attribute(space, module, name)
        if space.is_frame(hooks) or truth(space, hooks) is not False:
            return DECLINED
    return _call_method(space, module, "forward", args, kwargs) if _is_nothing_listening(space) else DECLINED


def _is_nothing_listening(space: Space) -> bool:
    """Whether there is no global hook and no `torch.jit.trace`. Only a write can change the answer."""
    if space.written or _GLOBAL_HOOKS not in space.notes:
        scope = space.scope_of(torch_module.register_module_forward_hook)
        is_hooked = any(truth(space, space.load_global(scope, name)) is not False for name in _GLOBAL_HOOKS)
        space.notes[_GLOBAL_HOOKS] = is_hooked or space.force(probe(space, torch._C._is_tracing, (), {}))
    return not space.notes[_GLOBAL_HOOKS]


def _call_method(space: Space, module: Value, name: str, args: tuple[Value, ...], kwargs: dict[str, Value]) -> Value:
    method = get_attribute(space, module, name)
    return DECLINED if space.is_frame(method) else space.call(method, args, kwargs)
