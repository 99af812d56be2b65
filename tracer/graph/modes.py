"""Torch's thread-local modes.

A capture sets them for real, so that fake tensors see them, and puts them back when it ends. The
graph sets them around its operations and puts them back too. The writer leaves the final state.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad
from torch.utils._device import DeviceContext

from tracer.errors import GiveUp, Unsupported
from tracer.guards.gate import Gate

_functorch = torch._C._functorch

SWITCHES: dict[Callable[..., Any], Callable[..., Any]] = {
    torch._C._set_grad_enabled: torch.is_grad_enabled,
    torch.set_autocast_enabled: torch.is_autocast_enabled,
    torch.set_autocast_dtype: torch.get_autocast_dtype,
    torch.set_autocast_cache_enabled: torch.is_autocast_cache_enabled,
    torch._C._set_default_dtype: torch.get_default_dtype,
    torch._C._set_sdp_use_flash: torch._C._get_flash_sdp_enabled,
    torch._C._set_sdp_use_math: torch._C._get_math_sdp_enabled,
    torch._C._set_sdp_use_mem_efficient: torch._C._get_mem_efficient_sdp_enabled,
    torch._C._set_sdp_use_cudnn: torch._C._get_cudnn_sdp_enabled,
    torch._C._set_sdp_use_overrideable: torch._C._get_overrideable_sdp_enabled,
    torch._C._set_fwd_grad_enabled: torch._C._is_fwd_grad_enabled,
    _functorch.set_inplace_requires_grad_allowed: _functorch.get_inplace_requires_grad_allowed,
}
"""Each setter with its getter. The setter takes the getter's arguments, and then the setting."""

_OUTSIDE_GLOBAL_STATE = list(SWITCHES.values())[5:]  # what torch's own guard leaves out

Switch = tuple[Any, ...]  # a setter, and the arguments before the setting
Settings = dict[Switch, Any]


class Level(NamedTuple):
    """An open transform or inference mode, which must close in the same graph."""

    step: int
    close: Callable[[], Any]
    wraps_tensors: bool
    device: torch.device | None = None  # that of a `with torch.device(...)`


def _read(switch: Switch) -> Any:
    return SWITCHES[switch[0]](*switch[1:])


def apply(settings: Settings) -> None:
    for (setter, *args), setting in settings.items():
        setter(*args, setting)


def default_devices() -> list[torch.device | None]:
    """The device of each torch function mode, or None for a mode of another kind."""
    stack = torch.overrides._get_current_function_mode_stack()
    return [mode.device if type(mode) is DeviceContext else None for mode in stack]


def is_plain() -> bool:
    """Whether nothing but torch's own code would see the operations of a graph."""
    return not (torch._C._len_torch_dispatch_stack() or torch._C._are_functorch_transforms_active())


def _describe_global_state() -> list[str]:
    return ["grad mode, autocast, the default dtype and the other global settings are unchanged"]


class Modes:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self.initial: Settings = {}
        self.in_graph: Settings = {}
        self.is_dirty = False
        self.levels: list[Level] = []
        self.had_levels = False
        self.key: object = ()
        self.wraps_tensors = False
        self.device: torch.device | None = None
        self.has_outer_dual_level = forward_ad._current_level >= 0
        self.reads = 0
        self._is_guarded = False

    def expect_same_state(self) -> None:
        """Record the modes as they were at the start. Call this before relying on any."""
        if self._is_guarded:
            return
        self._is_guarded = True
        gate = self._gate
        state = gate.constant(torch._C._dynamo.guards.GlobalStateGuard())
        gate.expect(
            f"{state}.check()", detail=f"'torch changed its ' + {state}.reason()", wording=_describe_global_state
        )
        gate.expect(f"{gate.constant(is_plain)}()", "is", str(is_plain()))
        gate.expect(f"{gate.constant(torch.is_inference_mode_enabled)}()", "is", str(torch.is_inference_mode_enabled()))
        gate.expect(f"{gate.constant(forward_ad)}._current_level", "==", str(forward_ad._current_level))
        devices = default_devices()
        if devices:
            gate.expect(f"{gate.constant(default_devices)}()", "==", gate.constant(devices))
        else:
            gate.expect(f"not {gate.constant(torch._C._len_torch_function_stack)}()")
        if None in devices or not is_plain():
            raise GiveUp(
                "a torch function mode, a dispatch mode or a torch.func transform is active",
                "Enter it outside any compiled call, or apply the transform inside one.",
            )

    def read(self, getter: Callable[..., Any], *args: Any) -> Any:
        """What a getter says now. If the capture has not decided that, it becomes a fact."""
        self.expect_same_state()
        self.reads += 1
        answer, constant = getter(*args), self._gate.constant
        is_ours = any(SWITCHES[switch[0]] is getter for switch in self.initial)
        if (
            getter in _OUTSIDE_GLOBAL_STATE
            and not is_ours
            and not (self.levels and getter is torch._C._is_fwd_grad_enabled)
        ):
            self._gate.expect(f"{constant(getter)}()", "is", str(answer))
        return answer

    def set(self, setter: Callable[..., Any], *args: Any) -> None:
        self.expect_same_state()
        switch = (setter, *args[:-1])
        if switch not in self.initial:
            self.initial[switch] = self.in_graph[switch] = self.read(SWITCHES[setter], *args[:-1])
        setter(*args)
        self._note_change()

    def _note_change(self) -> None:
        self.is_dirty = True
        self.key = (*self.current().items(), torch.is_inference_mode_enabled())
        self.wraps_tensors = any(level.wraps_tensors for level in self.levels)
        self.device = next((level.device for level in reversed(self.levels) if level.device), None)

    def current(self) -> Settings:
        return {switch: _read(switch) for switch in self.initial}

    def changes_to(self, settings: Settings) -> Settings:
        """What the graph must set to reach `settings`, which it is then taken to have done."""
        changes = {key: each for key, each in settings.items() if self.in_graph[key] != each}
        self.in_graph.update(changes)
        self.is_dirty = False
        return changes

    def open(self, level: Level) -> None:
        """Note a level that has been entered, for real and in the graph."""
        self.levels.append(level)
        if level.device is None:
            self.had_levels = True
            self.in_graph = self.current()
        self._note_change()

    def close(self) -> Any:
        if not self.levels:
            raise Unsupported("a mode that was entered before this graph is left inside it")
        level = self.levels.pop()
        result = level.close()
        if level.device is None:
            self.in_graph = self.current()
        self._note_change()
        return result

    def restore(self) -> None:
        while self.levels:
            self.levels.pop().close()
        apply(self.initial)


def recover(initial: Settings, had_levels: bool) -> None:
    """Put the modes back after a graph has raised half way."""
    if had_levels:
        _functorch.pop_dynamic_layer_stack_and_undo_to_depth(0)
        if forward_ad._current_level < 0:
            with contextlib.suppress(RuntimeError):  # no level was open
                torch._C._exit_dual_level(0)
    apply(initial)
