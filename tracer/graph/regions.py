"""One fx graph under construction: the main one, or the body of a higher-order op."""

from typing import Any

import torch
from torch import fx

from tracer import internals
from tracer.graph.behaviour import Behaviour
from tracer.graph.modes import Settings
from tracer.heap.values import OUTSIDE, TensorValue


def rename(placeholder: fx.Node, wish: str) -> None:
    name = placeholder.graph._graph_namespace.create_name("module" if wish == "self" else wish, None)
    placeholder.graph._graph_namespace._obj_to_name[placeholder] = name
    for field in ("name", "target"):
        object.__setattr__(placeholder, field, name)  # a node's own hook is slow, and has nothing to do here


class Region:
    def __init__(
        self, parent: Region | None, step: int, outer_barrier: int = OUTSIDE, outer_settings: Settings | None = None
    ) -> None:
        self.parent = parent
        self.step = step
        self.outer_barrier = outer_barrier
        self.outer_tolerated: Any = None
        self.outer_settings = outer_settings or {}
        self.behaviour = Behaviour("subgraph")  # of all its operations together
        self.unfused: str | None = None  # why one of them cannot be fused, if that is so
        self.is_finished = False
        self.graph = fx.Graph()
        self.attributes: dict[str, object] = {}  # subgraphs, and constants that source code could not spell
        self.constants: dict[int, fx.Node] = {}
        self.tensors: list[TensorValue] = []  # that were made in it, unless it is the main one
        self.lifted: dict[fx.Node, fx.Node] = {}  # the parent's node, and our placeholder for it
        self.sizes: dict[Any, fx.Node] = {}  # by sympy expression
        self.first_op: fx.Node | None = None

    def placeholder(self, prefix: str = "arg") -> fx.Node:
        name = f"{prefix}{self.size}"
        return self._insert(fx.Node(self.graph, name, "placeholder", name, (), {}), self.first_op)

    def add(self, op: str, target: Any, args: tuple[Any, ...], kwargs: Any, name: str) -> fx.Node:
        name = f"{name.strip('_') if name.isidentifier() else 'call'}_{self.size}"
        node = self._insert(fx.Node(self.graph, name, op, target, args, kwargs or {}), None)
        if self.first_op is None:
            self.first_op = node
        return node

    def _insert(self, node: fx.Node, before: fx.Node | None) -> fx.Node:
        """What `Graph.create_node` does, less its search for a free name, in a third of the time."""
        graph: Any = self.graph
        graph._graph_namespace._used_names.add(node.name)
        graph._graph_namespace._obj_to_name[node] = node.name
        (before or graph._root)._prepend(node)
        graph._find_nodes_lookup_table.insert(node)
        graph._len += 1
        return node

    @property
    def size(self) -> int:
        return self.graph._len

    def call(self, function: Any, *args: Any, **kwargs: Any) -> fx.Node:
        return self.add("call_function", function, args, kwargs, function.__name__)

    def attach(self, value: object, name: str) -> fx.Node:
        name = f"{name}_{len(self.attributes)}"
        self.attributes[name] = value
        return self.add("get_attr", name, (), None, name)

    def reach(self, node: fx.Node) -> fx.Node:
        """`node` as this graph sees it: one of an enclosing graph becomes an input."""
        if node.graph is self.graph:
            return node
        assert self.parent is not None
        outer = self.parent.reach(node)
        if outer not in self.lifted:
            self.lifted[outer] = self.placeholder("lifted")
            self.lifted[outer].meta.update(outer.meta)
        return self.lifted[outer]

    def order_lifted(self, outer_nodes: list[fx.Node]) -> None:
        """Take exactly these inputs after the operands. The graph must be finished."""
        assert self.first_op is not None
        for outer in outer_nodes:
            self.first_op.prepend(self.reach(outer))

    def finish(self, result: Any) -> None:
        self.add("output", "output", (result,), None, "output")
        self.is_finished = True

    def module(self) -> fx.GraphModule:
        """The graph as a module, whose Python source is only generated if something asks for it."""
        root = torch.nn.Module()
        for name, value in self.attributes.items():
            setattr(root, name, value)
        return internals.LazyGraphModule(root, self.graph)
