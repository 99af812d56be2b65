"""Stand-ins: fake tensors, and small real ones of zeros, which are 10 to 50 times quicker."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from tracer import internals
from tracer.graph.behaviour import Observer
from tracer.graph.metas import Meta, hint
from tracer.graph.traits import Trait
from tracer.heap.kinds import is_wrapper

_MOST_ELEMENTS_IN_A_TRIAL = 1 << 18


class ObservingMode(internals.fake_tensor.FakeTensorMode):
    observer: Observer | None = None

    def __init__(self, shape_env: Any = None) -> None:
        # A fallback would run a real kernel on zeros, and trust the shape that it gave.
        super().__init__(
            allow_fallback_kernels=False, allow_non_fake_inputs=True, shape_env=shape_env, static_shapes=True
        )

    def dispatch(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        observer = self.observer
        if observer is None or not isinstance(func, internals.OpOverload) or func.namespace == "prim":
            return super().dispatch(func, types, args, kwargs or {})
        if any(map(is_wrapper, types)):  # which gets its turn first, and comes back with its inner tensors
            return super().dispatch(func, types, args, kwargs or {})
        observer.note(func, args, kwargs or {})
        self.observer = None  # what a decomposition does is the op's own business
        try:
            return super().dispatch(func, types, args, kwargs or {})
        finally:
            self.observer = observer


class StaticMode(ObservingMode):
    """For the backend of a static graph. It has a ShapeEnv, in which AOTAutograd would make each size a symbol."""

    def from_tensor(self, tensor: Any, **options: Any) -> Any:
        options.update(static_shapes=True, symbolic_context=None)
        return super().from_tensor(tensor, **options)


@functools.cache
def static_mode() -> ObservingMode:
    """Static captures share one, since making one costs more than a small capture."""
    mode: ObservingMode = ObservingMode()
    return mode


@contextlib.contextmanager
def observing(mode: ObservingMode, observer: Observer) -> Iterator[None]:
    try:
        with mode:
            mode.observer = observer
            yield
    finally:
        mode.observer = None


class Inconclusive(Exception):
    """The outcome of a trial could depend on the zeros, or the trial could have effects."""


class TrialMode(internals.TorchDispatchMode):
    def __init__(self, observer: Observer) -> None:
        self._observer = observer

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(map(is_wrapper, types)):  # which comes back with its inner tensors
            return NotImplemented
        kwargs, observer = kwargs or {}, self._observer
        observer.note(func, args, kwargs)
        seen, device = observer.behaviour, kwargs.get("device")
        if seen.is_random or seen.is_foreign or observer.may_depend_on_data or (device and device.type != "cpu"):
            raise Inconclusive
        return func(*args, **kwargs)


@contextlib.contextmanager
def on_trial(observer: Observer) -> Iterator[None]:
    """Entering a mode in the usual way also sets flags for all threads."""
    internals.push_dispatch_mode(TrialMode(observer))
    try:
        yield
    finally:
        internals.pop_dispatch_mode(None)


def is_small(metas: Sequence[Meta], constants: Sequence[object], limit: int) -> bool:
    """Whether an operation is cheap to run on the CPU."""
    elements = 0
    for meta in metas:
        if meta.is_opaque or meta.wrapper or meta.has_data_sizes or meta.device.type != "cpu":
            return False
        shape = [*map(hint, meta.shape)] if meta.is_symbolic else meta.shape
        elements += max(math.prod(shape), sum(map(int.__mul__, shape, map(hint, meta.stride))) // 2)
    return elements <= limit and math.prod([abs(it) for it in constants if type(it) is int and it]) <= limit * 64


def suits_trial(traits: frozenset[Trait], metas: Sequence[Meta], constants: Sequence[object]) -> bool:
    """Whether the operation is cheap to run, and could only read values by dispatching."""
    can_hide_reads = Trait.TAKES_INTEGERS not in traits and not all(meta.dtype.is_floating_point for meta in metas)
    return not can_hide_reads and is_small(metas, constants, _MOST_ELEMENTS_IN_A_TRIAL)


def make_zeros(meta: Meta, is_leaf: bool = True) -> torch.Tensor:
    with internals.InferenceMode(False):
        shape, stride = [*map(hint, meta.shape)], [*map(hint, meta.stride)]
        zeros = torch.empty_strided(shape, stride, dtype=meta.dtype, device=meta.device)
        zeros.untyped_storage().fill_(0)  # type: ignore[attr-defined]
        return with_history(zeros, is_leaf) if meta.requires_grad else zeros


def make_fake(mode: Any, meta: Meta, is_leaf: bool = True) -> torch.Tensor:
    with internals.DisableFuncTorch(), internals.InferenceMode(False):
        if meta.wrapper is not None:
            return make_wrapper(mode, meta, lambda _, part: make_fake(mode, part), is_leaf)
        plain = torch.empty_strided(meta.shape, meta.stride, dtype=meta.dtype, device="meta")
        fake = internals.fake_tensor.FakeTensor(mode, plain, meta.device)
        return with_history(fake, is_leaf) if meta.requires_grad else fake


def make_wrapper(mode: Any, meta: Meta, make_part: Callable[[str, Any], torch.Tensor], is_leaf: bool) -> torch.Tensor:
    assert meta.wrapper is not None
    with mode, torch.enable_grad():
        built = meta.wrapper.build(make_part, meta.shape, meta.stride)
        if built.requires_grad != meta.requires_grad:
            built = built.detach().requires_grad_(meta.requires_grad)
        return built.clone() if meta.requires_grad and not is_leaf else built


def with_history(tensor: torch.Tensor, is_leaf: bool) -> torch.Tensor:
    """`tensor`, requiring grad. Grad mode must be on."""
    tensor.requires_grad = True
    result: torch.Tensor = tensor if is_leaf else internals.DelayedError("a stand-in has no backward", 1)(tensor)
    return result
