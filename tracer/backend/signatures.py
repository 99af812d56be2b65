"""What a template is compiled for: the metadata of real inputs, with some sizes left open, and torch's modes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from tracer import internals
from tracer.backend.templates import Dim, Slot
from tracer.graph.fakes import make_fake
from tracer.graph.metas import Meta
from tracer.graph.symbols import StridePattern, follow_pattern, formula, new_symbol, stride_pattern
from tracer.graph.wrappers import Wrapper
from tracer.heap.kinds import is_wrapper

_ELEMENTS_WORTH_THREADS = 1 << 15  # a kernel is made parallel or not by the sizes that it is compiled for


class TensorSignature(NamedTuple):
    dtype: torch.dtype
    device: torch.device
    shape: tuple[int | None, ...]  # None where it is open
    strides: tuple[int, ...] | StridePattern
    wrapper: Wrapper[TensorSignature] | None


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
    tensors: list[TensorSignature | None] = []
    values = [arg for slot, arg in zip(slots, args, strict=True) if slot.dims is None]
    seen: set[Dim] = set()
    is_large = False
    for slot, arg in zip(slots, args, strict=True):
        if slot.dims is None:
            tensors.append(None)
            continue
        dims = slot.dims or (None,) * arg.dim()
        shape = tuple([size if dim is None or size < 2 else None for dim, size in zip(dims, arg.shape, strict=True)])
        strides: Any = arg.stride()
        if None in shape:
            is_large |= by_size and arg.numel() >= _ELEMENTS_WORTH_THREADS
            for dim, fixed, size in zip(dims, shape, arg.shape, strict=True):
                if fixed is None and type(dim) is int and dim not in seen:
                    seen.add(dim)
                    values.append(size)
            strides = stride_pattern(arg.shape, strides)
            values += [arg.stride(dim) for dim in strides.free]
        tensors.append(TensorSignature(arg.dtype, arg.device, shape, strides, _parts(arg)))
    return Signature(tuple(tensors), is_large, describe_modes(), frozen_state(slots, args)), values


def _parts(tensor: torch.Tensor) -> Wrapper[TensorSignature] | None:
    def describe(name: str, part: torch.Tensor) -> TensorSignature:
        return TensorSignature(part.dtype, part.device, tuple(part.shape), part.stride(), _parts(part))

    return Wrapper.of(tensor, describe) if is_wrapper(type(tensor)) else None


def _meta(tensor: TensorSignature, requires_grad: bool = False) -> Meta:
    meta = Meta(tensor.dtype, tensor.device, requires_grad, tensor.shape, tuple(tensor.strides))
    if (wrapper := tensor.wrapper) is not None:
        parts = tuple([(name, _meta(part)) for name, part in wrapper.tensors])
        meta.wrapper = Wrapper(wrapper.cls, parts, wrapper.objects, wrapper.context)
    return meta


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
    variables: dict[Dim, Any] = {}

    def size_of(dim: Dim) -> Any:
        if dim not in variables:
            variables[dim] = formula(parameters, dim)(*ints) if isinstance(dim, str) else symbol()
        return variables[dim]

    fakes = []
    for slot, tensor in zip(slots, signature.tensors, strict=True):
        if tensor is None:
            fakes.append(next(remaining))
            continue
        shape, strides = tensor.shape, tensor.strides
        if isinstance(strides, StridePattern):
            shape = tuple(
                [size_of(dim) if size is None else size for dim, size in zip(slot.dims or (), shape, strict=True)]
            )
            strides = follow_pattern(strides, shape, [symbol() for _ in strides.free])
        with torch.enable_grad():
            fakes.append(make_fake(mode, _meta(tensor._replace(shape=shape, strides=strides), slot.requires_grad)))
    return fakes + symbols[len(ints) :], symbols
