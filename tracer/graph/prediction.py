"""Runs one operation on fake tensors, and sums up what it does in a form that can be reused."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch._subclasses import fake_tensor

from tracer.errors import Unsupported
from tracer.graph.fakes import Fakes, Meta, Observations, is_ordinary, storage_of
from tracer.graph.symbols import hint

_DEPENDS_ON_DATA = (
    fake_tensor.DataDependentOutputException,
    fake_tensor.DynamicOutputShapeException,
)
_fake_log = logging.getLogger(fake_tensor.__name__)

Run = Callable[[list[torch.Tensor], bool], Any]
"""Calls the operation on the given tensors, with symbolic sizes or with their present values."""


class NewTensor(NamedTuple):
    meta: Meta
    view_of: int | None  # the position of an operand


class SameTensor(NamedTuple):
    operand: int


class Group(NamedTuple):
    cls: type
    items: list[Any]


class Prediction(NamedTuple):
    result: Any  # a NewTensor, a SameTensor, a Group or a constant
    has_tensors: bool
    written: dict[int, Meta]  # the operands that it changes, with their metadata afterwards
    seen: Observations
    is_unique: bool  # whether it holds for these very operands only


class OperationFails(Exception):
    """The operation raises `error` on any tensors with this metadata."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def is_in_place(name: str) -> bool:
    if name.startswith("__"):
        return name == "__setitem__" or name in _IN_PLACE_OPERATORS
    return (
        name.endswith("_")
        and name not in ("and_", "or_")
        or f"__{name}__" in _IN_PLACE_OPERATORS
        or name == "setitem"
    )


_IN_PLACE_OPERATORS = frozenset(
    f"__i{name}__"
    for name in "add sub mul div truediv floordiv mod pow matmul and or xor lshift rshift".split()
)


def predict(
    fakes: Fakes, name: str, run: Run, metas: list[Meta], may_write: bool, unique: bool
) -> Prediction:
    mode, seen = fakes.mode, Observations()
    operands = fakes.operands(metas, fresh=may_write)
    was_disabled, _fake_log.disabled = _fake_log.disabled, True
    try:
        with mode:
            mode.seen = seen
            result = run(operands, True)
    except Exception as error:
        failure = error
    else:
        return _summarize(fakes, operands, result, seen, may_write, unique)
    finally:
        mode.seen, _fake_log.disabled = None, was_disabled
    raise _explain(name, failure, run, metas, unique)


def _summarize(
    fakes: Fakes,
    operands: list[torch.Tensor],
    result: Any,
    seen: Observations,
    may_write: bool,
    unique: bool,
) -> Prediction:
    storages = list(map(storage_of, operands))
    positions = {id(operand): position for position, operand in enumerate(operands)}
    written = {position for position, storage in enumerate(storages) if storage in seen.written}
    if may_write and not written and operands and result is operands[0]:
        written = {0}  # only its autograd state has changed
    metas: list[Meta] = []
    has_tensors = False

    def describe(value: Any) -> Any:
        nonlocal has_tensors
        if isinstance(value, torch.Tensor):
            has_tensors = True
            if id(value) in positions:
                return SameTensor(positions[id(value)])
            storage = storage_of(value)
            view_of = storages.index(storage) if storage in storages else None
            metas.append(fakes.meta_of_result(value, unique))
            return NewTensor(metas[-1], view_of)
        if isinstance(value, (tuple, list)):
            return Group(type(value), list(map(describe, value)))
        return value

    described = describe(result)
    after = {position: fakes.meta_of_result(operands[position], unique) for position in written}
    return Prediction(
        described,
        has_tensors,
        after,
        seen,
        not all(map(is_ordinary, operands)) or any(meta.is_unique for meta in metas),
    )


def _explain(name: str, error: Exception, run: Run, metas: list[Meta], unique: bool) -> Exception:
    """Tell the user's mistake, in the words of the real operation, from a limit of fake tensors."""
    if isinstance(error, _DEPENDS_ON_DATA) or "DataDependent" in type(error).__name__:
        return Unsupported(
            f"the result of `{name}` depends on the values in a tensor",
            "Keep the work in tensors of fixed shape, with torch.where, torch.cond or a mask.",
        )
    is_aten_check = isinstance(
        error, (RuntimeError, IndexError, TypeError, ValueError, AssertionError)
    )
    is_symbolic = any(torch.SymInt in map(type, meta.shape) for meta in metas)
    if (
        is_aten_check
        and not unique
        and not is_symbolic
        and not any(meta.is_unique for meta in metas)
    ):
        with torch.random.fork_rng(devices=[]):
            try:
                run([_zeros_like(meta) for meta in metas], False)
            except Exception as real:
                if not isinstance(real, torch.linalg.LinAlgError):
                    return OperationFails(real)
    first_line = str(error).partition("\n")[0]
    return Unsupported(f"`{name}` cannot be run on fake tensors: {first_line}")


def _zeros_like(meta: Meta) -> torch.Tensor:
    shape, stride = [*map(hint, meta.shape)], [*map(hint, meta.stride)]
    real = torch.empty_strided(shape, stride, dtype=meta.dtype, device=meta.device)
    return real.fill_(0).requires_grad_(meta.requires_grad)
