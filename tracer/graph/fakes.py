"""Tensor metadata, and the fake tensors that tell what an operation does to it."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode

from tracer.graph.observations import Observations
from tracer.graph.symbols import Symbols, as_int_if_fixed, hint


class Meta:
    """All that a capture knows about a tensor. Equal ones are one object, except the unique."""

    __slots__ = ("device", "dtype", "fakes", "is_unique", "requires_grad", "shape", "stride", "zeros")

    def __init__(
        self,
        dtype: torch.dtype,
        device: torch.device,
        requires_grad: bool,
        shape: tuple[Any, ...],
        stride: tuple[Any, ...],
    ) -> None:
        self.dtype = dtype
        self.device = device
        self.requires_grad = requires_grad
        self.shape = shape
        self.stride = stride
        self.fakes: list[torch.Tensor] = []  # several, so that the operands of one op differ
        self.zeros: list[torch.Tensor] = []  # likewise, for trials
        self.is_unique = False  # if so, its one fake has state that these fields do not tell


class ObservingMode(FakeTensorMode):
    seen: Observations | None = None

    def __init__(self, shape_env: Any = None) -> None:
        # A fallback would run a real kernel on zeros, and trust the shape that it gave.
        super().__init__(
            allow_fallback_kernels=False, allow_non_fake_inputs=True, shape_env=shape_env, static_shapes=True
        )

    def dispatch(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        seen = self.seen
        if seen is None or not isinstance(func, torch._ops.OpOverload) or func.namespace == "prim":
            return super().dispatch(func, types, args, kwargs or {})
        seen.note(func, args, kwargs or {})
        self.seen = None  # what a decomposition does is the op's own business
        try:
            return super().dispatch(func, types, args, kwargs or {})
        finally:
            self.seen = seen


@functools.cache
def _static_mode() -> ObservingMode:
    mode: ObservingMode = ObservingMode()
    return mode


def is_ordinary(tensor: torch.Tensor) -> bool:
    """Whether a Meta describes `tensor` in full."""
    return tensor.layout is torch.strided and not (
        tensor.is_nested
        or tensor.is_quantized
        or tensor.is_conj()
        or tensor.is_neg()
        or torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    )


def make_fake(mode: FakeTensorMode, meta: Meta, is_leaf: bool = True) -> torch.Tensor:
    with torch._C._DisableFuncTorch(), torch._C._InferenceMode(False):
        plain = torch.empty_strided(meta.shape, meta.stride, dtype=meta.dtype, device="meta")
        fake = FakeTensor(mode, plain, meta.device)
        return with_history(fake, is_leaf) if meta.requires_grad else fake


def with_history(tensor: torch.Tensor, is_leaf: bool) -> torch.Tensor:
    """`tensor`, requiring grad. Grad mode must be on."""
    tensor.requires_grad = True
    if is_leaf:
        return tensor
    functions: Any = torch._C._functions
    result: torch.Tensor = functions.DelayedError("a stand-in has no backward", 1)(tensor)
    return result


class Fakes:
    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self._metas: dict[object, Meta] = {}

    @functools.cached_property
    def mode(self) -> ObservingMode:
        """Static captures share one, since making one costs more than a small capture."""
        return ObservingMode(self._symbols.shape_env) if self._symbols.are_expected else _static_mode()

    def meta(self, tensor: torch.Tensor, shape: tuple[Any, ...], stride: tuple[Any, ...]) -> Meta:
        return self._intern((tensor.dtype, tensor.device, tensor.requires_grad), shape, stride)

    def settle(self, tensors: list[Any]) -> None:
        """Give tensors whose sizes have all been fixed the metadata of static ones."""
        for tensor in tensors:
            meta = tensor.meta
            if not meta.is_unique:
                kind = (meta.dtype, meta.device, meta.requires_grad)
                tensor.meta = self._intern(kind, tuple(map(int, meta.shape)), tuple(map(int, meta.stride)))

    def at_hints(self, meta: Meta) -> Meta:
        """`meta` with the sizes of this call, which stay symbolic."""
        kind = (meta.dtype, meta.device, meta.requires_grad)
        return self._intern(kind, tuple(map(hint, meta.shape)), tuple(map(hint, meta.stride)))

    def with_grad(self, meta: Meta, requires_grad: bool) -> Meta:
        return self._intern((meta.dtype, meta.device, requires_grad), meta.shape, meta.stride)

    def _intern(
        self, kind: tuple[torch.dtype, torch.device, bool], shape: tuple[Any, ...], stride: tuple[Any, ...]
    ) -> Meta:
        sizes = shape + stride
        if torch.SymInt in map(type, sizes):
            shape, stride = (tuple(map(as_int_if_fixed, each)) for each in (shape, stride))
            sizes = tuple([size.node.expr if type(size) is torch.SymInt else size for size in shape + stride])
        found = self._metas.get((kind, sizes))
        if found is None:
            found = self._metas[kind, sizes] = Meta(*kind, shape, stride)
        return found

    def meta_of_result(self, fake: torch.Tensor, is_unique: bool) -> Meta:
        is_described = is_ordinary(fake)
        shape, stride = tuple(fake.shape), fake.stride() if is_described else ()
        if is_described and not is_unique:
            return self.meta(fake, shape, stride)
        meta = Meta(fake.dtype, fake.device, fake.requires_grad, shape, stride)
        if isinstance(fake, FakeTensor):
            fake.constant = None
        meta.fakes, meta.is_unique = [fake], True
        return meta

    def make(self, meta: Meta, is_leaf: bool = True) -> torch.Tensor:
        return make_fake(self.mode, meta, is_leaf)
