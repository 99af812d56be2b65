"""Predicts an operation on small jagged tensors by trials with rows of two lengths. What then differs is from data.

Unbacked symbols are far slower, and are left for whatever the trials leave in doubt.
"""

import functools
from typing import Any

import torch

from tracer import internals
from tracer.graph import fakes
from tracer.graph.behaviour import Behaviour, Observer
from tracer.graph.isolation import Isolated
from tracer.graph.metas import FROM_DATA, Meta, Metas
from tracer.graph.operation import Operation, Prediction
from tracer.graph.summary import summarize
from tracer.graph.traits import traits_of
from tracer.graph.wrappers import Wrapper
from tracer.heap.kinds import is_wrapper


def predict_by_trials(operation: Operation, metas: Metas) -> Prediction | None:
    def meta_of(first: Any, second: Any) -> Meta:
        is_jagged = is_wrapper(type(second))
        wrapper = Wrapper.of(second, lambda name, part: meta_of(getattr(first, name), part)) if is_jagged else None
        sizes = zip(first.shape, second.shape, strict=True)
        shape = tuple([size if type(size) is int and size == other else FROM_DATA for size, other in sizes])
        strides = () if FROM_DATA in shape else second.stride()
        if strides and strides != first.stride():
            raise fakes.Inconclusive
        return metas.get(second.dtype, second.device, second.requires_grad, shape, strides, wrapper)

    if operation.may_write or operation.numbers or operation.is_foreign or operation.is_opaque:
        return None
    results, observer = [], Observer(Behaviour(operation.name))
    observer.behaviour.can_fail = True  # the rows of two operands may differ
    try:
        for length in (2, 3):
            operands = _samples(operation, length)
            histories, observer.saved = [operand.grad_fn for operand in operands], set()
            with Isolated(observer), fakes.on_trial(observer):
                results.append(operation.run(operands, lambda number: number))
        both = functools.partial(meta_of, results[0])
        is_one_tensor = isinstance(results[1], torch.Tensor)
        return summarize(operation, operands, histories, results[1], observer, both) if is_one_tensor else None
    except Exception:
        return None


def _samples(operation: Operation, length: int) -> list[torch.Tensor]:
    @functools.cache  # so that operands with like offsets have the same
    def offsets(meta: Meta) -> torch.Tensor:
        return internals.as_spare_offsets(torch.arange(meta.shape[0], dtype=meta.dtype, device="cpu") * length)

    def zeros(meta: Meta) -> torch.Tensor:
        if meta.is_symbolic or not fakes.suits_trial(traits_of(operation.name), [meta], operation.constants):
            raise fakes.Inconclusive
        return fakes.make_zeros(meta)

    def jagged(meta: Meta, wrapper: Wrapper[Meta]) -> torch.Tensor:
        parts = dict(wrapper.tensors)
        if not wrapper.is_jagged or "_lengths" in parts or any(each.is_symbolic for each in parts.values()):
            raise fakes.Inconclusive

        def part(name: str, of: Meta) -> torch.Tensor:
            if name == "_offsets":
                return offsets(of)
            extent = length * (parts["_offsets"].shape[0] - 1 if name == "_values" else 1)
            dense = torch.empty([extent if size is FROM_DATA else size for size in of.shape], device="meta")
            return zeros(Meta(of.dtype, of.device, False, dense.shape, dense.stride()))

        return wrapper.build(part, (), ()).detach().requires_grad_(meta.requires_grad)

    return [jagged(meta, meta.wrapper) if meta.wrapper else zeros(meta) for meta in operation.metas]
