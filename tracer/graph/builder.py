"""Adds nodes to the graph and its subgraphs, with the modes that each runs under."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from tracer import internals
from tracer.errors import BreakEarlier, GiveUp, Unsupported
from tracer.facts.lessons import Overrides
from tracer.facts.tensors import TensorGate
from tracer.graph import checks
from tracer.graph.behaviour import Behaviour
from tracer.graph.captured import Graph, Notes, Op
from tracer.graph.inputs import GraphInputs, as_tensor
from tracer.graph.metas import Meta, Metas
from tracer.graph.modes import Modes, SavedTensorHooks, Settings, calls_to_reach, saved_tensor_hooks
from tracer.graph.prediction import Predictor
from tracer.graph.regions import Region
from tracer.graph.symbols import Symbols
from tracer.graph.undo import point_of_no_return
from tracer.graph.writes import Writes
from tracer.heap.heap import Heap
from tracer.heap.values import Reading, Sym, TensorValue
from tracer.machine.frame import Frame, activation_of
from tracer.settings import config

_CPU = torch.device("cpu")


class Builder:
    def __init__(self, heap: Heap, frames: list[Frame], fuses: bool) -> None:
        self.heap = heap
        self._frames = frames
        self.fuses = fuses  # whether the backend is known to
        self.notes = Notes()
        self.metas = Metas()
        self.tensors = TensorGate(heap.gate, heap.lessons.variation)
        self.symbols = Symbols(heap.gate, heap.lessons)
        self.predictor = Predictor(self.metas, self.symbols)
        self.modes = Modes(heap.gate, heap.lessons.overrides is Overrides.HIDDEN)
        self.main = self.region = Region(None, 0)
        self.inputs = GraphInputs(heap.gate, self.tensors, self.main, self.symbols, self.metas)
        self.writes = Writes()
        self._emitted: list[fx.Node] = []
        self.random_operations = 0
        self.new_leaves: list[TensorValue] = []
        self.hooks: SavedTensorHooks | None = None  # until an operation saves a tensor
        self._regions = {self.main.graph: self.main}
        self._settings: Settings = self.modes.settings  # as the graph has them so far

    @property
    def operations(self) -> int:
        return len(self._emitted)

    @property
    def last_op(self) -> fx.Node:
        return self._emitted[-1]

    # Values as nodes

    def meta(self, tensor: TensorValue) -> Meta:
        meta: Meta | None = tensor.meta
        if meta is None:
            assert tensor.source is not None
            self.modes.expect_same_state()
            meta = tensor.meta = self.inputs.meta_of(tensor.source)
        return meta

    def node(self, tensor: TensorValue) -> fx.Node:
        if tensor.node is None:
            meta = self.meta(tensor)
            assert tensor.source is not None
            tensor.node = self.inputs.add_tensor(tensor.source)
            self.notes.metas[tensor.node] = meta
        node: fx.Node = tensor.node
        return node if node.graph is self.region.graph else self._reach(node)

    def _reach(self, node: fx.Node) -> fx.Node:
        home = self._regions[node.graph]
        if home.is_finished:
            raise BreakEarlier(home.step, Unsupported("a value leaves a subgraph other than as a result"))
        inner = self.region.reach(node)
        if node in self.notes.metas:
            self.notes.metas[inner] = self.notes.metas[node]
        return inner

    def size_node(self, expression: Any) -> fx.Node:
        region = self.region
        if expression not in region.sizes:
            tracer = fx.proxy.GraphAppendingTracer(region.graph)
            symbols = {s: fx.Proxy(region.reach(self.inputs.symbol_node(s)), tracer) for s in expression.free_symbols}
            size = internals.sympy_interp(internals.PythonReferenceAnalysis, symbols, expression)
            region.sizes[expression] = size.node
            if region.first_op is None:
                region.first_op = next((n for n in region.graph.nodes if n.op != "placeholder"), None)
        return region.sizes[expression]

    def number_node(self, number: Reading | Sym) -> fx.Node:
        """A number as the Python object that it is, which no backend is told anything about."""
        if isinstance(number, Reading):
            return self._reach(number.node)
        node = self.inputs.add(number.source, self.heap.gate.example(number.source))
        return self._reach(node)

    def number_as_tensor(self, number: Reading | Sym, dtype: torch.dtype) -> TensorValue:
        if isinstance(number, Reading):
            node = self.emit_python(as_tensor, (self.number_node(number), dtype), "a number becomes a tensor")
            self.notes.ops[node].results.append(node)
        else:
            node = self.inputs.add_number(number.source, dtype)
        return self.new_tensor(node, self.metas.get(dtype, _CPU, False, (), ()))

    def new_tensor(self, node: fx.Node, meta: Meta, base: TensorValue | None = None) -> TensorValue:
        """`base` is a tensor whose memory it may share."""
        tensor = TensorValue(meta.cls, self.heap.step)
        tensor.base = base and (base.base or base)
        self.bind(tensor, node, meta)
        return tensor

    def new_operand(self, meta: Meta) -> TensorValue:
        """The next parameter of a subgraph, which it may not write to."""
        operand = self.new_tensor(self.region.placeholder(), meta)
        operand.born = self.region.step - 1
        return operand

    def twin_of(self, tensor: TensorValue) -> TensorValue:
        """Another Python object for the same node."""
        twin = self.new_tensor(self.node(tensor), tensor.meta)
        twin.base, twin.viewed = tensor.base or tensor, tensor.viewed or tensor
        twin.viewed.views += (twin,)
        return twin

    def constant_node(self, real: object) -> fx.Node:
        if id(real) not in self.region.constants:
            self.region.constants[id(real)] = self.region.attach(real, "constant")
        return self.region.constants[id(real)]

    def bind(self, tensor: TensorValue, node: fx.Node, meta: Meta) -> None:
        """From now on, `node` gives `tensor`."""
        tensor.node, tensor.meta = node, meta
        self.notes.metas[node] = meta
        if self.region is not self.main:
            self.region.tensors.append(tensor)
        if tensor.base is not None:
            owner = tensor.base.node
            self.notes.bases[node] = self.notes.bases.get(owner, owner)

    def bind_result(self, tensor: TensorValue, op: fx.Node, position: int, meta: Meta) -> None:
        """From now on, `tensor` is one of the several results of `op`."""
        self.bind(tensor, self.region.call(operator.getitem, op, position), meta)
        self.notes.ops[op].results.append(tensor.node)

    # Operations

    def emit(
        self, op: str, target: Any, args: Any, kwargs: Any, behaviour: Behaviour, operands: Sequence[fx.Node] = ()
    ) -> fx.Node:
        modes = self.modes
        if modes.settings is not self._settings:
            self.set_modes()
        if len(self._emitted) >= config.max_graph_nodes:
            raise GiveUp(
                f"the graph has more than {config.max_graph_nodes:,} operations",
                "Compile the body of the loop, or raise tracer.config.max_graph_nodes.",
            )
        self._emitted.append(node := self.region.add(op, target, args, kwargs, behaviour.name))
        frame = self._frames[-1]
        activation = frame.activation or activation_of(self._frames, self.heap.source_of)
        self.notes.ops[node] = Op(behaviour, [*operands], [], modes.settings, activation, frame.pc)
        self.random_operations += behaviour.is_random
        if behaviour.saves and self.hooks is None:
            self.hooks = modes.read(saved_tensor_hooks)
        if self.region is not self.main:
            self.region.behaviour.include(behaviour)
        return node

    def emit_python(
        self, function: Callable[..., object], args: tuple[object, ...], reason: str, can_fail: bool = False
    ) -> fx.Node:
        """Call a pure function of real values, which no backend could trace."""
        behaviour = Behaviour(function.__name__)
        behaviour.can_fail, behaviour.reads_data, behaviour.is_checked = can_fail, True, function is checks.confirm
        operands = [arg for arg in args if isinstance(arg, fx.Node) and arg in self.notes.metas]
        node = self.emit("call_function", function, args, None, behaviour, operands)
        self.keep_unfused(node, reason)
        self.writes.note(node, behaviour, [], {})
        return node

    def emit_higher_order(
        self, target: Any, name: str, args: Any, kwargs: Any, regions: Sequence[Region], operands: Sequence[fx.Node]
    ) -> fx.Node:
        """Call an operation that runs `regions`, and that saves all its operands for the backward pass."""
        behaviour = Behaviour(name)
        operands = [node for node in operands if node in self.notes.metas]
        behaviour.saves = frozenset(range(len(operands)) if torch.is_grad_enabled() else ())
        for region in regions:
            behaviour.include(region.behaviour)
        node = self.emit("call_function", target, args, kwargs, behaviour, operands)
        for region in regions:
            if region.unfused:
                self.keep_unfused(node, region.unfused)
        self.writes.note_subgraphs(node, behaviour)
        return node

    def emit_clone(self, node: fx.Node) -> fx.Node:
        meta, behaviour = self.notes.metas.get(node), Behaviour("clone")
        behaviour.flows = ((0,),) if meta and meta.requires_grad and torch.is_grad_enabled() else ()
        clone = self.emit("call_function", torch.clone, (node,), None, behaviour, (node,))
        self.notes.ops[clone].results.append(clone)
        if meta is not None:
            self.notes.metas[clone] = meta
        return clone

    def note_writes(self, node: fx.Node, written: list[TensorValue]) -> None:
        """For an operation that a rule has put together, and that changes its first operands."""
        for tensor in written:
            (tensor.base or tensor).written_at = self.writes.last_step = self.heap.step
        self.writes.note(node, self.notes.ops[node].behaviour, written, dict(enumerate(it.meta for it in written)))

    def operation_at(self, count: int) -> fx.Node | None:
        """The one that came after so many others."""
        return self._emitted[count] if count < len(self._emitted) else None

    def keep_unfused(self, node: fx.Node, reason: str) -> None:
        self.notes.unfused[node] = reason
        self.region.unfused = reason

    def insert_python(self, before: fx.Node, function: Callable[..., object], args: Any, reason: str) -> fx.Node:
        """As `emit_python`, ahead of an operation that is already in the main graph."""
        node = self.main.call(function, *args)
        before.prepend(node)
        operands = [each for each in node.all_input_nodes if each in self.notes.metas]
        behaviour = Behaviour(function.__name__)
        self.notes.ops[node] = self.notes.ops[before]._replace(behaviour=behaviour, operands=operands, results=[])
        self.notes.unfused[node] = reason
        if function is point_of_no_return:
            self.notes.barriers.add(node)
        return node

    def set_modes(self, settings: Settings | None = None) -> None:
        """Bring the modes in the graph to `settings`, or to what they are now."""
        settings = self.modes.settings if settings is None else settings
        for function, *args in calls_to_reach(settings, self.modes.initial | self._settings):
            self.notes.switches.add(self.region.call(function, *args))
        self._settings = settings

    def assume_modes_are_set(self) -> None:
        """Entering or leaving a level has done in the graph what it did for real."""
        self._settings = self.modes.settings

    # Subgraphs

    def enter_region(self, may_change_objects: bool = False) -> None:
        """Begin a subgraph, which may not change any tensor that is older than it."""
        self.set_modes()
        journal = self.heap.journal
        self.region = Region(self.region, self.heap.step, journal.barrier, self.modes.settings)
        self._regions[self.region.graph] = self.region
        self.region.outer_tolerated, journal.tolerated = journal.tolerated, None
        if not may_change_objects:
            journal.barrier = self.heap.step

    def leave_region(self, result: Any) -> Region:
        region = self.region
        assert region.parent is not None
        self.heap.journal.barrier, self.heap.journal.tolerated = region.outer_barrier, region.outer_tolerated
        if self.modes.settings != self.modes.initial | region.outer_settings:
            raise Unsupported("a subgraph leaves one of torch's modes changed")
        self.set_modes()
        region.finish(result)
        self.region = region.parent
        return region

    # The end

    def finish(self, outputs: Sequence[fx.Node]) -> Graph:
        self.set_modes(self.modes.initial)
        risks = self.writes.finish(self.insert_python, lambda: not self.inputs.sharing_memory())
        for node in risks.undone_otherwise if risks.logs else ():  # a backend may copy the whole of its target
            self.notes.unfused[node] = "it writes to a part of a large input"
        if self.fuses and risks.written:
            self._note_shared_memory(self.inputs.sharing_memory())
        self.main.finish(tuple(outputs))
        unfused_whole = None
        if self.modes.has_outer_dual_level:
            unfused_whole = "forward-mode AD is active round the call"
        elif self.hooks is SavedTensorHooks.USERS:
            unfused_whole = "hooks for saved tensors must see what plain autograd saves"
        symbols, predictor = [*self.symbols.inputs.values()], self.predictor
        return Graph(
            self.main.module(),
            self.inputs.arguments,
            self.notes,
            risks,
            self.modes.initial,
            self.modes.had_levels,
            self.hooks or SavedTensorHooks.NONE,
            symbols,
            self.symbols.shape_env if symbols else None,
            predictor.mode_maker(),
            unfused_whole,
        )

    def _note_shared_memory(self, owners: dict[fx.Node, fx.Node]) -> None:
        notes = self.notes
        for node, base in notes.bases.items():
            notes.bases[node] = owners.get(base, base)
        notes.bases.update(owners)
        shared = set(owners.values())
        for write in self.writes.to_inputs:
            if notes.bases.get(write.target, write.target) in shared:
                notes.unfused[write.op] = "it writes to an input that shares memory with another"
