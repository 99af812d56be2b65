"""The inputs of the graph."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from tracer import internals
from tracer.errors import Unsupported
from tracer.facts.gate import Gate
from tracer.facts.inputs import Input
from tracer.facts.tensors import TensorGate, memory_owners
from tracer.graph.captured import Argument
from tracer.graph.metas import FROM_DATA, Meta, Metas
from tracer.graph.regions import Region
from tracer.graph.symbols import Symbols
from tracer.graph.wrappers import HasContext, Wrapper, ragged_dims
from tracer.heap.kinds import is_wrapper


def as_tensor(number: float, dtype: torch.dtype) -> torch.Tensor:
    with internals.DisableFuncTorch():
        return torch.tensor(number, dtype=dtype, device="cpu")


class GraphInputs:
    def __init__(self, gate: Gate, tensors: TensorGate, region: Region, symbols: Symbols, metas: Metas) -> None:
        self._gate = gate
        self._tensors = tensors
        self._region = region
        self._symbols = symbols
        self._metas = metas
        self.arguments: list[Argument] = []
        self._nodes: dict[Input, fx.Node] = {}
        self._tensor_sources: list[Input] = []

    def meta_of(self, source: Input, from_data: Sequence[int] | None = None) -> Meta:
        """The metadata of an outside tensor, which the guard will check."""
        wrapper = self._parts_of(source) if is_wrapper(self._gate.type_of(source)) else None
        if wrapper is not None and wrapper.is_jagged:
            return self._jagged(source, wrapper)
        facts = self._tensors.describe(source, () if wrapper else from_data)
        if facts is None:
            raise Unsupported("sparse, strided nested, quantized and conjugated inputs are not captured")
        shape: tuple[Any, ...] = facts.shape
        strides: tuple[Any, ...] = facts.stride
        if facts.from_data:
            shape, strides = tuple([FROM_DATA if dim in facts.varying else size for dim, size in enumerate(shape)]), ()
        elif facts.varying:
            shape, strides = self._symbols.layout(source, facts)
            for symbol in self._symbols.inputs:
                self.symbol_node(symbol)
        return self._metas.get(facts.dtype, facts.device, facts.requires_grad, shape, strides, wrapper)

    def _parts_of(self, source: Input) -> Wrapper[Meta]:
        gate, real = self._gate, self._gate.example(source)
        has_override = type(real).__torch_function__ is not internals.disabled_torch_function
        if has_override and not internals.enabled_overrides()[0]:
            raise Unsupported("a wrapper with a `__torch_function__` meets a mode, or a subclass that is no wrapper")
        gate.probe(HasContext(Wrapper.of(real, lambda *_: None), [*real.__tensor_flatten__()[0]]), source)
        ragged = ragged_dims(real)
        return Wrapper.of(real, lambda name, _: self.meta_of(gate.attribute(source, name), ragged.get(name, ())))

    def _jagged(self, source: Input, wrapper: Wrapper[Meta]) -> Meta:
        """Its parts and its context tell all the rest."""
        real = self._gate.example(source)
        shape = tuple([size if type(size) is int else FROM_DATA for size in real.shape])
        return self._metas.get(real.dtype, real.device, real.requires_grad, shape, (), wrapper)

    def add(self, source: Input, example: object) -> fx.Node:
        node = self._nodes.get(source)
        if node is None:
            node = self._nodes[source] = self._region.placeholder()
            self.arguments.append(Argument(node, source, example))
        return node

    def add_tensor(self, source: Input) -> fx.Node:
        self._tensor_sources += [] if is_wrapper(self._gate.type_of(source)) else [source]
        return self.add(source, self._gate.example(source))

    def add_number(self, number: Input, dtype: torch.dtype) -> fx.Node:
        """A float that changes between calls, as a 0-d tensor."""
        source = self._gate.derive(as_tensor, number, dtype)
        return self.add(source, self._gate.example(source))

    def symbol_node(self, symbol: Any) -> fx.Node:
        symint, source = self._symbols.inputs[symbol]
        node = self.add(source, symint)
        node.meta["example_value"] = symint
        return node

    def sharing_memory(self) -> dict[fx.Node, fx.Node]:
        """Each tensor that shares the memory of an earlier one, with that one. This costs every call some time."""
        sources = self._tensor_sources
        owners = self._gate.probe(memory_owners, self._gate.pack(sources)) if len(sources) > 1 else None
        nodes = [*map(self._nodes.__getitem__, sources)]
        return {node: nodes[at] for node, at in zip(nodes, owners or (), strict=False) if nodes[at] is not node}
