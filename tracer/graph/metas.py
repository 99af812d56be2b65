"""Tensor metadata."""

import enum
from dataclasses import dataclass, field
from typing import Any, Final

import torch

from tracer.facts.tensors import is_ordinary
from tracer.graph.wrappers import Wrapper
from tracer.heap.kinds import is_wrapper


class _Unknown(enum.Enum):
    FROM_DATA = enum.auto()


FROM_DATA: Final = _Unknown.FROM_DATA
"""A size that only the graph knows. Nothing is assumed of it, not even that two are equal."""

type Size = "int | torch.SymInt | _Unknown"
type Sizes = tuple[Any, ...]


def hint(size: Any) -> Any:
    """The present value of a size."""
    return size.node.hint if type(size) is torch.SymInt else size


def as_int_if_fixed(size: Any) -> Any:
    return int(size.node.expr) if type(size) is torch.SymInt and size.node.expr.is_number else size


def size_key(size: Size) -> object:
    """A form of a size that can be compared without assuming anything."""
    return size.node.expr if type(size) is torch.SymInt else size


def _is_rounded(size: Size) -> bool:
    """Whether a size comes from a float. Torch's symbols do not round as its kernels do."""
    return type(size) is torch.SymInt and any(atom.is_Float for atom in size.node.expr.atoms())


@dataclass(eq=False, repr=False, slots=True)
class Meta:
    """All that a capture knows about a tensor. Equal ones are one object, except the opaque."""

    dtype: torch.dtype
    device: torch.device
    requires_grad: bool
    shape: Sizes
    stride: Sizes  # empty if a size comes from data
    wrapper: Wrapper[Meta] | None = None
    is_opaque: bool = False  # if so, its one fake has state that these fields do not tell
    fakes: list[torch.Tensor] = field(default_factory=list)  # several, so that the operands of one op differ
    zeros: list[torch.Tensor] = field(default_factory=list)  # likewise, for trials
    is_symbolic: bool = field(init=False)
    has_data_sizes: bool = field(init=False)

    def __post_init__(self) -> None:
        kinds = {*map(type, self.shape), *map(type, self.stride)}
        self.is_symbolic, self.has_data_sizes = torch.SymInt in kinds, _Unknown in kinds

    @property
    def cls(self) -> type:
        return self.wrapper.cls if self.wrapper else torch.Tensor

    @property
    def nbytes(self) -> int:
        """In this call. A size that comes from data counts as 1."""
        count = self.dtype.itemsize
        for size in self.shape:
            count *= 1 if size is FROM_DATA else hint(size)
        return count


class Metas:
    def __init__(self) -> None:
        self._known: dict[object, Meta] = {}

    def get(
        self,
        dtype: torch.dtype,
        device: torch.device,
        requires_grad: bool,
        shape: Sizes,
        stride: Sizes,
        wrapper: Wrapper[Meta] | None = None,
    ) -> Meta:
        sizes = shape + stride
        if torch.SymInt in map(type, sizes):
            shape, stride = (tuple(map(as_int_if_fixed, each)) for each in (shape, stride))
            sizes = tuple(map(size_key, shape + stride))
        key = (dtype, device, requires_grad, len(shape), sizes, wrapper)
        found = self._known.get(key)
        if found is None:
            found = self._known[key] = Meta(dtype, device, requires_grad, shape, stride, wrapper)
        return found

    def resized(self, meta: Meta, convert: Any) -> Meta:
        shape, stride = tuple(map(convert, meta.shape)), tuple(map(convert, meta.stride))
        return self.get(meta.dtype, meta.device, meta.requires_grad, shape, stride, meta.wrapper)

    def with_grad(self, meta: Meta, requires_grad: bool) -> Meta:
        return self.get(meta.dtype, meta.device, requires_grad, meta.shape, meta.stride, meta.wrapper)

    def of_result(self, tensor: torch.Tensor, is_opaque: bool) -> Meta:
        is_described = is_ordinary(tensor)
        fields = (tensor.dtype, tensor.device, tensor.requires_grad, tuple(tensor.shape))
        if is_wrapper(type(tensor)) and not is_opaque:
            return self.get(*fields, tensor.stride(), Wrapper.of(tensor, lambda _, part: self.of_result(part, False)))
        if is_described and not is_opaque:
            if any(map(_is_rounded, fields[3])):
                return self.get(*fields[:3], tuple([FROM_DATA if _is_rounded(s) else s for s in fields[3]]), ())
            return self.get(*fields, tensor.stride())
        meta = Meta(*fields, tensor.stride() if is_described else ())
        vars(tensor)["constant"] = None  # or a fake would compute with the values that it was made from
        meta.fakes, meta.is_opaque = [tensor], True
        return meta
