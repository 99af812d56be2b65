"""Predicts operations whose shapes depend on data, with torch's unbacked symbols.

Each prediction gets symbols of its own, so what a fake kernel assumes of one never reaches a later operation.
"""

import functools
import math
from typing import Any

import torch

from tracer import internals
from tracer.errors import Unsupported
from tracer.graph import fakes
from tracer.graph.behaviour import Behaviour, Observer
from tracer.graph.isolation import Isolated
from tracer.graph.metas import FROM_DATA, Meta, Metas, size_key
from tracer.graph.operation import NumberFromData, Operation, Prediction, Result
from tracer.graph.summary import summarize
from tracer.graph.wrappers import Wrapper
from tracer.heap.kinds import is_wrapper

_NUMBER_CLASSES: dict[type, type] = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}


def depends_on_data(error: Exception) -> bool:
    """Whether fake tensors failed for want of values."""
    is_unallocated = "data is not allocated" in str(error) or "Cannot access data pointer" in str(error)
    return isinstance(error, internals.NEED_VALUES) or is_unallocated


def with_sample(operation: Operation, sample: int, *kinds: type) -> Operation:
    """`operation`, with `sample` for each number that the graph computes, or for those of `kinds`."""

    def is_sampled(number: object) -> bool:
        return isinstance(number, type) and (number in kinds or not kinds)

    def run(tensors: list[torch.Tensor], convert: Any) -> object:
        return operation.run(tensors, lambda number: number(sample) if is_sampled(number) else convert(number))

    return operation._replace(run=run, numbers=[each for each in operation.numbers if not is_sampled(each)])


def has_fixed_shapes(operation: Operation, predicted: Prediction) -> bool:
    """Whether no number that the graph computes could change the metadata, unless it is given as a size."""
    has_ints = any(each is int for each in operation.numbers)
    behaviour = predicted.behaviour
    return behaviour.dispatches and (behaviour.is_elementwise or (bool(predicted.written) and not has_ints))


class Unknowns:
    def __init__(self, metas: Metas) -> None:
        self._metas = metas

    @functools.cached_property
    def _mode(self) -> fakes.ObservingMode:
        env = internals.ShapeEnv(allow_scalar_outputs=True, allow_dynamic_output_shape_ops=True)
        mode: fakes.ObservingMode = fakes.ObservingMode(env)
        return mode

    def predict(self, operation: Operation) -> Prediction:
        if operation.is_opaque:
            raise Unsupported(f"`{operation.name}` is given sizes that depend on data, inside a transform")
        mode, observer = self._mode, Observer(Behaviour(operation.name))
        env = mode.shape_env
        assert env is not None
        ours: dict[object, torch.SymInt] = {}  # for each symbol of the guard
        theirs: dict[object, torch.SymInt] = {}

        total = env.create_unbacked_symint()  # of the rows in each jagged operand
        env.pending_fresh_unbacked_symbols.clear()
        internals.check(total >= 2)

        def unknown(size: Any, is_size: bool = True) -> Any:
            if size in (float, bool) if isinstance(size, type) else type(size) is int:
                return size if type(size) is int else size(1)
            if size_key(size) in ours:
                return ours[size_key(size)]
            symbol = env.create_unbacked_symint()
            if is_size:
                internals.check(symbol >= 0)
            if type(size) is torch.SymInt:
                ours[size_key(size)], theirs[symbol.node.expr] = symbol, size
            return symbol

        jagged_parts: dict[Meta, torch.Tensor] = {}  # so that jagged operands have the same offsets

        def part(name: str, meta: Meta) -> torch.Tensor:
            is_shared = meta.dtype is torch.int64 and not meta.has_data_sizes
            found = jagged_parts.setdefault(meta, stand_in(meta, is_leaf=True)) if is_shared else None
            shape = tuple([total if size is FROM_DATA and meta.shape[-1] != 0 else size for size in meta.shape])
            return stand_in(Meta(meta.dtype, meta.device, False, shape, ()), True, True) if found is None else found

        def stand_in(meta: Meta, is_leaf: bool = False, is_part: bool = False) -> torch.Tensor:
            if meta.wrapper is not None and meta.has_data_sizes:
                return fakes.make_wrapper(mode, meta, part, is_leaf)
            if meta.has_data_sizes or meta.is_symbolic or is_part:
                shape = tuple([size if size is total else unknown(size) for size in meta.shape])
                strides = tuple([math.prod(shape[dim + 1 :]) for dim in range(len(shape))])
                meta = Meta(meta.dtype, meta.device, meta.requires_grad, shape, strides)
            return fakes.make_fake(mode, meta, is_leaf)

        def known(size: Any) -> Any:
            if type(size) is not torch.SymInt:
                return size
            if size.node.is_nested_int():
                return FROM_DATA
            return int(size.node.expr) if size.node.expr.is_number else theirs.get(size.node.expr, FROM_DATA)

        def meta_of(tensor: torch.Tensor) -> Meta:
            wrapper = Wrapper.of(tensor, lambda _, inner: meta_of(inner)) if is_wrapper(type(tensor)) else None
            if wrapper and not wrapper.is_jagged and not _are_known(tuple(map(known, tensor.shape))):
                raise Unsupported(f"`{operation.name}` makes a wrapper whose shape depends on data")
            if tensor.layout is not torch.strided and not wrapper:
                raise Unsupported(f"`{operation.name}` makes a sparse tensor")
            shape = tuple(map(known, tensor.shape))
            strides = [*map(known, tensor.stride())]
            if any(size is FROM_DATA for size in strides):
                strides = [math.prod(shape[dim + 1 :]) for dim in range(len(shape))] if _are_known(shape) else []
            kind = (tensor.dtype, tensor.device, tensor.requires_grad)
            return self._metas.get(*kind, shape, tuple(strides) if _are_known(shape) else (), wrapper)

        def constant_of(value: object) -> Result:
            return NumberFromData(_NUMBER_CLASSES[type(value)]) if type(value) in _NUMBER_CLASSES else value

        try:
            with env.ignore_fresh_unbacked_symbols():
                operands = [*map(stand_in, operation.metas)]
                histories = [operand.grad_fn for operand in operands]
                numbers = functools.partial(unknown, is_size=False)
                with Isolated(observer), fakes.observing(mode, observer), internals.enable_python_dispatcher():
                    result = operation.run(operands, numbers)
        except Exception as error:
            raise Unsupported(
                f"the result of `{operation.name}` depends on the values in a tensor in a way that is not captured",
                "Keep the work in tensors of fixed shape, with torch.where, torch.cond or a mask.",
            ) from error
        observer.behaviour.can_fail = True  # the sizes may not fit
        observer.behaviour.reads_data = observer.may_depend_on_data
        predicted = summarize(operation, operands, histories, result, observer, meta_of, constant_of)
        has_other_numbers = any(each is float or each is bool for each in operation.numbers)
        if has_other_numbers and not has_fixed_shapes(operation, predicted):
            raise Unsupported(f"a number that was read from a tensor may decide the shape of `{operation.name}`")
        return predicted


def _are_known(shape: tuple[Any, ...]) -> bool:
    return all(size is not FROM_DATA for size in shape)
