"""Runs one operation on stand-ins for its tensors, and sums up what it does in a form that can be reused."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import fake_tensor

from tracer.errors import Unsupported
from tracer.graph import trials
from tracer.graph.fakes import Fakes, Meta
from tracer.graph.observations import Observations, storage_of
from tracer.graph.symbols import hint

_DEPENDS_ON_DATA = (fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException)
_fake_log = logging.getLogger(fake_tensor.__name__)

Run = Callable[[list[torch.Tensor], Callable[[Any], Any]], Any]
"""Calls the operation on the given tensors, with each symbolic size passed through the function."""


def _as_it_is(size: Any) -> Any:
    return size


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


class NeedsStaticSizes(Unsupported):
    """The operation works, but not on fake tensors with symbolic sizes."""


class OperationFails(Exception):
    """The operation raises `error` on any tensors with this metadata."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def is_out_of_memory(error: BaseException | None) -> bool:
    """The CPU's allocator raises a plain RuntimeError."""
    return isinstance(error, MemoryError) or any(text in str(error) for text in ("out of memory", "allocate memory"))


def is_in_place(name: str) -> bool:
    if name.startswith("__"):
        return name == "__setitem__" or name in _IN_PLACE_OPERATORS
    return (
        (name.endswith("_") and name not in ("and_", "or_"))
        or f"__{name}__" in _IN_PLACE_OPERATORS
        or name == "setitem"
    )


_IN_PLACE_OPERATORS = frozenset(
    f"__i{name}__" for name in "add sub mul div truediv floordiv mod pow matmul and or xor lshift rshift".split()
)


class Question(NamedTuple):
    name: str
    run: Run
    metas: list[Meta]
    constants: list[object]  # among them, the present value of each symbolic size
    may_write: bool
    wraps_tensors: bool  # whether a transform is active, whose tensors a Meta does not describe
    is_static: bool


def predict(fakes: Fakes, question: Question) -> Prediction:
    if question.wraps_tensors:
        predicted = None
    elif question.is_static:
        predicted = _on_zeros(fakes, question)
    else:
        predicted = _keeping_sizes_symbolic(fakes, question)
    return predicted or _on_fakes(fakes, question)


def _on_zeros(fakes: Fakes, question: Question) -> Prediction | None:
    if not trials.suits_trial(question.name, question.metas, question.constants):
        return None
    operands, seen = _stand_ins(question.metas, "zeros", trials.zeros_like, question.may_write), Observations()
    try:
        with trials.TrialMode(seen):
            result = question.run(operands, _as_it_is)
    except trials.Inconclusive:
        return None
    except Exception as error:
        if seen.dispatched and not seen.can_fail:  # so the zeros are not to blame
            raise OperationFails(error) from None
        return None
    predicted = _summarize(fakes, question, operands, result, seen)
    return None if predicted.is_unique else predicted


def _keeping_sizes_symbolic(fakes: Fakes, question: Question) -> Prediction | None:
    """Many of ATen's composite kernels fix the sizes that they read, and their Python versions do not.

    Those may copy where ATen aliases, so they only count where both make the same new tensors at today's sizes.
    """
    if question.may_write or any(meta.is_unique for meta in question.metas):
        return None
    at_hints = question._replace(
        run=lambda tensors, _: question.run(tensors, hint), metas=[*map(fakes.at_hints, question.metas)]
    )
    expected = _on_zeros(fakes, at_hints) or _on_fakes(fakes, at_hints)
    metas = _new_tensors(expected)
    if not metas:
        return None
    with enable_python_dispatcher(), contextlib.suppress(Unsupported):
        predicted = _on_fakes(fakes, question)
        if type(predicted.result) is type(expected.result) and [*map(fakes.at_hints, _new_tensors(predicted))] == metas:
            predicted.seen.can_fail |= expected.seen.can_fail
            predicted.seen.is_random |= expected.seen.is_random
            if type(expected.result) is Group:
                return predicted._replace(result=Group(expected.result.cls, predicted.result.items))
            return predicted
    return None


def _new_tensors(predicted: Prediction) -> list[Meta]:
    """The results of an operation that only makes tensors. Empty for any other."""
    results = predicted.result.items if type(predicted.result) is Group else [predicted.result]
    are_new = all(type(each) is NewTensor and each.view_of is None for each in results)
    return [each.meta for each in results] if are_new and not (predicted.written or predicted.is_unique) else []


def _on_fakes(fakes: Fakes, question: Question) -> Prediction:
    mode, seen = fakes.mode, Observations()
    operands = _stand_ins(question.metas, "fakes", fakes.make, question.may_write)
    was_disabled, _fake_log.disabled = _fake_log.disabled, True
    try:
        with mode:
            mode.seen = seen
            result = question.run(operands, _as_it_is)
    except Exception as error:
        failure = error
    else:
        return _summarize(fakes, question, operands, result, seen)
    finally:
        mode.seen, _fake_log.disabled = None, was_disabled
    raise _explain(question, failure)


def _stand_ins(
    metas: list[Meta], kind: str, make: Callable[[Meta, bool], torch.Tensor], fresh: bool
) -> list[torch.Tensor]:
    """A distinct tensor for each Meta. Fresh ones may be changed in place."""
    used: dict[Meta, int] = {}
    tensors = []
    for meta in metas:
        if fresh and not meta.is_unique:
            tensors.append(make(meta, False))
            continue
        index = used[meta] = 0 if meta.is_unique else used.get(meta, -1) + 1
        kept: list[torch.Tensor] = getattr(meta, kind)
        if index == len(kept):
            kept.append(make(meta, True))
        tensors.append(kept[index])
    return tensors


def _summarize(
    fakes: Fakes, question: Question, operands: list[torch.Tensor], result: Any, seen: Observations
) -> Prediction:
    may_write, unique = question.may_write, question.wraps_tensors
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
        described, has_tensors, after, seen, unique or any(meta.is_unique for meta in question.metas + metas)
    )


def _explain(question: Question, error: Exception) -> Exception:
    """Tell the user's mistake, in the words of the real operation, from a limit of fake tensors."""
    name, metas = question.name, question.metas
    if isinstance(error, _DEPENDS_ON_DATA) or "DataDependent" in type(error).__name__:
        return Unsupported(
            f"the result of `{name}` depends on the values in a tensor",
            "Keep the work in tensors of fixed shape, with torch.where, torch.cond or a mask.",
        )
    is_aten_check = isinstance(error, (RuntimeError, IndexError, TypeError, ValueError, AssertionError))
    if is_aten_check and not question.wraps_tensors and not any(meta.is_unique for meta in metas):
        with torch.random.fork_rng(devices=[]):
            try:
                question.run([trials.zeros_like(meta) for meta in metas], hint)
            except Exception as real:
                # The zeros can be singular, and need memory beside the user's own tensors.
                if not type(real).__name__.endswith("LinAlgError") and not is_out_of_memory(real):
                    return OperationFails(real)
    first_line = str(error).partition("\n")[0]
    refusal = Unsupported if question.is_static else NeedsStaticSizes
    return refusal(f"`{name}` cannot be run on fake tensors: {first_line}")
