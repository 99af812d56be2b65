"""Torch's thread-local modes.

A capture sets them for real, so that stand-ins see them, and puts them back when it ends. The
graph sets them around its operations and puts them back too. The writer leaves the final state.
"""

import contextlib
import enum
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad

from tracer import internals
from tracer.errors import GiveUp, Unsupported
from tracer.facts.gate import Gate
from tracer.internals import SWITCHES

_IN_GLOBAL_STATE = (torch.is_grad_enabled, torch.is_autocast_enabled, torch.get_default_dtype)
_HOOKS_OF_TORCH = ("torch.utils.checkpoint", "torch.autograd.graph")

type Switch = tuple[Any, ...]  # a setter, and the arguments before the setting
type Settings = dict[Switch, Any]
GRAD_MODE: Switch = (internals.set_grad_enabled,)


class Level(NamedTuple):
    """An open transform, inference mode or default device, which must close in the same graph."""

    step: int
    close: Callable[[], Any]
    wraps_tensors: bool
    device: torch.device | None = None


class SavedTensorHooks(enum.Enum):
    NONE = enum.auto()
    TORCHS = enum.auto()  # for checkpointing or offloading, which give back what they were given
    USERS = enum.auto()


def saved_tensor_hooks() -> SavedTensorHooks:
    hooks = internals.top_saved_tensor_hooks(False)
    if hooks is None:
        return SavedTensorHooks.NONE
    is_torchs = getattr(hooks[0], "__module__", None) in _HOOKS_OF_TORCH
    return SavedTensorHooks.TORCHS if is_torchs else SavedTensorHooks.USERS


def read(switch: Switch) -> Any:
    return SWITCHES[switch[0]](*switch[1:])


def calls_to_reach(settings: Settings, present: Settings) -> list[tuple[Any, ...]]:
    """Each is a function and its arguments."""
    calls: list[tuple[Any, ...]] = []
    for switch, setting in settings.items():
        if present.get(switch) != setting:
            calls.append((*switch, setting))
            calls += [(torch.clear_autocast_cache,)] * (switch[0] is torch.set_autocast_enabled and not setting)
    return calls


def apply(settings: Settings) -> None:
    for (setter, *args), setting in settings.items():
        setter(*args, setting)


@contextlib.contextmanager
def applied(settings: Settings) -> Iterator[None]:
    before = {switch: read(switch) for switch in settings}
    try:
        apply(settings)
        yield
    finally:
        apply(before)


def present() -> Settings:
    """All that decides what a forward pass computes."""
    of_autocast = itertools.product((torch.set_autocast_enabled, torch.set_autocast_dtype), ("cpu", "cuda"))
    others = [(setter,) for setter in (*internals.ATTENTION_SWITCHES, internals.set_default_dtype)]
    return {switch: read(switch) for switch in (*of_autocast, *others, GRAD_MODE)}


def default_devices() -> list[torch.device | None]:
    """The device of each torch function mode, or None for a mode of another kind."""
    return [mode.device if type(mode) is internals.DeviceContext else None for mode in internals.function_modes()]


class _GlobalState:
    def __init__(self) -> None:
        self.guard = internals.guards.GlobalStateGuard()

    def describe(self, paths: Sequence[str]) -> list[str]:
        return ["grad mode, autocast, the default dtype and the other global settings are unchanged"]

    def explain_failure(self, paths: Sequence[str], values: Sequence[object]) -> str:
        return f"torch changed its {self.guard.reason()}"


class Modes:
    def __init__(self, gate: Gate, are_hidden: bool) -> None:
        self._gate = gate
        self._are_hidden = are_hidden  # whether function modes are, so that even a default device is traced
        self.initial: Settings = {}  # of each switch that has been set
        self.settings: Settings = {}  # likewise, as they are now. It is replaced, and never changed.
        self.levels: list[Level] = []
        self.had_levels = False
        self.key: object = ()
        self.wraps_tensors = False
        self.device: torch.device | None = None
        self.has_outer_dual_level = forward_ad._current_level >= 0
        self.reads = 0
        self._getters: dict[tuple[Any, ...], None] = {}  # with their arguments
        self._outer_device: torch.device | None = None
        self._is_guarded = False

    @property
    def are_changed(self) -> bool:
        return bool(self.levels) or self.settings != self.initial

    def expect_same_state(self) -> None:
        """Record the modes as they were at the start. Call this before relying on any."""
        if self._is_guarded:
            return
        self._is_guarded = True
        gate, state = self._gate, _GlobalState()
        gate.probe(state.guard.check, wording=state)
        gate.probe(torch.is_inference_mode_enabled)
        gate.value(gate.entry(vars(forward_ad), "_current_level"))
        has_modes = gate.probe(internals.function_mode_depth) and not self._are_hidden
        devices = gate.probe(default_devices) if has_modes else []
        if gate.probe(internals.dispatch_depth) or gate.probe(internals.are_transforms_active):
            raise GiveUp(
                "a dispatch mode or a torch.func transform is active",
                "Enter it outside any compiled call, or apply the transform inside one.",
            )
        self._outer_device = devices[-1] if devices else None
        self.initial[GRAD_MODE] = torch.is_grad_enabled()
        self._note_change()

    def read(self, getter: Callable[..., Any], *args: Any) -> Any:
        """What a getter says now. That follows from what it said at the start, and the modes that have been set."""
        self.expect_same_state()
        self.reads += 1
        answer = getter(*args)
        if getter not in _IN_GLOBAL_STATE:
            self._getters[getter, *args] = None
        return answer

    def file_facts(self) -> None:
        """Call this once the modes are as they were."""
        for getter, *args in self._getters:
            self._gate.probe(getter, *args)

    def set(self, setter: Callable[..., Any], *args: Any) -> None:
        switch = (setter, *args[:-1])
        before = self.read(SWITCHES[setter], *args[:-1])
        setter(*args)
        self.initial.setdefault(switch, before)
        self._note_change()

    def _note_change(self) -> None:
        self.settings = {switch: read(switch) for switch in self.initial}
        self.key = (*self.settings.items(), torch.is_inference_mode_enabled())
        self.wraps_tensors = any(level.wraps_tensors for level in self.levels)
        self.device = next((level.device for level in reversed(self.levels) if level.device), self._outer_device)

    def prepare_level(self) -> None:
        """A level changes some switches, whose settings before it must be known."""
        self.set(internals.set_forward_grad_enabled, internals.is_forward_grad_enabled())

    def open(self, level: Level) -> None:
        """Note a level that has been entered."""
        self.levels.append(level)
        self.had_levels |= level.device is None
        self._note_change()

    def close(self) -> Any:
        if not self.levels:
            raise Unsupported("a mode that was entered before this graph is left inside it")
        result = self.levels.pop().close()
        self._note_change()
        return result

    def restore(self) -> None:
        while self.levels:
            self.levels.pop().close()
        apply(self.initial)


def recover(initial: Settings, had_levels: bool) -> None:
    """Put the modes back after a graph has raised half way."""
    if had_levels:
        internals.functorch.pop_dynamic_layer_stack_and_undo_to_depth(0)
        if forward_ad._current_level < 0:
            with contextlib.suppress(RuntimeError):  # no level was open
                internals.exit_dual_level(0)
    apply(initial)
