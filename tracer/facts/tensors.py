"""The gate's questions about tensors. Each is checked for all of them at once, by one pass in C."""

import operator
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from tracer import internals
from tracer.facts.facts import TypeIs
from tracer.facts.gate import Gate
from tracer.facts.inputs import Input
from tracer.facts.variation import Variation

_storage_of = internals.TensorBase.untyped_storage  # torch keeps one Python object for each
_attributes_of = operator.attrgetter("__dict__")
_DYNAMIC_MARKS = ("_dynamo_dynamic_indices", "_dynamo_weak_dynamic_indices")


class TensorFacts(NamedTuple):
    """Only the sizes of the dimensions that do not vary are facts. If any varies, no stride is."""

    dtype: torch.dtype
    device: torch.device
    requires_grad: bool
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    varying: dict[int, int]  # each with a number that it shares with those that have always been equal to it
    from_data: bool  # whether those that vary may be anything, even 0 or 1


def is_ordinary(tensor: torch.Tensor) -> bool:
    """Whether its dtype, device, sizes and strides describe `tensor` in full."""
    is_unusual = tensor.is_nested or tensor.is_quantized or tensor.is_conj() or tensor.is_neg()
    is_wrapped = internals.functorch.is_functorch_wrapped_tensor
    return tensor.layout is torch.strided and not (is_unusual or is_wrapped(tensor))


def memory_owners(*tensors: torch.Tensor) -> list[int] | None:
    """For each tensor, the position of the first that shares its memory. None if no two do."""
    if len({*map(_storage_of, tensors)}) == len(tensors):
        return None
    first: dict[object, int] = {}
    return [first.setdefault(_storage_of(tensor), position) for position, tensor in enumerate(tensors)]


def _have_attributes(*tensors: torch.Tensor) -> bool:
    return any(map(_attributes_of, tensors))


class TensorGate:
    def __init__(self, gate: Gate, variation: Variation) -> None:
        self._gate = gate
        self._variation = variation
        self._described: dict[Input, TensorFacts] = {}
        self._without_attributes: dict[Input, None] = {}

    def describe(self, source: Input, from_data: Sequence[int] | None = None) -> TensorFacts | None:
        """The metadata of an ordinary tensor. If `from_data` is given, just those dimensions vary."""
        real = source._real
        if not is_ordinary(real):
            self._gate.probe(is_ordinary, source)
            return None
        shape = tuple(real.shape)
        varying = self._variation.symbolic_dims(source, shape) if from_data is None else {}
        if varying and isinstance(real, torch.nn.Parameter) and not self._variation.is_near_limit:
            varying = {}
        if from_data is None and (marks := real.__dict__):
            varying.update({dim % len(shape): -1 - dim for mark in _DYNAMIC_MARKS for dim in marks.get(mark, ())})
            for dim in marks.get("_dynamo_static_indices", ()):
                varying.pop(dim % len(shape), None)
        if varying:
            varying = {dim: first for dim, first in varying.items() if shape[dim] > 1}
        if from_data is None:
            from_data = [dim for dim in self._variation.dims_from_data(source) or () if dim < len(shape)]
        varying |= dict.fromkeys(from_data, 0)
        facts = TensorFacts(real.dtype, real.device, real.requires_grad, shape, real.stride(), varying, bool(from_data))
        self._described[source] = facts
        return facts

    def has_no_attributes(self, source: Input) -> bool:
        """If it has some there is no fact, and its `__dict__` must be read."""
        if source._real.__dict__:
            return False
        self._without_attributes[source] = None
        return True

    def file_facts(self) -> None:
        """Record all that has been asked. Torch's modes must be as they were at the start."""
        gate = self._gate
        if self._described:
            check = _Metadata([(type(source._real), facts) for source, facts in self._described.items()])
            for source in self._described:
                if len(source.facts) == 1 and not source.children and type(source.facts[0]) is TypeIs:
                    source.facts = ()  # nothing is loaded through it, so its class can be checked with the rest
            guards = check.make_guards([source._real for source in self._described])
            gate.probe(guards.check, gate.pack(self._described), wording=check)
        if self._without_attributes:
            is_all = self._without_attributes.keys() == self._described.keys()  # so one tuple serves both
            tensors = gate.pack(self._described if is_all else self._without_attributes)
            gate.probe(_have_attributes, tensors, wording=_NoAttributes())


class _NoAttributes:
    def describe(self, paths: Sequence[str]) -> list[str]:
        return [f"{path} has no attributes of its own" for path in paths]

    def explain_failure(self, paths: Sequence[str], values: Sequence[Any]) -> str:
        path = next(path for path, tensor in zip(paths, values, strict=True) if vars(tensor))
        return f"{path} has been given an attribute"


class _Metadata:
    """Torch's guard on tensors, and what it takes to put that into words once they are gone."""

    def __init__(self, rows: list[tuple[type, TensorFacts]]) -> None:
        self._rows = rows
        self._sizes: list[list[int | None]] = [[*facts.shape] for _, facts in rows]
        self._strides: list[list[int | None]] = [[*facts.stride] for _, facts in rows]
        for sizes, strides, (_, facts) in zip(self._sizes, self._strides, rows, strict=True):
            for dim in facts.varying:
                sizes[dim], strides[:] = None, [None] * len(strides)

    def make_guards(self, tensors: list[torch.Tensor]) -> Any:
        sizes, strides = self._sizes, self._strides
        self._guards = internals.guards.TensorGuards(*tensors, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides)
        return self._guards

    def describe(self, paths: Sequence[str]) -> list[str]:
        rows = zip(paths, self._rows, self._sizes, self._strides, strict=True)
        return [
            f"{path} is a {cls.__name__} of {facts.dtype} on {facts.device}, "
            + f"with shape {sizes}, strides {strides} and requires_grad={facts.requires_grad}".replace("None", "any")
            for path, (cls, facts), sizes, strides in rows
        ]

    def explain_failure(self, paths: Sequence[str], values: Sequence[Any]) -> str:
        reason = self._guards.check_verbose(*values, tensor_check_names=[f"#{i}" for i in range(len(values))])
        return re.sub(r"'?#(\d+)'?", lambda match: paths[int(match[1])], str(reason))
