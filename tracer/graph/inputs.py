"""The inputs of the graph: their guards, and what must be undone if the graph raises."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import fx

from tracer.graph import tensor_facts
from tracer.graph.prediction import OperationFails, Prediction
from tracer.graph.regions import Region
from tracer.graph.symbols import Symbols
from tracer.guards.gate import HOLE, Input
from tracer.heap.heap import Heap
from tracer.heap.values import Sym, TensorValue


class Argument(NamedTuple):
    node: fx.Node
    source: Input
    example: Any


class GraphInputs:
    def __init__(self, heap: Heap, region: Region, symbols: Symbols) -> None:
        self._heap = heap
        self._gate = heap.gate
        self._region = region
        self._symbols = symbols
        self.arguments: list[Argument] = []
        self.at_risk: dict[TensorValue, None] = {}  # written before an op that data can fail
        self.written: dict[TensorValue, bool] = {}  # and whether writing again is harmless
        self.with_new_history: set[TensorValue] = set()  # those of them whose writes autograd records
        self.bare: dict[Input, None] = {}  # tensors that must have no attributes of their own
        self.is_beyond_undoing = False  # whether an op can fail after a write that no copy undoes
        self._has_reshaped = False
        self._tensors: list[TensorValue] = []
        self._unshared: dict[Input, None] = {}
        self._read: set[TensorValue] = set()
        self._guarded: dict[Input, dict[int, int]] = {}  # with their varying dimensions
        self._symbol_nodes: dict[Any, fx.Node] = {}
        self._numbers: dict[object, Argument] = {}

    def guard_tensor(self, tensor: TensorValue) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The shape and strides of an outside tensor, which the guard will check."""
        source = tensor.source
        assert source is not None
        real = source.real
        shape = tuple(real.shape)
        varying = {}
        if not isinstance(real, torch.nn.Parameter):
            varying = self._heap.variation.symbolic_dims(source, shape)
        if (marks := real.__dict__) and self._heap.variation.allows_marks:
            for mark in ("_dynamo_dynamic_indices", "_dynamo_weak_dynamic_indices"):
                varying.update({dim % len(shape): -1 - dim for dim in marks.get(mark, ())})
            for dim in marks.get("_dynamo_static_indices", ()):
                varying.pop(dim % len(shape), None)
        if varying:
            varying = {dim: first for dim, first in varying.items() if shape[dim] > 1}
        self._guarded[source] = varying
        if not varying:
            return shape, real.stride()
        layout = self._symbols.layout(source, varying)
        for symbol in self._symbols.inputs:
            self.symbol_node(symbol)
        return layout

    def _add(self, prefix: str, source: Input, example: Any) -> Argument:
        self.arguments.append(Argument(self._region.placeholder(prefix), source, example))
        return self.arguments[-1]

    def add_tensor(self, tensor: TensorValue) -> fx.Node:
        assert tensor.source is not None
        self._tensors.append(tensor)
        return self._add("arg", tensor.source, tensor.source.real).node

    def add_number(self, number: Sym, dtype: torch.dtype) -> tuple[fx.Node, torch.Tensor]:
        key = (number.source, dtype)
        if key not in self._numbers:
            make, constant = torch.tensor, self._gate.constant
            expression = f"{constant(make)}({self._gate.name(number.source)}, dtype={constant(dtype)}, device='cpu')"
            with torch._C._DisableFuncTorch():
                example = make(number.source.real, dtype=dtype, device="cpu")
            self._numbers[key] = self._add("number", self._gate.derive(example, expression), example)
        return self._numbers[key].node, self._numbers[key].example

    def symbol_node(self, symbol: Any) -> fx.Node:
        if symbol not in self._symbol_nodes:
            symint, source = self._symbols.inputs[symbol]
            node = self._symbol_nodes[symbol] = self._add("size", source, symint).node
            node.meta["example_value"] = symint
        return self._symbol_nodes[symbol]

    def check_write(self, base: TensorValue, target: TensorValue) -> None:
        source = base.source
        assert source is not None
        if target.meta.requires_grad and torch.is_grad_enabled() and source.real.requires_grad:
            source.expect(f"{HOLE}.is_leaf", "is", str(source.real.is_leaf))
            if source.real.is_leaf:
                leaf = torch.zeros(1, requires_grad=True)
                try:
                    (leaf if target is base else leaf[:]).add_(1)
                except RuntimeError as error:
                    raise OperationFails(error) from None

    def expect_unshared(self, tensor: TensorValue) -> bool:
        """Whether `tensor` shares no memory with the others that this was asked about."""
        if tensor.source is not None:
            self._unshared[tensor.source] = None
        return tensor_facts.memory_layout(*(source.real for source in self._unshared)) is None

    def note_operation(self, operands: list[TensorValue], predicted: Prediction, overwrites: bool) -> None:
        if self.written and predicted.seen.can_fail:
            self.is_beyond_undoing = self._has_reshaped or bool(self.with_new_history)
            self.at_risk.update({t: None for t, repeatable in self.written.items() if not repeatable})
        for position in predicted.written:
            base = operands[position].base or operands[position]
            # `requires_grad_` on an alias, which every `torch.func.grad` does, leaves the input alone.
            if base.source is not None and (predicted.seen.written or operands[position] is base):
                before, after = operands[position].meta, predicted.written[position]
                if after.requires_grad and torch.is_grad_enabled():
                    self.with_new_history.add(base)
                if operands[position] is base and (before.shape, before.stride) != (after.shape, after.stride):
                    self._has_reshaped = True
                is_only_use = base not in self._read and operands.count(operands[position]) == 1
                self.written[base] = overwrites and is_only_use
        self._read.update(operands)

    def writes_to_shared_memory(self) -> bool:
        return bool(
            self.written and tensor_facts.memory_layout(*(each.source.real for each in self._tensors if each.source))
        )

    def expect_same_tensors(self) -> None:
        """Record the facts about all tensors. The modes must be as they were at the start."""
        if self._guarded:
            tensor_facts.expect_metadata(self._gate, self._guarded)
        if self.bare:
            tensor_facts.expect_no_attributes(self._gate, list(self.bare))
        may_overlap = [tensor.source for tensor in self._tensors if self.written and tensor.source]
        for sources in (may_overlap, list(self._unshared)):
            if len(sources) > 1:
                tensor_facts.expect_memory_layout(self._gate, sources)
