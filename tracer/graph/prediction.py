"""Runs one operation on stand-ins for its tensors, to learn what it does to any with their metadata."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch

from tracer import internals
from tracer.errors import OperationFails, Unsupported
from tracer.graph import fakes
from tracer.graph.behaviour import Behaviour, Observer
from tracer.graph.fakes import ObservingMode, observing
from tracer.graph.isolation import Isolated
from tracer.graph.jagged import predict_by_trials
from tracer.graph.metas import Meta, Metas, hint
from tracer.graph.operation import Group, NewTensor, Operation, Prediction, Result, is_out_of_memory
from tracer.graph.summary import summarize
from tracer.graph.symbols import Symbols
from tracer.graph.traits import Trait, traits_of
from tracer.graph.unknowns import Unknowns, depends_on_data, has_fixed_shapes, with_sample

_MOST_ELEMENTS_TO_EXPLAIN_AN_ERROR = 1 << 26
_CHECKS = (RuntimeError, IndexError, TypeError, ValueError, AssertionError)


class NeedsStaticSizes(Unsupported):
    """The operation works, but not on fake tensors with symbolic sizes."""


class Predictor:
    def __init__(self, metas: Metas, symbols: Symbols) -> None:
        self._metas = metas
        self._symbols = symbols
        self._unknowns = Unknowns(metas)

    @functools.cached_property
    def mode(self) -> ObservingMode:
        return ObservingMode(self._symbols.shape_env) if self._symbols.are_expected else fakes.static_mode()

    def mode_maker(self) -> Callable[[], ObservingMode]:
        """Gives a mode for backends, and holds nothing else of the capture."""
        mode = self.mode if self._symbols.are_expected else None
        return functools.cache(lambda: mode or fakes.StaticMode(internals.ShapeEnv()))

    def fake(self, meta: Meta, is_leaf: bool = True) -> torch.Tensor:
        return fakes.make_fake(self.mode, meta, is_leaf)

    def example(self, meta: Meta) -> torch.Tensor:
        seen: list[torch.Tensor] = []

        def look(given: list[torch.Tensor], _: object) -> torch.Tensor:
            seen.extend(given)
            return given[0]

        if meta.has_data_sizes:
            self.predict(Operation("example", look, [meta], [], [], False, False, True, False))
            return seen[0]
        if not meta.fakes:
            meta.fakes.append(self.fake(meta))
        return meta.fakes[0]

    def predict(self, operation: Operation) -> Prediction:
        if any(each is bool for each in operation.numbers) and self._takes_a_flag(operation):
            raise Unsupported(f"a flag of `{operation.name}` depends on the values in a tensor")
        if operation.has_data_sizes or Trait.MAKES_JAGGED in traits_of(operation.name):
            tried = predict_by_trials(operation, self._metas) if operation.has_wrappers else None
            return tried or self._unknowns.predict(operation)
        if type in map(type, operation.numbers):
            with contextlib.suppress(Unsupported, OperationFails):
                predicted = self.predict(with_sample(operation, 1))
                if has_fixed_shapes(operation, predicted) and not self._takes_a_size(operation, predicted):
                    predicted.behaviour.can_fail = True  # a number can be out of a dtype's range
                    return predicted
            return self._unknowns.predict(operation)
        if operation.wraps_tensors or operation.is_foreign or operation.has_wrappers or operation.is_python:
            return self._on_fakes(operation)
        first = self._keeping_sizes_symbolic if operation.is_symbolic else self._on_zeros
        return first(operation) or self._on_fakes(operation)

    def _takes_a_flag(self, operation: Operation) -> bool:
        try:
            off, on = (self.predict(with_sample(operation, flag, bool)) for flag in (0, 1))
        except OperationFails:
            return True
        return (_all_metas(off.result), off.written) != (_all_metas(on.result), on.written)

    def _takes_a_size(self, operation: Operation, sampled: Prediction) -> bool:
        has_ints = any(each is int for each in operation.numbers)
        other = self.predict(with_sample(operation, 2)) if has_ints else sampled
        return (_all_metas(other.result), other.written) != (_all_metas(sampled.result), sampled.written)

    def _on_zeros(self, operation: Operation) -> Prediction | None:
        """A trial is only believed when nothing in it could depend on the zeros."""
        traits = traits_of(operation.name)
        if Trait.READS_STORAGE in traits or not fakes.suits_trial(traits, operation.metas, operation.constants):
            return None
        observer = Observer(Behaviour(operation.name))
        operands = _stand_ins(operation, "zeros", fakes.make_zeros)
        try:
            predicted = self._run(operation, operands, observer, fakes.on_trial(observer))
        except fakes.Inconclusive:
            return None
        except Exception as error:
            if observer.behaviour.dispatches and not observer.needs_valid_data:  # so the zeros are not to blame
                raise OperationFails(error, is_certain=True) from None
            return None
        return None if predicted.is_opaque else predicted

    def _keeping_sizes_symbolic(self, operation: Operation) -> Prediction | None:
        """Many of ATen's composite kernels fix the sizes that they read, and their Python versions do not.

        Those may copy where ATen aliases, so they only count where both make the same new tensors at today's sizes.
        """
        if operation.may_write or operation.is_opaque:
            return None
        today = [self._metas.resized(meta, hint) for meta in operation.metas]
        at_hints = operation._replace(run=lambda tensors, _: operation.run(tensors, hint), metas=today, numbers=[])
        expected = self._on_zeros(at_hints) or self._on_fakes(at_hints)
        metas = _new_tensors(expected)
        if not metas or expected.behaviour.reads_data:
            return None
        with internals.enable_python_dispatcher(), contextlib.suppress(Unsupported, OperationFails):
            predicted = self._on_fakes(operation)
            result, wanted = predicted.result, expected.result
            found = _new_tensors(predicted)
            if type(result) is type(wanted) and len(found) == len(metas) and all(map(self._agree, found, metas)):
                expected.behaviour.reads_data = predicted.behaviour.reads_data
                is_group = isinstance(result, Group) and isinstance(wanted, Group)
                return expected._replace(result=Group(wanted.cls, result.items) if is_group else result)  # type: ignore[attr-defined]
        return None

    def _agree(self, symbolic: Meta, today: Meta) -> bool:
        return symbolic.has_data_sizes or self._metas.resized(symbolic, hint) is today

    def _on_fakes(self, operation: Operation) -> Prediction:
        observer = Observer(Behaviour(operation.name))
        try:
            operands = _stand_ins(operation, "fakes", self.fake)
            predicted = self._run(operation, operands, observer, observing(self.mode, observer))
            if any(meta.wrapper and meta.is_symbolic for meta in _all_metas(predicted.result)):
                raise NotImplementedError("a wrapper's context could hold symbols")
            return predicted
        except Exception as error:
            failure = error
        if depends_on_data(failure) and not operation.is_opaque:
            return self._unknowns.predict(operation)
        raise _explain(operation, failure, observer)

    def _run(self, operation: Operation, operands: list[torch.Tensor], observer: Observer, mode: Any) -> Prediction:
        histories = [operand.grad_fn for operand in operands]
        with Isolated(observer), mode:
            result = operation.run(operands, lambda number: number)
        meta_of = functools.partial(self._metas.of_result, is_opaque=operation.wraps_tensors)
        return summarize(operation, operands, histories, result, observer, meta_of)


def _all_metas(result: Result) -> list[Meta]:
    if type(result) is Group:
        return [meta for item in result.items for meta in _all_metas(item)]
    return [result.meta] if type(result) is NewTensor else []


def _new_tensors(predicted: Prediction) -> list[Meta]:
    """The results of an operation that only makes tensors. Empty for any other."""
    results = predicted.result.items if type(predicted.result) is Group else [predicted.result]
    metas = [each.meta for each in results if type(each) is NewTensor and each.view_of is None]
    return metas if len(metas) == len(results) and not (predicted.written or predicted.is_opaque) else []


def _stand_ins(operation: Operation, kind: str, make: Callable[[Meta, bool], torch.Tensor]) -> list[torch.Tensor]:
    """A distinct tensor for each operand. Those that may be changed are fresh."""
    used: dict[Meta, int] = {}
    tensors = []
    for meta in operation.metas:
        if (operation.may_write or operation.is_foreign) and not meta.is_opaque:
            tensors.append(make(meta, False))
            continue
        index = used[meta] = 0 if meta.is_opaque else used.get(meta, -1) + 1
        kept: list[torch.Tensor] = getattr(meta, kind)
        if index == len(kept):
            kept.append(make(meta, True))
        tensors.append(kept[index])
    return tensors


def _explain(operation: Operation, error: Exception, observer: Observer) -> Exception:
    """Tell the user's mistake, in the words of the real operation, from a limit of our stand-ins."""
    name = operation.name
    is_foreign = operation.is_foreign or observer.behaviour.is_foreign or operation.is_python
    is_ours_to_run = not (is_foreign or operation.is_opaque or operation.has_wrappers)
    if is_ours_to_run and isinstance(error, _CHECKS) and Trait.READS_STORAGE not in traits_of(name):
        if not fakes.is_small(operation.metas, operation.constants, _MOST_ELEMENTS_TO_EXPLAIN_AN_ERROR):
            if not operation.is_symbolic and not isinstance(error, _LIMITS_OF_FAKES):
                return OperationFails(error, is_certain=False)
        elif (real := _error_for_any_data(operation)) is not None:
            return OperationFails(real, is_certain=not observer.behaviour.dispatches)
    first_line = str(error).partition("\n")[0]
    refusal = NeedsStaticSizes if operation.is_symbolic else Unsupported
    return refusal(f"`{name}` cannot be run on fake tensors: {first_line}")


_LIMITS_OF_FAKES = (NotImplementedError, internals.fake_tensor.UnsupportedOperatorException)


def _error_for_any_data(operation: Operation) -> Exception | None:
    """What the real operation raises on zeros, if it raises the same on ones."""
    errors = []
    for value in (0, 1):
        operands = [fakes.make_zeros(meta, False) for meta in operation.metas]
        with Isolated(Observer(Behaviour(operation.name))), torch.random.fork_rng(devices=[]):
            try:
                for operand in operands if value else ():
                    operand.detach().as_strided([operand.untyped_storage().size() // operand.itemsize], [1]).fill_(1)
                operation.run(operands, hint)
            except Exception as error:
                errors.append(error)
    is_same = len(errors) == 2 and repr(errors[0]) == repr(errors[1])
    return errors[0] if is_same and not is_out_of_memory(errors[0]) else None
