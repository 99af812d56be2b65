"""Adds tensor operations to the graph, and keeps track of what they alias and change."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy
import torch
from torch import fx

from tracer.errors import GiveUp, Recapture, Unsupported
from tracer.graph import prediction
from tracer.graph.fakes import Fakes, Meta, is_ordinary
from tracer.graph.inputs import GraphInputs
from tracer.graph.modes import Modes, Settings
from tracer.graph.prediction import Group, NewTensor, Prediction, Question, SameTensor
from tracer.graph.regions import Region
from tracer.graph.symbols import Symbols, hint
from tracer.heap import kinds
from tracer.heap.heap import Heap
from tracer.heap.values import Obj, Sym, TensorValue, Value
from tracer.settings import config

_CONSTANTS = kinds.SCALARS | {type(...), torch.dtype, torch.device, torch.layout, torch.memory_format}
_OVERWRITES = frozenset({"copy_", "index_copy_", "fill_", "zero_", "setitem", "__setitem__"})

QUERIES = frozenset(
    "size dim ndimension numel nelement stride element_size is_contiguous is_floating_point "
    "is_complex is_signed is_conj is_neg is_same_size get_device type getattr result_type "
    "promote_types can_cast has_names is_batchedtensor is_gradtrackingtensor "
    "is_functorch_wrapped_tensor maybe_get_level maybe_get_bdim".split()
)
"""Operations whose answer follows from the metadata that is guarded."""


class TracingBackend(Exception):
    """A backend traces the graph, so autograd cannot see its intermediate tensors."""


def keep_autograd(tensor: torch.Tensor) -> None:
    """Marks a graph that is only right if autograd records its operations one by one."""
    if type(tensor).__module__.startswith("torch._subclasses"):
        raise TracingBackend


def _spelling(target: Any, name: str) -> tuple[str, Any]:
    """The graph's source calls things by name, so one that Python shadows is spelled as ATen's."""
    if target is None:
        is_shadowed = name in vars(torch.Tensor)
    else:
        is_shadowed = vars(torch).get(name) is not target and getattr(torch._C._VariableFunctions, name, None) is target
    if is_shadowed and hasattr(torch.ops.aten, name):
        return "call_function", getattr(torch.ops.aten, name)
    return ("call_method", name) if target is None else ("call_function", target)


def _as_torch_reads(scalar: Any, is_indexing: bool) -> Any:
    """A scalar of NumPy's as the Python number that torch takes it for, or None if there is none."""
    if is_indexing and (type(scalar) is numpy.uint8 or not isinstance(scalar, (numpy.integer, float, complex))):
        return None  # a mask, or an error
    if isinstance(scalar, numpy.bool_):
        return float(scalar)
    return scalar.item() if isinstance(scalar, (numpy.integer, numpy.floating, numpy.complex128)) else None


class _Operands:
    """The arguments of one operation, in the forms that the graph and the memo need."""

    __slots__ = ("key", "recorder", "sizes", "tensors")

    def __init__(self, recorder: Recorder, target: object) -> None:
        self.recorder = recorder
        self.tensors: list[TensorValue] = []
        self.sizes: list[Any] = []
        self.key: list[object] = [target, recorder.modes.key]

    def convert(self, value: Value) -> Any:
        recorder = self.recorder
        value = recorder.heap.force(value)
        kind = type(value)
        if kind is TensorValue:
            self.key.append(value.meta or recorder.meta(value))
            self.tensors.append(value)
            return recorder.node(value)
        if kind in _CONSTANTS:
            self.key += (kind, value)
            return value
        if kind is Sym:
            return self._convert_number(value)
        if kind is slice:
            self.key.append(slice)
            return slice(*map(self.convert, (value.start, value.stop, value.step)))
        if kind is tuple or kind is range or (kind is Obj and issubclass(value.cls, (tuple, list))):
            items = recorder.heap.contents(value)
            sequence = list if type(items) is list else tuple
            self.key += (sequence, len(items))
            return sequence([self.convert(item) for item in items])
        if issubclass(kind, enum.Enum) and issubclass(kind, (int, float, str)):
            return self.convert(value._value_)
        if issubclass(kind, numpy.generic):
            number = _as_torch_reads(value, is_indexing=self.key[0] in (operator.getitem, operator.setitem))
            if type(number) in (int, float, complex):
                return self.convert(number)
        if kind is Obj and kinds.native_base(value.cls) in (int, float):
            return self.convert(recorder.heap.contents(value))
        if kind is type(torch.FloatTensor):
            return self.convert(f"{value.__module__}.{value.__name__}")
        if value is int or value is float or value is bool:
            return self.convert({int: torch.int64, float: torch.float64, bool: torch.bool}[value])
        cls = recorder.heap.visible_type(value)
        raise Unsupported(f"a tensor operation is given a {cls.__module__}.{cls.__qualname__}")

    def _convert_number(self, number: Sym) -> Any:
        real, recorder = number.source.real, self.recorder
        if type(real) is not int or real.bit_length() > 61:
            return self.convert(recorder.heap.concrete(number))
        size = recorder.symbols.symint(number)
        if type(size) is int or size.node.expr.is_number:
            return self.convert(int(size))
        self.key.append(size.node.expr)
        self.sizes.append(size)
        return recorder.size_node(size.node.expr)


