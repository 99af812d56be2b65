"""Torch's modes and settings, and its functions that only report on the process."""

from __future__ import annotations

import functools
import types
from typing import Any

import torch

from tracer.errors import Recapture, Unsupported
from tracer.graph import modes
from tracer.heap.values import Value
from tracer.rules.ambient.probes import probe, probed
from tracer.space import rulebook
from tracer.space.rulebook import DECLINED, family, function_rule, method, rule
from tracer.space.space import Space

_C: Any = torch._C

# The guard on the modes at the start settles what these say at any later point.
_FOLLOW_THE_MODES = (
    *modes.SWITCHES.values(),
    torch.is_inference_mode_enabled,
    _C._are_functorch_transforms_active,
    _C._is_any_autocast_enabled,
    _C._is_torch_function_mode_enabled,
    _C._len_torch_dispatch_stack,
    _C._functorch.maybe_current_level,
)
_REPORTING_PREFIXES = (
    "_get_",
    "_is_",
    "is_",
    "get_",
    "_has_",
    "_len_",
    "_cuda_getDeviceCount",
    "_accelerator_getAccelerator",
)
_REPORTING_MODULES = ("torch", "torch._C", "torch._C._autograd", "torch._C._nn", "torch._C._cpu")


def _follow(getter: Any, space: Space, *args: Value) -> Value:
    return space.native(space.graph.modes.read, getter, *space.real_object(args))


def _switch(setter: Any, space: Space, *args: Value) -> None:
    space.native(space.graph.modes.set, setter, *space.real_object(args))


for _getter in _FOLLOW_THE_MODES:
    rule(_getter)(functools.partial(_follow, _getter))
for _setter in modes.SWITCHES:
    rule(_setter)(functools.partial(_switch, _setter))


@family
def _reporting_functions(real: Any) -> rulebook.Rule | None:
    if type(real) is not types.BuiltinFunctionType or real.__module__ not in _REPORTING_MODULES:
        return None
    if not real.__name__.startswith(_REPORTING_PREFIXES):
        return None

    def report(space: Space, /, *args: Value, **kwargs: Value) -> Value:
        are_constants = all(space.type_of(arg) in (str, int, bool, torch.device) for arg in args)
        return probe(space, real, args, kwargs) if are_constants and not kwargs else DECLINED

    return report


@function_rule("torch.cuda", "is_available", "device_count", "is_bf16_supported", "get_device_capability")
@function_rule("torch.cuda.graphs", "is_current_stream_capturing")
@function_rule("torch.accelerator", "is_available", "current_accelerator")
@function_rule("torch.distributed", "is_available")
def _report_on_devices(space: Space, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    return probe(space, space.real_object(function), args, kwargs)


@function_rule("torch", "get_default_device")
def _default_device(space: Space, function: Value) -> Value:
    return space.graph.modes.device or _report_on_devices(space, function)


@method(torch.device, "__enter__")
def _enter_device(space: Space, device: torch.device) -> Value:
    space.graph.modes.open(modes.Level(space.step, lambda: None, False, device))
    return device


@method(torch.device, "__exit__")
def _leave_device(space: Space, device: torch.device, *error: Value) -> Value:
    return space.graph.modes.close()


rule(_C._autograd._profiler_enabled)(probed(_C._autograd._profiler_enabled))


@rule(torch.autocast_increment_nesting)
def _enter_autocast(space: Space) -> int:
    return _nest(space, 1)


@rule(torch.autocast_decrement_nesting)
def _leave_autocast(space: Space) -> int:
    return _nest(space, -1)


def autocast_depth() -> int:
    torch.autocast_increment_nesting()
    return torch.autocast_decrement_nesting()


def _nest(space: Space, change: int) -> int:
    if autocast_depth not in space.notes:
        space.gate.expect(f"{space.gate.constant(autocast_depth)}()", "==", str(autocast_depth()))
        space.notes[autocast_depth] = autocast_depth()
        space.before_commit.append(functools.partial(_commit_nesting, space))
    space.notes[autocast_depth] += change
    return space.notes[autocast_depth]  # type: ignore[no-any-return]


def _commit_nesting(space: Space) -> None:
    change = space.notes[autocast_depth] - autocast_depth()
    for _ in range(abs(change)):
        space.add_effect(torch.autocast_increment_nesting if change > 0 else torch.autocast_decrement_nesting)


@rule(torch.clear_autocast_cache)
def _clear_autocast_cache(space: Space) -> None:
    torch.clear_autocast_cache()  # of fakes
    if (torch.clear_autocast_cache, ()) not in space.effects:
        space.effects.append((torch.clear_autocast_cache, ()))


@rule(_C._log_api_usage_once)
def _log_usage(space: Space, name: Value) -> None:
    """Only does anything in builds with a usage logger."""


@function_rule("torch.autograd.profiler", "record_function.__enter__", "record_function.__exit__")
def _label_for_profiler(space: Space, function: Value, label: Value, *error: Value) -> Value:
    if space.force(probe(space, _C._autograd._profiler_enabled, (), {})) and not space.fullgraph:
        raise Unsupported("a range is labelled while the profiler runs")
    if space.type_of(space.call(getattr, (label, "record"))) is not types.NoneType:
        return DECLINED
    opened = space.notes.get(_label_for_profiler)
    if opened is None:
        opened = space.notes[_label_for_profiler] = []
        space.before_commit.append(functools.partial(_check_labels_closed, opened))
    if not error:
        opened.append(space.step)
        return label
    del opened[-1:]
    return None


def _check_labels_closed(opened: list[int]) -> None:
    """Plain Python may have to finish the call, and then needs the real range to close."""
    if opened:
        raise Recapture(opened[0], Unsupported("a range of the profiler is still open at a graph break"))
