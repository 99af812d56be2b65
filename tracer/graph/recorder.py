"""Records tensor operations: predicts each, adds it to the graph, and makes values of its results."""

import operator
import types
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from tracer import internals
from tracer.errors import OperationFails, Unsupported
from tracer.facts.inputs import Input
from tracer.graph import checks
from tracer.graph.behaviour import Behaviour, is_foreign_op
from tracer.graph.builder import Builder
from tracer.graph.captured import gradient_edges
from tracer.graph.metas import Meta, hint
from tracer.graph.operands import Operands
from tracer.graph.operation import Group, NewTensor, NumberFromData, Operation, Prediction, Result, SameTensor
from tracer.graph.prediction import NeedsStaticSizes
from tracer.graph.traits import Trait, is_in_place
from tracer.heap.heap import Heap
from tracer.heap.values import Reading, Sym, TensorValue, Value
from tracer.machine.frame import Frame

_RECORDED_WHOLE = ("torch.autograd",)
_UNFUSED = {
    Trait.OPTIMIZER_KERNEL: "an optimizer's own kernel is fused already",
    Trait.READS_STORAGE: "it depends on where a tensor lies in memory",
    Trait.MAKES_JAGGED: "it makes a jagged tensor",
    Trait.RESHAPES_IN_PLACE: "it changes the shape of a tensor in place",
}
_MAY_BE_UNFUSED = frozenset({*_UNFUSED, Trait.NEEDS_ITEMS})


def _spelling(target: Any, name: str) -> tuple[str, Any]:
    """The graph's source calls things by name, so one that Python shadows is spelled as ATen's."""
    if target is None:
        is_shadowed = name in vars(torch.Tensor)
    else:
        is_shadowed = vars(torch).get(name) is not target and getattr(internals.functions, name, None) is target
    if is_shadowed and hasattr(torch.ops.aten, name):
        return "call_function", getattr(torch.ops.aten, name)
    return ("call_method", name) if target is None else ("call_function", target)


def _gives_operands(result: Result) -> bool:
    return type(result) is SameTensor or (type(result) is Group and {*map(type, result.items)} == {SameTensor})


