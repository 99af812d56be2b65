"""A piece as a graph of its own. Pieces that differ only in what they are given have equal templates."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy, checkpoint

from tracer import internals
from tracer.backend.annotations import STATIC_MARK, origin_of
from tracer.backend.pieces import Piece
from tracer.backend.printing import as_function
from tracer.backend.units import Unit, Units
from tracer.errors import Location
from tracer.graph.captured import Graph
from tracer.graph.metas import FROM_DATA, size_key
from tracer.graph.modes import GRAD_MODE, Settings, calls_to_reach

type Dim = int | str | None
"""None if it is static, the number of a free variable, or an expression in the ints `t0`, `t1` and so on."""


class Slot(NamedTuple):
    """What a template takes at one position."""

    dims: tuple[Dim, ...] | None  # None for an int
    is_size: bool
    requires_grad: bool
    is_static: bool = False
    is_frozen: bool = False


class Key(NamedTuple):
    text: str
    objects: tuple[object, ...]  # those that the text cannot name
    slots: tuple[Slot, ...]


@dataclasses.dataclass(eq=False)
class Template:
    key: Key
    module: fx.GraphModule
    location: Location | None
    is_differentiable: bool
    is_random: bool
    mutates: tuple[int, ...]  # the inputs that it writes to
    pinned: frozenset[int]  # those from which the backward pass recomputes nothing
    has_data_sizes: bool
    has_effects: bool
    has_wrappers: bool
    is_simple: bool  # whether it is a leaf's work that calls no kernel of ATen's, whose strides would need checking

    @functools.cached_property
    def unfused(self) -> Callable[..., Sequence[Any]]:
        return as_function(self.module)

    def for_backend(self, count: int, frozen: dict[int, torch.Tensor]) -> fx.GraphModule:
        """A copy, since a backend may change it. It takes `count` inputs, of which the last are unused sizes."""
        graph, copies = fx.Graph(), dict[fx.Node, fx.Node]()
        graph.output(graph.graph_copy(self.module.graph, copies))
        with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
            for index in range(len(self.key.slots), count):
                graph.placeholder(f"size{index}")
        for node in graph.nodes:
            if node.target is checkpoint:
                node.target, options = torch.ops.higher_order.tag_activation_checkpoint, dict(node.kwargs)
                if (contexts := options.pop("context_fn", None)) is not None:
                    body, node.kwargs = getattr(self.module, node.args[0].target), options
                    body.meta["_checkpoint_context_fn"] = getattr(self.module, contexts.target)
        module = internals.LazyGraphModule(self.module, graph)
        placeholders = [node for node in graph.nodes if node.op == "placeholder"]
        for position, tensor in frozen.items():
            module.register_buffer(f"frozen{position}", tensor.detach())
            with graph.inserting_after(placeholders[-1]):
                placeholders[position].replace_all_uses_with(graph.get_attr(f"frozen{position}"))
        for position in frozen:
            graph.erase_node(placeholders[position])
        if not frozen and any(slot.is_static for slot in self.key.slots):
            internals.pose_as_dynamos(module)
            for node, slot in zip(placeholders, self.key.slots, strict=False):
                node.meta["tensor_dict"] = STATIC_MARK if slot.is_static else {}
        return module


def settings_for(graph: Graph, piece: Piece) -> Settings:
    """The modes in which a piece is called, and which it leaves."""
    return graph.initial | piece.units[0].ops[0].settings | {GRAD_MODE: bool(piece.differentiable)}


def with_modes(
    graph: Graph, units: list[Unit], present: Settings, ignores_grad: bool
) -> Iterator[fx.Node | tuple[Any, ...]]:
    """The nodes of `units`, with the calls that set modes between them. `present` follows those calls."""
    notes, known = graph.notes, None
    for unit in units:
        for node in unit.nodes:
            op = notes.ops.get(node)
            if op is not None and op.settings is not known:
                known, wanted = op.settings, graph.initial | op.settings
                if ignores_grad and len(unit.ops) == 1:
                    wanted[GRAD_MODE] = False
                yield from calls_to_reach(wanted, present)
                present.update(wanted)
            yield node
            if op is not None and op.behaviour.changes_modes:
                known = None
                present.clear()
        known = None if len(unit.ops) > 1 else known


class Draft:
    """Spells a piece out, which tells its template. Only the first of its kind is then built."""

    def __init__(self, units: Units, piece: Piece) -> None:
        self._units, self._piece = units, piece
        graph = self._graph = units.graph
        self._symbols = units.symbols
        metas = graph.notes.metas
        sizes = [size for it in piece.inputs if it in metas and metas[it].is_symbolic for size in metas[it].shape]
        symbols = [sorted(size.node.expr.free_symbols, key=str) for size in sizes if type(size) is torch.SymInt]
        roots = [self._symbols[symbol] for group in symbols for symbol in group]
        self.inputs = [*dict.fromkeys([*piece.inputs, *roots])]
        self._steps: list[fx.Node | tuple[Any, ...]] = []
        settings = settings_for(graph, piece)
        present = dict(settings)
        self._add_all(with_modes(graph, piece.units, present, not piece.differentiable), set(self.inputs))
        self._steps += calls_to_reach(settings, present)
        self._cloned = piece.written if piece.is_one_node else []
        self.results = [*piece.outputs, *self._cloned]
        self._objects: list[object] = []
        self.key = Key(self._spell_piece(), tuple(self._objects), self._slots())

    def _add_all(self, steps: Any, known: set[fx.Node]) -> None:
        for step in steps:
            if isinstance(step, fx.Node):
                missing = [each for each in step.all_input_nodes if each not in known]
                for each in missing:
                    self._add_all([each] * (each not in known), known)
                known.add(step)
            self._steps.append(step)

    def _slots(self) -> tuple[Slot, ...]:
        piece, notes = self._piece, self._graph.notes
        ints = [node for node in self.inputs if node not in notes.metas]
        names = {symbol: f"t{ints.index(node)}" for symbol, node in self._symbols.items() if node in ints}
        is_generic = piece.has_many_shapes and not piece.has_wrappers
        variables: dict[object, int] = {}

        def dim(node: fx.Node, index: int) -> Dim:
            shape = notes.metas[node].shape
            size = shape[index]
            if size is FROM_DATA or (is_generic and type(size) is int):
                owner = node if size is FROM_DATA else tuple(map(size_key, shape))
                return variables.setdefault((owner, index), len(variables))
            if type(size) is int or size.node.expr.is_number:
                return None
            expression = size.node.expr
            renamed = expression.subs({s: type(s)(names[s], integer=True) for s in expression.free_symbols})
            return str(internals.PythonPrinter().doprint(renamed))

        def slot(node: fx.Node) -> Slot:
            if node not in notes.metas:
                symint = node.meta.get("example_value")
                return Slot(None, symint is not None and bool(symint.node._expr.is_positive), False)
            dims = tuple([dim(node, index) for index in range(len(notes.metas[node].shape))])
            is_static = node in self._units.static and node not in self._cloned
            is_frozen = node in self._units.frozen and not piece.differentiable
            dims = () if node in notes.reshaped else dims
            return Slot(dims, False, node in piece.with_gradients, is_static, is_frozen)

        return tuple(map(slot, self.inputs))

    def _spell_piece(self) -> str:
        piece, numbers = self._piece, {node: index for index, node in enumerate(self.inputs)}
        lines = [self._spell_step(step, numbers, self._graph.module) for step in self._steps]
        ends = [(numbers[node], node in piece.differentiable) for node in self.results]
        return "\n".join([*lines, repr(ends)])

    def _spell_step(self, step: fx.Node | tuple[Any, ...], numbers: dict[fx.Node, int], module: fx.GraphModule) -> str:
        if not isinstance(step, fx.Node):
            return f"{self._name(step[0])}{step[1:]}"
        numbers[step] = len(numbers)
        if step.op == "get_attr":
            held = getattr(module, str(step.target))
            return self._spell_module(held) if isinstance(held, fx.GraphModule) else self._name(_Identity(held))
        kwargs = [(key, _spell(value, numbers)) for key, value in step.kwargs.items()] if step.kwargs else ""
        name = "" if step.op == "placeholder" else self._name(step.target)
        return f"{name}{_spell(step.args, numbers)}{kwargs}{self._is_copy(step) or ''}"

    def _spell_module(self, module: fx.GraphModule) -> str:
        numbers: dict[fx.Node, int] = {}
        return repr([self._spell_step(node, numbers, module) for node in module.graph.nodes])

    def _name(self, target: Any) -> str:
        if isinstance(target, str):
            return target
        if (made_from := getattr(target, "made_from", None)) is not None:  # the `backward` of an autograd.Function
            return f"{made_from[0]}{self._spell_module(made_from[1])}"
        name = None if isinstance(target, _Identity) else _name_in_torch(target)
        if name is None:
            self._objects.append(target)
        return name or "object"

    def _is_copy(self, node: fx.Node) -> bool:
        """A backend would drop a `contiguous` that its fakes say does nothing, and a real tensor may differ."""
        return node in self._graph.notes.copies and self._units.base_of(node) not in self._units.written

    def build(self) -> Template:
        piece, graph, copies = self._piece, fx.Graph(), dict[fx.Node, fx.Node]()
        for node in self.inputs:
            copies[node] = graph.placeholder(node.name)
        for node in self._cloned:
            copies[node] = graph.call_function(torch.clone, (copies[node],))
        changeable = {*map(self._units.base_of, piece.changeable.intersection(piece.inputs))}
        for step in self._steps:
            if not isinstance(step, fx.Node):
                graph.call_function(step[0], step[1:])
            elif self._is_copy(step) and step.target == "contiguous":
                layout = {"memory_format": torch.contiguous_format} | step.kwargs
                copies[step] = graph.call_function(torch.clone, (copies[step.all_input_nodes[0]],), layout)
            else:
                copy = copies[step] = graph.node_copy(step, copies.__getitem__)
                unit, op = self._units.maker.get(step), self._graph.notes.ops.get(step)
                copy.meta.update(origin_of(op, self._graph) if op else {})
                read = {*map(self._units.base_of, unit.reads)} if unit and not unit.is_view else set()
                if read & changeable:
                    copy.meta["recompute"] = CheckpointPolicy.MUST_SAVE  # or the backward pass would read the input
        is_detached = [bool(piece.differentiable) and node not in piece.differentiable for node in self.results]
        results = [
            graph.call_method("detach", (copies[n],)) if d else copies[n]
            for n, d in zip(self.results, is_detached, strict=True)
        ]
        graph.output(tuple(results))
        metas = self._graph.notes.metas
        return Template(
            self.key,
            internals.LazyGraphModule(self._graph.module, graph),
            piece.stack[-1] if piece.stack else None,
            bool(piece.differentiable),
            any(op.behaviour.is_random for unit in piece.units for op in unit.ops),
            () if self._cloned else tuple(map(self.inputs.index, piece.written)),
            frozenset([at for at, node in enumerate(self.inputs) if node in piece.changeable]),
            any(node in metas and metas[node].has_data_sizes for node in self.inputs),
            any(op.behaviour.is_foreign for unit in piece.units for op in unit.ops),
            piece.has_wrappers,
            piece.has_many_shapes and all(op.behaviour.is_elementwise for unit in piece.units for op in unit.ops),
        )


class _Identity:
    def __init__(self, held: object) -> None:
        self._held = held

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other._held is self._held

    def __hash__(self) -> int:
        return id(self._held)


def _spell(value: object, numbers: dict[fx.Node, int]) -> str:
    if type(value) is fx.Node:
        return f"%{numbers[value]}"
    if isinstance(value, dict):
        return f"dict{_spell([*value.items()], numbers)}"
    if isinstance(value, (tuple, list)):
        return f"{'(' if isinstance(value, tuple) else '['}{','.join([_spell(item, numbers) for item in value])})"
    return f"slice{_spell((value.start, value.stop, value.step), numbers)}" if type(value) is slice else repr(value)


@functools.lru_cache(maxsize=4096)
def _name_in_torch(target: Any) -> str | None:
    """A name that means the same in any process with this torch."""
    if isinstance(target, (internals.OpOverload, internals.OpOverloadPacket)):
        return str(target) if str(target).startswith(("aten.", "prims.")) else None
    module = str(getattr(target, "__module__", None))
    is_known = module.partition(".")[0] in ("torch", "_operator", "builtins", "math", "tracer")
    return f"{module}.{target.__name__}" if is_known and "<locals>" not in getattr(target, "__qualname__", "") else None
