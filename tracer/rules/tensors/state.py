"""Torch's modes and settings, and its functions that only report on the process."""

import functools
import types
from typing import Any

import torch

from tracer import internals
from tracer.errors import BreakEarlier, Unsupported
from tracer.graph import modes
from tracer.heap import kinds
from tracer.heap.values import Value
from tracer.rules.ambient.probes import probe, probed
from tracer.rules.defining import family, function_rule, method, rule
from tracer.space.rulebook import DECLINED, Rule
from tracer.space.space import RuleState, Space

_C: Any = torch._C  # the keys of rules

# The guard on the modes at the start settles what these say at any later point.
_FOLLOW_THE_MODES = (
    *internals.SWITCHES.values(),
    torch.is_inference_mode_enabled,
    _C._are_functorch_transforms_active,
    _C._is_any_autocast_enabled,
    _C._len_torch_dispatch_stack,
    _C._functorch.maybe_current_level,
)
_REPORTING_PREFIXES = tuple("_get_ _is_ is_ get_ _has_ _len_ _cuda_getDeviceCount _accelerator_getAccelerator".split())
_REPORTING_MODULES = ("torch", "torch._C", "torch._C._autograd", "torch._C._nn", "torch._C._cpu")


def _follow(getter: Any, space: Space, *args: Value) -> Value:
    answer: Value = space.native(space.graph.modes.read, getter, *space.real_object(args))
    return answer


def _switch(setter: Any, space: Space, *args: Value) -> None:
    space.native(space.graph.modes.set, setter, *space.real_object(args))


for _getter in _FOLLOW_THE_MODES:
    rule(_getter)(functools.partial(_follow, _getter))
for _setter in internals.SWITCHES:
    rule(_setter)(functools.partial(_switch, _setter))


@family
def _reporting_functions(real: Any) -> Rule | None:
    if type(real) is not types.BuiltinFunctionType or real.__module__ not in _REPORTING_MODULES:
        return None
    is_reporter = real.__name__.startswith(_REPORTING_PREFIXES) and not internals.is_operation(real)
    return functools.partial(_report, real) if is_reporter else None


def _report(function: Any, space: Space, /, *args: Value) -> Value:
    if not all(space.type_of(arg) in (str, int, bool, torch.device) for arg in args):
        return DECLINED
    if not space.graph.modes.are_changed:
        return probe(space, function, args, {})
    answer = _follow(function, space, *args)  # the guard has the caller's modes, and the answer may depend on ours
    return answer if type(answer) in kinds.ATOMS or kinds.is_foreign_scalar(type(answer)) else DECLINED


@function_rule("torch.cuda", "is_available", "device_count", "is_bf16_supported", "get_device_capability")
@function_rule("torch.cuda.graphs", "is_current_stream_capturing")
@function_rule("torch.accelerator", "is_available", "current_accelerator")
@function_rule("torch.distributed", "is_available")
def _report_on_devices(space: Space, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    return probe(space, space.real_object(function), args, kwargs)


function_rule("torch.cuda", "current_device")(lambda space, _: _follow(internals.current_gpu, space))


@rule(*{torch.cuda._exchange_device, torch.cuda._maybe_exchange_device})
def _exchange_gpu(space: Space, index: Value) -> Value:
    """What `torch.cuda.device` does on entry and on exit."""
    if space.concrete(index) < 0:
        return -1
    before = _follow(internals.current_gpu, space)
    if before != space.concrete(index):
        _switch(internals.set_gpu, space, index)
    return before


@function_rule("torch", "get_default_device")
def _default_device(space: Space, function: Value) -> Value:
    return space.graph.modes.device or _report_on_devices(space, function)


@method(torch.device, "__enter__")
def _enter_device(space: Space, device: torch.device) -> Value:
    space.graph.modes.expect_same_state()
    space.graph.modes.open(modes.Level(space.step, lambda: None, False, device))
    return device


@method(torch.device, "__exit__")
def _leave_device(space: Space, device: torch.device, *error: Value) -> None:
    space.graph.modes.close()


rule(_C._autograd._profiler_enabled)(probed(_C._autograd._profiler_enabled))


def _autocast_depth() -> int:
    torch.autocast_increment_nesting()
    return torch.autocast_decrement_nesting()


class _Autocast(RuleState):
    def start(self) -> None:
        self.depth = self._initial_depth = self.space.gate.probe(_autocast_depth)
        self.has_cleared_cache = False

    def commit(self) -> None:
        change, journal = self.depth - self._initial_depth, self.space.journal
        for _ in range(abs(change)):
            nest = torch.autocast_increment_nesting if change > 0 else torch.autocast_decrement_nesting
            journal.add_mode_change(nest)
        if self.has_cleared_cache:
            journal.add_mode_change(torch.clear_autocast_cache)


def _nest(change: int, space: Space) -> int:
    autocast = space.state(_Autocast)
    autocast.depth += change
    return autocast.depth


rule(torch.autocast_increment_nesting)(functools.partial(_nest, 1))
rule(torch.autocast_decrement_nesting)(functools.partial(_nest, -1))


@rule(torch.clear_autocast_cache)
def _clear_autocast_cache(space: Space) -> None:
    torch.clear_autocast_cache()  # of stand-ins
    space.state(_Autocast).has_cleared_cache = True


@rule(_C._log_api_usage_once)
def _log_usage(space: Space, name: Value) -> None:
    """Only does anything in builds with a usage logger."""


class _Ranges(RuleState):
    def start(self) -> None:
        self.opened_at: list[int] = []

    def commit(self) -> None:
        """Plain Python may have to finish the call, and then needs the real range to close."""
        if self.opened_at:
            raise BreakEarlier(self.opened_at[0], Unsupported("a range of the profiler is still open at a graph break"))


@function_rule("torch.autograd.profiler", "record_function.__enter__", "record_function.__exit__")
def _label_for_profiler(space: Space, function: Value, label: Value, *error: Value) -> Value:
    if space.gate.probe(internals.is_profiling) and not space.fullgraph:
        raise Unsupported("a range is labelled while the profiler runs")
    if space.result_of(getattr, label, "record") is not None:
        raise Unsupported("a range of the profiler that was opened before this graph is closed")
    opened_at = space.state(_Ranges).opened_at
    if not error:
        opened_at.append(space.step)
        return label
    del opened_at[-1:]
    return None