class Recorder(Builder):
    def __init__(self, heap: Heap, frames: list[Frame], fuses: bool) -> None:
        super().__init__(heap, frames, fuses)
        self._memo: dict[object, Prediction] = {}

    def call(
        self, target: Any, name: str, args: Sequence[Value], kwargs: dict[str, Value], is_foreign: bool = False
    ) -> Value:
        """Record `target(*args, **kwargs)`. If `target` is None, it is the method `name`."""
        modes = self.modes
        modes.expect_same_state()
        is_python = isinstance(target, (type, types.FunctionType)) and target.__module__ not in _RECORDED_WHOLE
        operands = Operands(self, name if target is None else target, modes.key, is_python or is_foreign)
        node_args = tuple([operands.convert(arg) for arg in args])
        node_kwargs = {key: operands.convert(arg) for key, arg in kwargs.items()} if kwargs else {}
        key = (*operands.key, *kwargs)
        predicted = None if modes.wraps_tensors else self._memo.get(key)
        if predicted is None:
            predicted = self._predict(target, name, node_args, node_kwargs, operands, is_foreign)
            if not predicted.is_opaque and not is_foreign:
                self._memo[key] = predicted

        result, tensors, behaviour = predicted.result, operands.tensors, predicted.behaviour
        if not behaviour.dispatches or not (predicted.has_tensors or predicted.written):
            is_layout_unsure = self._is_layout_unsure(behaviour, tensors, kwargs)
            if Trait.QUERY in behaviour.traits and not predicted.has_tensors and not is_layout_unsure:
                return self._build(result, None, tensors, [])
            if _gives_operands(result) and not predicted.written and not is_layout_unsure:
                return self._build(result, None, tensors, [])
            if not (behaviour.dispatches or predicted.has_tensors or is_layout_unsure):
                raise Unsupported(f"`{name}` gives something that a tensor's metadata does not tell")
        may_lose_rank = Trait.SQUEEZES in behaviour.traits and type(result) is NewTensor and result.meta.has_data_sizes
        if may_lose_rank and self.writes.point_of_no_return is not None:
            raise Unsupported("the values in a tensor decide how many dimensions `squeeze` leaves")
        if predicted.written:
            self._check_writes(predicted, tensors)
        node = self.emit(*_spelling(target, name), node_args, node_kwargs, behaviour, operands.nodes)
        self.writes.note(node, behaviour, tensors, predicted.written)
        is_unusual = behaviour.reads_data or predicted.written or behaviour.warns or operands.numbers
        if is_unusual or not behaviour.traits.isdisjoint(_MAY_BE_UNFUSED):
            self._decide_fusing(node, predicted, operands)
        for position, meta in predicted.written.items():
            self._update(tensors[position], meta, node)
        if may_lose_rank and type(result) is NewTensor:  # it does for a size of 1, and plain Python then takes over
            self.keep_unfused(node, "the values in a tensor decide its result's rank")
            rank = len(result.meta.shape)
            self.notes.barriers.add(self.emit_python(checks.require_rank, (node, rank), "a rank is checked", True))
        if not behaviour.dispatches and not predicted.written and not behaviour.is_foreign and not is_python:
            return self._unsure_result(result, node, tensors)
        return self._build(result, node, tensors, self.notes.ops[node].results)

    def _predict(
        self, target: Any, name: str, args: Any, kwargs: dict[str, Any], operands: Operands, is_foreign: bool
    ) -> Prediction:
        is_foreign |= isinstance(target, (internals.OpOverload, internals.OpOverloadPacket)) and is_foreign_op(target)
        operation = Operation(
            name,
            operands.runner(target, name, args, kwargs),
            [tensor.meta for tensor in operands.tensors],
            operands.numbers,
            [*operands.key, *map(hint, operands.numbers)],
            is_in_place(name) or "out" in kwargs,
            is_foreign,
            operands.takes_objects,
            self.modes.wraps_tensors,
        )
        try:
            predicted = self.predictor.predict(operation)
        except NeedsStaticSizes:
            if not operation.is_symbolic:
                raise
            for tensor in operands.tensors:  # `int` fixes a size
                tensor.meta = tensor.meta if tensor.meta.is_opaque else self.metas.resized(tensor.meta, int)
            operands.numbers[:] = [each if isinstance(each, type) else int(each) for each in operands.numbers]
            if any(tensor.meta.is_symbolic for tensor in operands.tensors):
                raise
            return self._predict(target, name, args, kwargs, operands, is_foreign)
        except OperationFails:
            for _, source in self.symbols.inputs.values() if operation.is_symbolic else ():
                self.heap.concrete(Sym(source))  # it is only known to fail at these sizes
            raise
        behaviour = predicted.behaviour
        if is_foreign:
            behaviour.is_foreign = behaviour.can_fail = behaviour.dispatches = True
        if ("device" in kwargs or name in ("to", "cuda")) and torch.cuda.is_initialized():
            self.modes.read(internals.current_gpu)
        if Trait.ATTENTION in behaviour.traits:
            for getter in internals.ATTENTION_SWITCHES.values():
                self.modes.read(getter)
        return predicted

    @staticmethod
    def _is_layout_unsure(behaviour: Behaviour, tensors: list[TensorValue], kwargs: dict[str, Value]) -> bool:
        """Whether a result depends on strides that no fact vouches for. Only the real kernels know those."""
        if Trait.READS_STRIDES not in behaviour.traits and "memory_format" not in kwargs:
            return False
        tensor = tensors[0]
        return not tensor.meta.is_opaque and (tensor.source is None or tensor.meta.has_data_sizes)

    def _unsure_result(self, result: Result, node: fx.Node, tensors: list[TensorValue]) -> Value:
        if type(result) is SameTensor:
            operand = tensors[result.operand]
            twin = self._new_view(node, operand.meta, operand)
            twin.may_be = operand
            self.notes.ops[node].results.append(node)
            self.notes.copies.add(node)
            if operand.meta.requires_grad:  # in any grad mode, since it is the operand itself
                self.notes.ops[node].behaviour.flows = ((result.operand,),)
                if not torch.is_grad_enabled():
                    self.keep_unfused(node, "it may give a tensor with a history, where grad is off")
            return twin
        if type(result) is NewTensor or (type(result) is Group and NewTensor in map(type, result.items)):
            return self._build(result, node, tensors, self.notes.ops[node].results)
        if tensors[0].meta.has_data_sizes:
            raise Unsupported("the strides of a tensor whose shape depends on data are read")
        self.keep_unfused(node, "the program reads a tensor's strides")
        return self.confirmed(node, self._build(result, None, tensors, []))

    def confirmed(self, node: fx.Node, predicted: Value) -> Value:
        """What `node` is expected to give, which the graph will check. If it once gave something else, then that."""
        question = (self.heap.step, repr(Operands(self, None, None).convert(predicted)))
        answer: Value = self.heap.lessons.answers.get(question, predicted)
        expected = Operands(self, None, None).convert(answer)
        self.emit_python(checks.confirm, (node, expected, question), "a prediction is checked")
        return answer

    def _decide_fusing(self, node: fx.Node, predicted: Prediction, operands: Operands) -> None:
        behaviour, tensors = predicted.behaviour, operands.tensors
        reasons = [reason for trait, reason in _UNFUSED.items() if trait in behaviour.traits]
        if behaviour.warns and not (behaviour.is_foreign or operands.takes_objects or self.modes.wraps_tensors):
            reasons.append("it gives a warning")
        if behaviour.reads_data:
            reasons.append("it reads the values in a tensor")
        if Trait.NEEDS_ITEMS in behaviour.traits and any(tensor.meta.has_data_sizes for tensor in tensors):
            reasons.append("it must raise if the data leaves its operand empty")
        if any(each is float or each is bool for each in operands.numbers):
            reasons.append("it takes a number that was read from a tensor")
        if len({tensors[position] for position in predicted.written}) < len(predicted.written):
            reasons.append("it updates one tensor twice")
        written = [tensors[position] for position in predicted.written]
        if any(it.base and not (it.viewed or it.base.source) and it.base.meta.requires_grad for it in written):
            reasons.append("it writes behind autograd's back to a tensor that has a history")
        if predicted.written and not behaviour.dispatches and not self.modes.wraps_tensors:
            reasons.append("it makes a new leaf for autograd")
        if reasons:
            self.keep_unfused(node, reasons[0])

    def _check_writes(self, predicted: Prediction, tensors: list[TensorValue]) -> None:
        for position in predicted.written:
            target = tensors[position]
            base = target.base or target
            is_resized = predicted.written[position].nbytes != target.meta.nbytes
            is_resized &= Trait.RESHAPES_IN_PLACE not in predicted.behaviour.traits
            if is_resized and (base.source is not None or base is not target):
                raise Unsupported("`out` is resized, and may share its memory")
            self.heap.journal.check_barrier(base)
            if base.born < self.region.step and self.region is not self.main:
                raise Unsupported("a hook writes to a tensor from outside it")
            base.written_at = self.writes.last_step = self.heap.step
            if base.source is not None and predicted.written[position].requires_grad > target.meta.requires_grad:
                self._before_new_history(base.source, predicted.behaviour)
            is_recorded = target.meta.requires_grad and torch.is_grad_enabled()
            if is_recorded and base.meta.requires_grad and self.acts_as_leaf(base):
                leaf = torch.zeros(1, requires_grad=True, device="cpu")
                try:
                    (leaf if target is base else leaf[:]).add_(1)
                except RuntimeError as error:
                    raise OperationFails(error, is_certain=True) from None

    def _before_new_history(self, source: Input, behaviour: Behaviour) -> None:
        """Every view of the same tensor would get one too, and we only know of those that the graph made."""
        if behaviour.dispatches and self.heap.gate.probe(internals.has_views, source):
            raise Unsupported("a write gives a history to an input that is a view, or has views")

    def is_leaf(self, tensor: TensorValue) -> bool:
        """Of a tensor that requires grad."""
        if tensor.source is None or not self.notes.metas[self.node(tensor)].requires_grad:
            return tensor.is_new_leaf
        return bool(self.heap.force(self.heap.member(tensor, "is_leaf")))

    def acts_as_leaf(self, tensor: TensorValue) -> bool:
        """For a write or `retain_grad`, which go by what torch last saw of a view's history."""
        users = filter(None, map(self.notes.ops.get, tensor.node.users if tensor.node else ()))
        is_seen = any(tensor.node in starts for op in users for _, starts in gradient_edges(op))
        if tensor.source and not is_seen and self.heap.gate.probe(internals.has_stale_history, tensor.source):
            raise Unsupported("a view is used whose base has since been given a history")
        return self.is_leaf(tensor)

    def _update(self, tensor: TensorValue, meta: Meta, node: fx.Node) -> None:
        before, tensor.meta = tensor.meta, meta
        if Trait.RESHAPES_IN_PLACE in self.notes.ops[node].behaviour.traits:
            self.notes.barriers.add(node)
            self.notes.reshaped.add(tensor.node)
        if meta.requires_grad and not before.requires_grad and not meta.is_opaque:
            viewed = tensor.viewed or tensor
            for alias in (viewed, *viewed.views):
                if alias is not tensor and not alias.meta.requires_grad:
                    alias.meta = self.metas.with_grad(alias.meta, True)

    def _new_view(self, node: fx.Node, meta: Meta, of: TensorValue) -> TensorValue:
        view, op = self.new_tensor(node, meta, of), self.notes.ops.get(node)
        if of.node in self.notes.unversioned or node.target is internals.data_of:
            self.notes.unversioned.add(node)
        if op is None or Trait.DETACHES not in op.behaviour.traits:
            view.viewed = viewed = of.viewed or of
            if not viewed.meta.requires_grad:
                viewed.views += (view,)
        return view

    def _build(self, result: Result, node: fx.Node | None, operands: list[TensorValue], made: list[fx.Node]) -> Value:
        if type(result) is SameTensor:
            return operands[result.operand]
        if type(result) is Group:
            items = []
            for index, item in enumerate(result.items):
                is_new = node is not None and type(item) in (NewTensor, NumberFromData, Group)
                part = self.region.call(operator.getitem, node, index) if is_new else None
                items.append(self._build(item, part, operands, made))
            return self.heap.new_sequence(result.cls, items)
        if node is None or type(result) not in (NewTensor, NumberFromData):
            return bool(result) if type(result) is torch.SymBool else self.symbols.value(result)
        if type(result) is NumberFromData:
            return Reading(result.cls, self.heap.step, node)
        assert type(result) is NewTensor
        made.append(node)
        if result.view_of is None:
            return self.new_tensor(node, result.meta)
        return self._new_view(node, result.meta, operands[result.view_of])
