"""Tensor metadata, and the fake tensors that tell what an operation does to it."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode

# ATen ops that can raise because of the values in a tensor. Ops of other namespaces all can.
_FALLIBLE_WORDS = (
    "index", "gather", "scatter", "embedding", "take", "put", "nll_loss", "binary_cross_entropy",
    "margin", "assert", "check_errors", "multinomial", "bernoulli", "poisson", "normal.Tensor",
    "one_hot", "unpool", "floor_divide", "remainder", "fmod", "_mode", "linalg_eig", "cholesky",
)  # fmt: skip


class Meta:
    """All that a capture knows about a tensor. Equal ones are one object, except the unique."""

    __slots__ = ("device", "dtype", "fakes", "is_unique", "requires_grad", "shape", "stride")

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
        self.is_unique = False  # if so, its one fake has state that these fields do not tell


class Observations:
    """What the ATen ops under one call were seen to do."""

    def __init__(self) -> None:
        self.dispatched = False
        self.written: set[int] = set()  # storages
        self.is_random = False
        self.can_fail = False


@functools.cache
def _traits(op: Any) -> tuple[tuple[tuple[int, str], ...], bool, bool]:
    """The arguments that `op` writes to, whether it is random, and whether data can fail it."""
    name = op.name()
    written = tuple(
        (position, argument.name)
        for position, argument in enumerate(op._schema.arguments)
        if (argument.alias_info and argument.alias_info.is_write)
        or argument.name in ("running_mean", "running_var")  # which schemas do not own up to
    )
    is_foreign = op.namespace not in ("aten", "prims")
    can_fail = is_foreign or any(word in name for word in _FALLIBLE_WORDS)
    return written, is_foreign or torch.Tag.nondeterministic_seeded in op.tags, can_fail


class ObservingMode(FakeTensorMode):
    seen: Observations | None = None

    def dispatch(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        seen = self.seen
        if seen is None or not isinstance(func, torch._ops.OpOverload) or func.namespace == "prim":
            return super().dispatch(func, types, args, kwargs or {})
        written, is_random, can_fail = _traits(func)
        seen.dispatched = True
        seen.is_random |= is_random
        seen.can_fail |= can_fail
        if "batch_norm" in func.name() and len(args) > 5 and args[5] is False:
            written = ()
        for position, name in written:
            target = args[position] if position < len(args) else (kwargs or {}).get(name)
            for tensor in target if isinstance(target, (list, tuple)) else [target]:
                if tensor is not None:
                    seen.written.add(storage_of(tensor))
        self.seen = None  # what a decomposition does is the op's own business
        try:
            return super().dispatch(func, types, args, kwargs or {})
        finally:
            self.seen = seen


def storage_of(tensor: torch.Tensor) -> int:
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()._cdata if tensor.layout is torch.strided else id(tensor)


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
    with torch._C._DisableFuncTorch(), torch.inference_mode(False), torch.enable_grad():
        plain = torch.empty_strided(meta.shape, meta.stride, dtype=meta.dtype, device="meta")
        fake = FakeTensor(mode, plain, meta.device)
        if meta.requires_grad:
            fake.requires_grad = True
            if not is_leaf:
                return torch._C._functions.DelayedError("a fake has no backward", 1)(fake)  # type: ignore[attr-defined, no-any-return]
    return fake


class Fakes:
    def __init__(self) -> None:
        self._metas: dict[object, Meta] = {}

    @functools.cached_property
    def mode(self) -> ObservingMode:
        # A fallback would run a real kernel on zeros, and trust the shape that it gave.
        return ObservingMode(allow_fallback_kernels=False, allow_non_fake_inputs=True)

    def meta(self, tensor: torch.Tensor, shape: tuple[Any, ...], stride: tuple[Any, ...]) -> Meta:
        return self._intern((tensor.dtype, tensor.device, tensor.requires_grad), shape, stride)

    def with_grad(self, meta: Meta, requires_grad: bool) -> Meta:
        return self._intern((meta.dtype, meta.device, requires_grad), meta.shape, meta.stride)

    def _intern(
        self,
        kind: tuple[torch.dtype, torch.device, bool],
        shape: tuple[Any, ...],
        stride: tuple[Any, ...],
    ) -> Meta:
        sizes = shape + stride
        if torch.SymInt in map(type, sizes):
            sizes = tuple(
                [size.node.expr if type(size) is torch.SymInt else size for size in sizes]
            )
        found = self._metas.get((kind, sizes))
        if found is None:
            found = self._metas[kind, sizes] = Meta(*kind, shape, stride)
        return found

    def meta_of_result(self, fake: torch.Tensor, is_unique: bool) -> Meta:
        if not is_unique and is_ordinary(fake):
            return self.meta(fake, tuple(fake.shape), fake.stride())
        meta = Meta(fake.dtype, fake.device, fake.requires_grad, tuple(fake.shape), ())
        if isinstance(fake, FakeTensor):
            fake.constant = None
        meta.fakes, meta.is_unique = [fake], True
        return meta

    def operands(self, metas: list[Meta], fresh: bool) -> list[torch.Tensor]:
        """A fake for each Meta. Fresh ones may be changed in place."""
        used: dict[Meta, int] = {}
        fakes = []
        for meta in metas:
            if fresh and not meta.is_unique:
                fakes.append(make_fake(self.mode, meta, is_leaf=False))
                continue
            index = used[meta] = 0 if meta.is_unique else used.get(meta, -1) + 1
            if index == len(meta.fakes):
                meta.fakes.append(make_fake(self.mode, meta))
            fakes.append(meta.fakes[index])
        return fakes