class Recorder:
    def __init__(self, heap: Heap, backend_traces: bool) -> None:
        self.heap = heap
        self.backend_traces = backend_traces
        self.symbols = Symbols(heap.gate, heap.variation)
        self.fakes = Fakes(self.symbols)
        self.modes = Modes(heap.gate)
        self.main = self.region = Region(None, 0)
        self.inputs = GraphInputs(heap, self.main, self.symbols)
        self.metas: dict[fx.Node, Meta] = {}
        self.operations = 0
        self.random_operations = 0
        self.can_fail = False
        self.is_unfused = False  # whether it must run operation by operation, whatever the backend
        self.random_nodes: list[fx.Node] = []
        self.copies_of_views: set[TensorValue] = set()  # which may not leave the graph
        self._views: dict[fx.Node, list[fx.Node]] = {}  # of each tensor that owns its memory
        self.writes: set[tuple[fx.Node, fx.Node]] = set()  # each operation in place, with what it writes to
        self.last_write = 0  # the step of the last operation in place
        self.regions = {self.main.graph: self.main}
        self._keeps_autograd = False
        self._memo: dict[object, Prediction] = {}

    def meta(self, tensor: TensorValue) -> Meta:
        if tensor.meta is None:
            assert tensor.source is not None
            real = tensor.source.real
            self.modes.expect_same_state()
            if not is_ordinary(real):
                raise Unsupported("sparse, nested, quantized and conjugated inputs are not captured")
            tensor.meta = self.fakes.meta(real, *self.inputs.guard_tensor(tensor))
        return tensor.meta  # type: ignore[no-any-return]

    def node(self, tensor: TensorValue) -> fx.Node:
        if tensor.node is None:
            meta = self.meta(tensor)
            tensor.node = self.inputs.add_tensor(tensor)
            self.metas[tensor.node] = meta
            if self.modes.has_outer_dual_level:
                self.require_autograd(tensor, "forward-mode AD around a compiled function")
        node: fx.Node = tensor.node
        if node.graph is self.region.graph:
            return node
        home = self.regions[node.graph]
        if home.is_finished:
            raise Recapture(home.step, Unsupported("a tensor leaves a subgraph other than as a result"))
        return self.region.reach(node)

    def enter_region(self) -> None:
        """Begin a subgraph, which may not change anything that is older than it."""
        self.set_modes()
        self.region = Region(self.region, self.heap.step)
        self.regions[self.region.graph] = self.region
        self.region.outer_state = (self.heap.barrier, self.modes.current())
        self.heap.barrier = self.heap.step

    def leave_region(self, result: Any) -> Region:
        region = self.region
        assert region.parent is not None
        self.heap.barrier, settings = region.outer_state
        if self.modes.current() != self.modes.initial | settings:
            raise Unsupported("a subgraph leaves one of torch's modes changed")
        self.set_modes()
        region.finish(result)
        self.region = region.parent
        return region

    def new_tensor(self, node: fx.Node, meta: Meta, base: TensorValue | None = None) -> TensorValue:
        tensor = TensorValue(torch.Tensor, self.heap.step)
        tensor.node, tensor.meta = node, meta
        self.metas[node] = meta
        if base is not None:
            tensor.base = base.base or base
            self.note_view(tensor)
            if node.name.startswith(("detach", "data")):
                return tensor
            tensor.viewed = viewed = base.viewed or base
            if not viewed.meta.requires_grad:
                viewed.views += (tensor,)
        return tensor

    def note_view(self, tensor: TensorValue) -> None:
        if tensor.base is not None:
            self._views.setdefault(tensor.base.node, []).append(tensor.node)

    def aliases(self, node: fx.Node) -> list[fx.Node]:
        """A tensor that owns its memory, and its views."""
        return [node, *self._views.get(node, ())]

    def shows_its_offset(self, node: fx.Node) -> bool:
        """Whether a copy of the tensor, which starts elsewhere in memory, could give other results."""
        return any(user.name.startswith("as_strided") for alias in self.aliases(node) for user in alias.users)

    def number_as_tensor(self, number: Sym, dtype: torch.dtype) -> TensorValue:
        """A float that changes between calls, as a 0-d input."""
        node, real = self.inputs.add_number(number, dtype)
        return self.new_tensor(node, self.fakes.meta(real, (), ()))

    def size_node(self, expression: Any) -> fx.Node:
        from torch.utils._sympy.interp import sympy_interp
        from torch.utils._sympy.reference import PythonReferenceAnalysis

        region = self.region
        if expression not in region.sizes:
            tracer = fx.proxy.GraphAppendingTracer(region.graph)
            symbols = {s: fx.Proxy(region.reach(self.inputs.symbol_node(s)), tracer) for s in expression.free_symbols}
            region.sizes[expression] = sympy_interp(PythonReferenceAnalysis, symbols, expression).node
            if region.first_op is None:
                region.first_op = next((n for n in region.graph.nodes if n.op != "placeholder"), None)
        return region.sizes[expression]

    def require_autograd(self, tensor: TensorValue, feature: str) -> None:
        """Have autograd see each operation, for the sake of `feature`."""
        if self.backend_traces:
            self.stay_unfused_for(tensor)
            raise Unsupported(
                f"{feature} needs autograd to see each operation, and this backend fuses them",
                'Compile with fullgraph=False or with backend="eager".',
            )
        if not self._keeps_autograd:
            self._keeps_autograd = True
            self.region.call(keep_autograd, self.node(tensor))

    def stay_unfused_for(self, tensor: Value) -> None:
        """A break is about to watch the gradient of `tensor`, which a fused graph that used it would hide."""
        if type(tensor) is TensorValue and tensor.source is None and tensor.node.users and tensor.meta.requires_grad:
            self.is_unfused = True

    def set_modes(self, settings: Settings | None = None) -> None:
        """Bring the modes in the graph to `settings`, or to what they are now."""
        changes = self.modes.changes_to(self.modes.current() if settings is None else settings)
        for (setter, *args), setting in changes.items():
            self.region.call(setter, *args, setting)
            if setter is torch.set_autocast_enabled and not setting:
                self.region.call(torch.clear_autocast_cache)

    def emit(self, op: str, target: Any, args: Any, kwargs: Any, name: str) -> fx.Node:
        if self.modes.is_dirty:
            self.set_modes()
        self.operations += 1
        if self.operations > config.max_graph_nodes:
            raise GiveUp(
                f"the graph has more than {config.max_graph_nodes:,} operations",
                "Compile the body of the loop, or raise tracer.config.max_graph_nodes.",
            )
        return self.region.add(op, target, args, kwargs, name)

    def call(self, target: Any, name: str, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
        """Record `target(*args, **kwargs)`. If `target` is None, it is the method `name`."""
        self.modes.expect_same_state()
        operands = _Operands(self, name if target is None else target)
        node_args = tuple([operands.convert(arg) for arg in args])
        node_kwargs = {key: operands.convert(arg) for key, arg in kwargs.items()} if kwargs else {}
        key = (*operands.key, *kwargs)
        predicted = None if self.modes.wraps_tensors else self._memo.get(key)
        if predicted is None:
            try:
                predicted = self._predict(target, name, node_args, node_kwargs, operands, key)
            except prediction.NeedsStaticSizes:
                for size in operands.sizes + [size for tensor in operands.tensors for size in tensor.meta.shape]:
                    int(size)  # which fixes it
                self.fakes.settle(operands.tensors)
                operands.sizes[:] = map(int, operands.sizes)
                predicted = self._predict(target, name, node_args, node_kwargs, operands, key)

        result, tensors, seen = predicted.result, operands.tensors, predicted.seen
        if predicted.written:
            self._check_writes(predicted, tensors)
        elif not predicted.has_tensors and not (seen.dispatched and (result is None or type(result) is Group)):
            if name not in QUERIES:
                raise Unsupported(f"`{name}` gives something that a tensor's metadata does not tell")
            return self._build(result, None, tensors)
        elif type(result) is SameTensor and not seen.dispatched:
            return tensors[result.operand]

        node = self.emit(*_spelling(target, name), node_args, node_kwargs, name)
        if seen.is_random:
            self.random_operations += 1
            self.random_nodes += [node] * (type(result) is NewTensor and self.region is self.main)
        self.can_fail |= seen.can_fail
        self.inputs.note_operation(tensors, predicted, name in _OVERWRITES)
        for position, meta in predicted.written.items():
            self.writes.add((node, tensors[position].node))
            self._update(tensors[position], meta)
        return self._build(result, node, tensors)

    def _predict(self, target: Any, name: str, args: Any, kwargs: Any, operands: _Operands, key: object) -> Prediction:
        tensor_nodes = {self.node(tensor) for tensor in operands.tensors}

        def run(tensors: list[torch.Tensor], convert: Callable[[Any], Any]) -> Any:
            remaining, sizes = iter(tensors), map(convert, operands.sizes)

            def operand(node: Any) -> Any:
                if type(node) is fx.Node:
                    return next(remaining if node in tensor_nodes else sizes)
                if type(node) is slice:
                    return slice(*map(operand, (node.start, node.stop, node.step)))
                return type(node)(map(operand, node)) if type(node) in (list, tuple) else node

            values, keywords = operand(args), {k: operand(v) for k, v in kwargs.items()}
            if target is None:
                return getattr(torch._C.TensorBase, name)(*values, **keywords)
            return target(*values, **keywords)

        metas = [tensor.meta for tensor in operands.tensors]
        is_static = not self.symbols.inputs or not (
            torch.SymInt in map(type, operands.sizes)
            or any(torch.SymInt in map(type, m.shape + m.stride) for m in metas)
        )
        may_write = prediction.is_in_place(name) or "out" in kwargs
        constants = [*operands.key, *map(hint, operands.sizes)]
        question = Question(name, run, metas, constants, may_write, self.modes.wraps_tensors, is_static)
        try:
            predicted = prediction.predict(self.fakes, question)
        except prediction.OperationFails:
            if not is_static:
                for _, source in self.symbols.inputs.values():
                    self.heap.concrete(Sym(source))  # it is only known to fail at these sizes
            raise
        if not predicted.is_unique:
            self._memo[key] = predicted
        return predicted

    def _check_writes(self, predicted: Prediction, tensors: list[TensorValue]) -> None:
        if len({tensors[position] for position in predicted.written}) < len(predicted.written):
            self.is_unfused = True  # a fused `foreach` would update a repeated tensor once
        for position in predicted.written:
            base = tensors[position].base or tensors[position]
            self.heap.check_barrier(base)
            base.written_at = self.last_write = self.heap.step
            if base.source is not None:
                self.inputs.check_write(base, tensors[position])

    def _update(self, tensor: TensorValue, meta: Meta) -> None:
        starts_history = meta.requires_grad and not tensor.meta.requires_grad
        tensor.meta = meta
        if starts_history and not meta.is_unique:
            viewed = tensor.viewed or tensor
            for alias in (viewed, *viewed.views):
                if alias is not tensor and not alias.meta.requires_grad:
                    alias.meta = self.fakes.with_grad(alias.meta, True)

    def _build(self, result: Any, node: fx.Node | None, operands: list[TensorValue]) -> Value:
        kind = type(result)
        if kind is NewTensor:
            assert node is not None
            base = None if result.view_of is None else operands[result.view_of]
            return self.new_tensor(node, result.meta, base)
        if kind is SameTensor:
            return operands[result.operand]
        if kind is not Group:
            return bool(result) if kind is torch.SymBool else self.symbols.value(result)
        items = []
        for index, item in enumerate(result.items):
            is_new = node is not None and type(item) in (NewTensor, Group)
            part = self.region.call(operator.getitem, node, index) if is_new else None
            items.append(self._build(item, part, operands))
        return self.heap.new_sequence(result.cls, items)
