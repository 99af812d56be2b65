"""Sums up one run of an operation on stand-ins, in a form that holds for any like operands."""

from collections.abc import Callable
from typing import Any

import torch

from tracer.graph.behaviour import Observer, storage_of
from tracer.graph.metas import Meta
from tracer.graph.operation import Group, NewTensor, Operation, Prediction, Result, SameTensor


def summarize(
    operation: Operation,
    operands: list[torch.Tensor],
    histories: list[Any],
    result: object,
    observer: Observer,
    meta_of: Callable[[torch.Tensor], Meta],
    constant_of: Callable[[Any], Result] = lambda constant: constant,
) -> Prediction:
    """`histories` are the `grad_fn` that each operand had before the run."""
    behaviour = observer.behaviour
    storages = [*map(storage_of, operands)]
    positions = {id(operand): position for position, operand in enumerate(operands)}
    written = [position for position, storage in enumerate(storages) if storage in observer.written]
    if operation.may_write and not written and operands and result is operands[0] and not operation.is_foreign:
        written = [0]  # only its autograd state has changed, or the later parts of a wrapper
    made: list[torch.Tensor] = []
    metas: list[Meta] = []
    has_tensors = False

    def describe(value: object) -> Result:
        nonlocal has_tensors
        if isinstance(value, (tuple, list)):
            return Group(type(value), [*map(describe, value)])
        if not isinstance(value, torch.Tensor):
            return constant_of(value)
        has_tensors = True
        position = positions.get(id(value))
        if position is not None and (position in written or not operation.is_foreign):
            return SameTensor(position)
        storage = storage_of(value)
        made.append(value)
        metas.append(meta_of(value))
        return NewTensor(metas[-1], storages.index(storage) if storage in storages else None)

    described = describe(result)
    behaviour.writes = tuple(written)
    makes_data_sizes = any(meta.has_data_sizes for meta in metas) and not operation.has_data_sizes
    behaviour.reads_data |= makes_data_sizes and not operation.numbers
    if observer.saved:
        everything = enumerate([*storages, *map(storage_of, made), *observer.saved])
        behaviour.saves = frozenset([position for position, storage in everything if storage in observer.saved])
    if torch.is_grad_enabled():
        ends = [*made, *map(operands.__getitem__, written)]
        behaviour.flows = tuple([_reached(each, operands, histories, operation.is_opaque) for each in ends])
    is_opaque = operation.is_opaque or any(meta.is_opaque for meta in metas)
    return Prediction(described, has_tensors, {p: meta_of(operands[p]) for p in written}, behaviour, is_opaque)


def _reached(end: torch.Tensor, operands: list[torch.Tensor], histories: list[Any], is_opaque: bool) -> tuple[int, ...]:
    """The positions of the operands to which autograd would take a gradient from `end`."""
    if end.grad_fn is None:
        return ()
    candidates = [position for position, operand in enumerate(operands) if operand.requires_grad]
    if is_opaque or (len(candidates) == 1 and operands[candidates[0]] is not end):
        return tuple(candidates)
    starts = {id(operands[p] if histories[p] is None else histories[p]): p for p in candidates}
    reached: set[int] = set()
    nodes = [end.grad_fn]
    for node in nodes:
        position = starts.get(id(getattr(node, "variable", node)))
        if position is not None:
            reached.add(position)
        else:
            nodes += [each for each, _ in node.next_functions if each is not None and each not in nodes]
    return tuple(sorted(reached))
