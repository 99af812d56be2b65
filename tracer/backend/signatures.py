"""What a template is compiled for: the metadata of real inputs, with some sizes left open, and torch's modes."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch

from tracer import internals
from tracer.backend.templates import Slot
from tracer.graph.fakes import make_fake, make_wrapper
from tracer.graph.metas import Meta
from tracer.graph.symbols import StridePattern, follow_pattern, formula, new_symbol, stride_pattern
from tracer.graph.wrappers import Wrapper, ragged_dims
from tracer.heap.kinds import is_wrapper

_ELEMENTS_WORTH_THREADS = 1 << 15  # a kernel is made parallel or not by the sizes that it is compiled for


class TensorSignature(NamedTuple):
    dtype: torch.dtype
    device: torch.device
    shape: tuple[int | None, ...]  # None where it is open
    strides: tuple[int, ...] | StridePattern
    wrapper: Wrapper[TensorSignature] | None
    raggedness: int | None = None  # of the parts of jagged tensors: the same number for those with like rows


class Signature(NamedTuple):
    tensors: tuple[TensorSignature | None, ...]
    is_large: bool
    modes: str
    frozen: tuple[object, ...]


def frozen_state(slots: Sequence[Slot], args: Sequence[Any]) -> tuple[object, ...]:
    """A kernel that has weights as constants is only right until one of them changes."""
    frozen = [arg for slot, arg in zip(slots, args, strict=True) if slot.is_frozen]
    statistics = [each for each in frozen if each.dim() == 1 and not isinstance(each, torch.nn.Parameter)]
    totals = torch.cat(statistics).double().sum().item() if statistics else 0  # a batch norm's keep their versions
    return repr(totals), *[(each.data_ptr(), 0 if each.is_inference() else each._version) for each in frozen]


def describe_modes() -> str:
    attention = [getter() for getter in internals.ATTENTION_SWITCHES.values()]
    libraries = (torch.backends.mkldnn.enabled, torch.backends.cudnn.enabled, torch.get_float32_matmul_precision())
    state = internals.guards.GlobalStateGuard().__getstate__()
    return repr((state, torch.is_inference_mode_enabled(), attention, libraries))


def signature_of(slots: Sequence[Slot], args: Sequence[Any], by_size: bool) -> tuple[Signature, list[int]]:
    """Also gives the value of each open size, in the order in which `examples` makes symbols for them."""
    values = [arg for slot, arg in zip(slots, args, strict=True) if slot.dims is None]
    seen: set[object] = set()
    raggedness: dict[str, int] = {}
    is_large = False

    def describe(tensor: Any, dims: Sequence[object], kind: int | None = None) -> TensorSignature:
        nonlocal is_large
        if tensor.is_nested:
            kind = raggedness.setdefault(str(tensor.shape[tensor._ragged_idx]), len(raggedness))
            ragged = ragged_dims(tensor)
            parts = Wrapper.of(tensor, lambda name, part: describe(part, _open_at(part, ragged.get(name, ())), kind))
            return TensorSignature(tensor.dtype, tensor.device, (0,) * tensor.dim(), (), parts)
        dims = dims or (None,) * tensor.dim()
        shape = tuple([size if dim is None or size < 2 else None for dim, size in zip(dims, tensor.shape, strict=True)])
        strides: Any = tensor.stride()
        if None in shape:
            is_large |= by_size and tensor.numel() >= _ELEMENTS_WORTH_THREADS
            for dim, fixed, size in zip(dims, shape, tensor.shape, strict=True):
                if fixed is None and type(dim) is not str and dim not in seen:
                    seen.add(dim)
                    values.append(size)
            strides = stride_pattern(tensor.shape, strides)
            values.extend([tensor.stride(dim) for dim in strides.free])
        wrapper = Wrapper.of(tensor, lambda _, part: describe(part, ())) if is_wrapper(type(tensor)) else None
        return TensorSignature(tensor.dtype, tensor.device, shape, strides, wrapper, kind)

    tensors = [None if slot.dims is None else describe(arg, slot.dims) for slot, arg in zip(slots, args, strict=True)]
    return Signature(tuple(tensors), is_large, describe_modes(), frozen_state(slots, args)), values


def _open_at(tensor: Any, positions: Sequence[int]) -> list[object]:
    """Dimensions of which those are each a variable of their own."""
    return [object() if dim in positions else None for dim in range(len(tensor.shape))]


def examples(
    slots: Sequence[Slot], signature: Signature, values: Sequence[int], mode: Any
) -> tuple[list[Any], list[Any]]:
    """Fake inputs, and the symbols in them. Inductor wants each symbol as an input too."""
    symbols: list[Any] = []

    def symbol(is_size: bool = True) -> Any:
        symbols.append(new_symbol(mode.shape_env, f"size{len(symbols)}", values[len(symbols)], is_size))
        return symbols[-1]

    ints = [symbol(slot.is_size) for slot in slots if slot.dims is None]
    parameters, remaining = ", ".join([f"t{index}" for index in range(len(ints))]), iter(ints)
    size_of = functools.cache(lambda dim: formula(parameters, dim)(*ints) if isinstance(dim, str) else symbol())
    rows: dict[object, torch.Tensor] = {}

    def part(name: str, tensor: TensorSignature) -> torch.Tensor:
        made = fake(tensor, [object()] * len(tensor.shape), False)
        is_shared = tensor.raggedness is not None and name in ("_offsets", "_lengths")
        return rows.setdefault((name, tensor.raggedness), made) if is_shared else made

    def fake(tensor: TensorSignature, dims: Sequence[object], requires_grad: bool) -> torch.Tensor:
        shape, strides = tensor.shape, tensor.strides
        if isinstance(strides, StridePattern):
            shape = tuple([size_of(dim) if size is None else size for dim, size in zip(dims, shape, strict=True)])
            strides = follow_pattern(strides, shape, [symbol() for _ in strides.free])
        meta = Meta(tensor.dtype, tensor.device, requires_grad, shape, strides, cast(Any, tensor.wrapper))
        return make_wrapper(mode, meta, part, True) if meta.wrapper else make_fake(mode, meta)

    with torch.enable_grad():
        fakes = [
            next(remaining) if tensor is None else fake(tensor, slot.dims or (), slot.requires_grad)
            for slot, tensor in zip(slots, signature.tensors, strict=True)
        ]
    return fakes + symbols[len(ints) :], symbols
