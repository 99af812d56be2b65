"""The arguments of one operation, in the forms that the graph, the memo and a prediction need."""

import enum
import operator
from collections.abc import Callable
from typing import Any, Protocol

import numpy
import torch
from torch import fx

from tracer import internals
from tracer.errors import Unsupported
from tracer.facts.lessons import Overrides
from tracer.graph.imitations import for_stand_ins
from tracer.graph.metas import Meta
from tracer.graph.symbols import Symbols
from tracer.heap import kinds
from tracer.heap.heap import Heap
from tracer.heap.values import Bound, Obj, Opaque, Reading, Sym, TensorValue, Value

_CONSTANTS = kinds.SCALARS | {type(...), torch.dtype, torch.device, torch.layout, torch.memory_format}
_PLACEMENTS = "torch.distributed.tensor.placement_types"  # of which each layer has its own
_DTYPES: dict[object, torch.dtype] = {int: torch.int64, float: torch.float64, bool: torch.bool}


class Nodes(Protocol):
    heap: Heap
    symbols: Symbols

    def meta(self, tensor: TensorValue) -> Meta: ...
    def node(self, tensor: TensorValue) -> fx.Node: ...
    def constant_node(self, real: object) -> fx.Node: ...
    def size_node(self, expression: Any) -> fx.Node: ...
    def number_node(self, number: Reading | Sym) -> fx.Node: ...


def as_torch_reads(scalar: object, is_indexing: bool = False) -> int | float | complex | None:
    """A scalar of NumPy's as the Python number that torch takes it for, or None if there is none."""
    if is_indexing and (type(scalar) is numpy.uint8 or not isinstance(scalar, (numpy.integer, float, complex))):
        return None  # a mask, or an error
    if isinstance(scalar, numpy.bool_):
        return float(scalar)
    number = scalar.item() if isinstance(scalar, (numpy.integer, numpy.floating, numpy.complex128)) else None
    return number if type(number) in (int, float, complex) else None


class Operands:
    __slots__ = ("_graph", "constants", "key", "nodes", "numbers", "takes_objects", "tensors")

    def __init__(self, graph: Nodes, target: object, modes: object, takes_objects: bool = False) -> None:
        self._graph = graph
        self.takes_objects = takes_objects  # of any class, from outside
        self.constants: dict[fx.Node, object] = {}
        self.tensors: list[TensorValue] = []
        self.nodes: list[fx.Node] = []  # of the tensors
        self.numbers: list[Any] = []
        self.key: list[object] = [target, modes]

    def convert(self, value: Value) -> Any:
        graph = self._graph
        value = graph.heap.force(value)
        if type(value) is TensorValue:
            self.key.append(graph.meta(value))
            self.tensors.append(value)
            self.nodes.append(node := graph.node(value))
            return node
        kind = type(value)
        if kind in _CONSTANTS:
            self.key += (kind, value)
            return value
        if type(value) is Reading and value.cls is Opaque and self.key[0] is None:
            return value.node
        if type(value) is Sym or type(value) is Reading:
            return self._convert_number(value)
        if type(value) is slice:
            self.key.append(slice)
            return slice(*map(self.convert, (value.start, value.stop, value.step)))
        if kind is tuple or kind is range or (type(value) is Obj and issubclass(value.cls, (tuple, list))):
            items = graph.heap.contents(value)
            sequence = list if type(items) is list else tuple
            self.key += (sequence, len(items))
            return sequence([self.convert(item) for item in items])
        if type(value) is Obj and value.cls is dict and (self.takes_objects or self.key[0] is None):
            self.key += (dict, *(items := graph.heap.contents(value)))
            return {key: self.convert(item) for key, item in items.items()}
        if self.takes_objects and (source := graph.heap.source_of(value)) is not None:
            return self._constant(graph.heap.gate.pin(source))
        if self.takes_objects and not isinstance(value, (Obj, Bound)):
            return self._constant(value)
        return self.convert(self._plain(value))

    def _constant(self, real: object) -> fx.Node:
        is_value = type(real).__module__ == _PLACEMENTS and type(real).__name__ in ("Shard", "Replicate", "Partial")
        self.key += (type(real), real) if is_value else (object, id(real))
        self.constants[node := self._graph.constant_node(real)] = real
        return node

    def _plain(self, value: Value) -> Value:
        """What torch takes a less usual argument for."""
        if isinstance(value, enum.Enum) and isinstance(value, (int, float, str)):
            return value._value_  # type: ignore[no-any-return]
        number = as_torch_reads(value, is_indexing=self.key[0] in (operator.getitem, operator.setitem))
        if number is not None:
            return number
        if type(value) is Obj and kinds.native_base(value.cls) in (int, float):
            return self._graph.heap.contents(value)  # type: ignore[no-any-return]
        if isinstance(value, type) and type(value) is type(torch.FloatTensor):
            return f"{value.__module__}.{value.__name__}"
        if type(value) is type and value in _DTYPES:
            return _DTYPES[value]
        cls = self._graph.heap.visible_type(value)
        if hasattr(cls, "__torch_function__"):
            self._graph.heap.lessons.expect_overrides(Overrides.TRACED)
        raise Unsupported(f"a tensor operation is given a {cls.__module__}.{cls.__qualname__}")

    def _convert_number(self, number: Sym | Reading) -> Any:
        graph = self._graph
        cls = graph.heap.type_of(number)
        if isinstance(number, Reading) or number.source.is_from_data:
            self.key.append(cls)
            self.numbers.append(cls)
            return graph.number_node(number)
        size = graph.symbols.symint(number) if cls is int else graph.heap.concrete(number)
        if type(size) is not torch.SymInt or size.node.expr.is_number:
            return self.convert(int(size) if cls is int else size)
        self.key.append(size.node.expr)
        self.numbers.append(size)
        return graph.size_node(size.node.expr)

    def runner(self, target: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Callable[..., object]:
        """The `run` of an Operation with these converted arguments. If `target` is None, it is the method `name`."""
        function, tensor_nodes = for_stand_ins(target or getattr(internals.TensorBase, name), name), set(self.nodes)

        def run(tensors: list[torch.Tensor], convert: Callable[[Any], Any]) -> object:
            remaining, numbers = iter(tensors), map(convert, self.numbers)

            def operand(node: Any) -> Any:
                if type(node) is fx.Node:
                    if node in self.constants:
                        return self.constants[node]
                    return next(remaining if node in tensor_nodes else numbers)
                if type(node) is dict:
                    return {key: operand(item) for key, item in node.items()}
                if type(node) is slice:
                    return slice(*map(operand, (node.start, node.stop, node.step)))
                return type(node)(map(operand, node)) if type(node) in (list, tuple) else node

            return function(*operand(args), **{key: operand(each) for key, each in kwargs.items()})

        return run
