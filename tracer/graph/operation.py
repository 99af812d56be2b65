"""One operation as a question about metadata, and the form of the answer."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from tracer.graph.behaviour import Behaviour
from tracer.graph.metas import Meta


class Operation(NamedTuple):
    name: str
    run: Callable[[list[torch.Tensor], Callable[[Any], Any]], Any]
    """Calls it on the given tensors, with each of `numbers` passed through the function."""
    metas: list[Meta]
    numbers: list[Any]  # those that are not constants: symbols, and the classes of those that the graph computes
    constants: list[object]
    may_write: bool
    is_foreign: bool  # whether what is called is other than ATen's
    is_python: bool  # whether it is a function or class that builds or takes apart wrappers
    wraps_tensors: bool  # whether a transform is active, whose tensors a Meta does not describe

    @property
    def is_symbolic(self) -> bool:
        return torch.SymInt in map(type, self.numbers) or any(meta.is_symbolic for meta in self.metas)

    @property
    def has_data_sizes(self) -> bool:
        return any(meta.has_data_sizes for meta in self.metas)

    @property
    def has_wrappers(self) -> bool:
        return any(meta.wrapper for meta in self.metas)

    @property
    def is_opaque(self) -> bool:
        return self.wraps_tensors or any(meta.is_opaque for meta in self.metas)


class NewTensor(NamedTuple):
    meta: Meta
    view_of: int | None  # the position of an operand


class SameTensor(NamedTuple):
    operand: int


class NumberFromData(NamedTuple):
    cls: type


class Group(NamedTuple):
    cls: type
    items: list[Result]


type Result = "NewTensor | SameTensor | NumberFromData | Group | object"
"""Anything else is a constant."""


class Prediction(NamedTuple):
    result: Result
    has_tensors: bool
    written: dict[int, Meta]  # the operands that it changes, with their metadata afterwards
    behaviour: Behaviour
    is_opaque: bool  # whether it holds for these very operands only


def is_out_of_memory(error: BaseException | None) -> bool:
    """The CPU's allocator raises a plain RuntimeError."""
    return isinstance(error, MemoryError) or any(text in str(error) for text in ("out of memory", "allocate memory"))
