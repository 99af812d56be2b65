"""Wrapper subclasses, which `__tensor_flatten__` takes apart into inner tensors and a context."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch

from tracer import internals


@dataclasses.dataclass(frozen=True)
class Wrapper[Part]:
    """One level of a wrapper. What stands for each inner tensor is up to whoever describes it."""

    cls: Any
    tensors: tuple[tuple[str, Part], ...]
    objects: tuple[tuple[str, object], ...] = dataclasses.field(hash=False)  # the parts that are not tensors
    context: object = dataclasses.field(hash=False)

    @staticmethod
    def of[Other](wrapper: Any, describe: Callable[[str, torch.Tensor], Other]) -> Wrapper[Other]:
        names, context = wrapper.__tensor_flatten__()
        parts = [(name, getattr(wrapper, name)) for name in names]
        tensors = [(name, describe(name, part)) for name, part in parts if isinstance(part, torch.Tensor)]
        objects = [(name, part) for name, part in parts if not isinstance(part, torch.Tensor)]
        copy = internals.pytree.tree_map(lambda leaf: leaf, context)  # since a list in it could be changed
        return Wrapper(type(wrapper), tuple(tensors), tuple(objects), copy)

    def build(self, make: Callable[[str, Part], torch.Tensor], shape: Any, strides: Any) -> torch.Tensor:
        parts = {name: make(name, part) for name, part in self.tensors} | dict(self.objects)
        if self.is_jagged and shape:  # a fake one reads its ragged size from the shape
            shape = [parts.get("_lengths", parts["_offsets"]).get_nested_int()] * len(shape)  # type: ignore[attr-defined]
        built: torch.Tensor = self.cls.__tensor_unflatten__(parts, self.context, shape, strides)
        return built

    @property
    def is_jagged(self) -> bool:
        return bool(self.cls.__module__.startswith("torch.nested"))


def ragged_dims(tensor: Any) -> dict[str, list[int]]:
    """The parts of a jagged tensor whose sizes follow its data, each with the dimension that does."""
    lengths = {"_min_seqlen_tensor": [0], "_max_seqlen_tensor": [0]}
    return {"_values": [tensor._ragged_idx - 1], **lengths} if tensor.is_nested else {}


class HasContext:
    """The fact that a wrapper comes apart as one did before."""

    def __init__(self, wrapper: Wrapper[Any], names: list[str]) -> None:
        self._wrapper, self._names = wrapper, names
        self.__name__ = f"has_context[{wrapper.context!r}]"

    def __call__(self, tensor: Any) -> bool:
        names, context = tensor.__tensor_flatten__()
        for name, expected in self._wrapper.objects:
            if (found := getattr(tensor, name)) is not expected and found != expected:
                return False
        return [*names] == self._names and bool(context == self._wrapper.context)
