"""A graph as units that can be moved about, each with those that must run before it."""

import itertools
import operator
from collections.abc import Iterator
from dataclasses import dataclass, field

from torch import SymInt, fx

from tracer.graph.captured import Graph, Op, gradient_edges
from tracer.graph.traits import Trait


@dataclass(eq=False)
class Section:
    """Units that are kept apart from all others, as one instance of something that repeats is."""

    why: str
    is_layer: bool = False
    has_many_shapes: bool = False


@dataclass(eq=False, repr=False, slots=True)
class Unit:
    """An operation with the nodes that pick its results, or a whole transform."""

    index: int
    nodes: list[fx.Node] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    reads: list[fx.Node] = field(default_factory=list)  # the tensors and numbers that it takes from elsewhere
    writes: list[fx.Node] = field(default_factory=list)  # those of them that it changes
    sources: list[Unit] = field(default_factory=list)  # whose values it reads
    after: list[Unit] = field(default_factory=list)  # those, and all others that it must follow
    gradient_sources: dict[fx.Node, Unit | None] = field(default_factory=dict)  # reads, each with its maker
    unfused: str | None = None
    is_barrier: bool = False
    is_view: bool = False
    must_run: bool = False  # although nothing needs its result
    feeds: int = 0  # a bit for each tensor outside whose gradient reaches it
    section: Section | None = None

    @property
    def can_fail(self) -> bool:
        return any(op.behaviour.can_fail for op in self.ops)

    @property
    def is_ordered(self) -> bool:
        return any(op.behaviour.can_fail or op.behaviour.is_random or op.behaviour.is_foreign for op in self.ops)


class Units:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.list: list[Unit] = []
        self.maker: dict[fx.Node, Unit] = {}
        self.sinks: list[fx.Node] = []  # the tensors whose gradients come from outside any piece
        self._last_history: dict[fx.Node, Unit] = {}  # for each base, the last write that autograd records
        self.written: dict[fx.Node, Unit] = {}  # for each base, the last write
        self.symbols = {each.example.node._expr: each.node for each in graph.arguments if type(each.example) is SymInt}
        self.static: set[fx.Node] = set()  # the inputs that keep their addresses, if the backend cares
        self.frozen: set[fx.Node] = set()  # those that it is to take for constants
        self._gather()
        self._order()
        self._find_feeds()
        self._find_what_must_run()

    def base_of(self, node: fx.Node) -> fx.Node:
        return self.graph.notes.bases.get(node, node)

    def is_recomputed(self, node: fx.Node) -> bool:
        """Sizes and subgraphs belong to no unit. Each piece that needs one has a copy."""
        return node not in self.maker and node.op != "placeholder"

    def _gather(self) -> None:
        notes, maker = self.graph.notes, self.maker
        transform_end = None
        for node in self.graph.module.graph.nodes:
            op = notes.ops.get(node)
            if op is None:
                if node.target is operator.getitem and (unit := maker.get(node.args[0])) is not None:
                    maker[node] = unit
                    unit.nodes.append(node)
                continue
            if transform_end is None:
                self.list.append(Unit(len(self.list)))
                transform_end = notes.transforms.get(node)
            elif node is transform_end:
                transform_end = None
            unit = maker[node] = self.list[-1]
            unit.nodes.append(node)
            unit.ops.append(op)
            unit.unfused = unit.unfused or notes.unfused.get(node)
            unit.is_barrier |= node in notes.barriers
            unit.reads += [each for each in node.all_input_nodes if maker.get(each) is not unit]
            unit.writes += [op.operands[position] for position in op.behaviour.writes]
        for unit in self.list:
            op, *others = unit.ops
            is_pure = not (others or unit.writes or unit.is_ordered or op.behaviour.saves)
            gives_views = bool(op.results) and all(map(notes.bases.get, op.results))
            unit.is_view = is_pure and op.behaviour.is_torchs and gives_views
            if op.behaviour.is_foreign and not op.results and not unit.writes:
                unit.unfused = unit.unfused or "it has only effects"

    def _order(self) -> None:
        last_write: dict[fx.Node, Unit] = {}
        readers: dict[fx.Node, list[Unit]] = {}
        last_ordered: Unit | None = None
        since_barrier: list[Unit] = []
        for unit in self.list:
            bases = [*map(self.base_of, unit.reads)]
            unit.sources = [*filter(None, (*map(self.maker.get, unit.reads), *map(last_write.get, bases)))]
            unit.after = [*unit.sources]
            self._note_gradients(unit)
            for base in map(self.base_of, unit.writes):
                unit.after += readers.pop(base, ())
                last_write[base] = unit
            for base in bases:
                readers.setdefault(base, []).append(unit)
            writes_to_input = any(self.base_of(node).op == "placeholder" for node in unit.writes)
            if last_ordered is not None and (unit.is_ordered or writes_to_input):
                unit.after.append(last_ordered)
            last_ordered = unit if unit.is_ordered else last_ordered
            if unit.is_barrier:
                unit.after += since_barrier
                since_barrier = []
            elif since_barrier and since_barrier[0].is_barrier:
                unit.after.append(since_barrier[0])
            since_barrier.append(unit)
        self.written = last_write

    def _history_of(self, node: fx.Node) -> Unit | None:
        """The unit that last gave a tensor its history."""
        maker, writer = self.maker.get(node), self._last_history.get(self.base_of(node))
        return writer if writer is not None and (maker is None or maker.index < writer.index) else maker

    def _note_gradients(self, unit: Unit) -> None:
        if len(unit.ops) > 1:
            metas = self.graph.notes.metas
            may_flow = [n for n in unit.reads if n in metas and (metas[n].requires_grad or n in self._last_history)]
            edges = [(end, may_flow) for end in (unit.nodes[-1], *unit.writes)] if may_flow else []
        else:
            edges = [*gradient_edges(unit.ops[0])]
            notes = self.graph.notes
            has_history = any(notes.metas[n].requires_grad for n in unit.ops[0].results if n not in notes.bases)
            assert edges or unit.is_view or not has_history, f"no gradient would pass {unit.nodes[0].name}"
        unit.gradient_sources = {start: self._history_of(start) for _, starts in edges for start in starts}
        for end, _ in edges:
            if end in unit.writes:
                self._last_history[self.base_of(end)] = unit

    def _find_feeds(self) -> None:
        """Each unit learns the set of sinks from which a gradient can reach it."""
        with_new_history = [base for base in self._last_history if base.op == "placeholder"]
        self.sinks = [*dict.fromkeys([*self.graph.outputs, *self.graph.notes.watched, *with_new_history])]
        roots = dict.fromkeys([*self._histories_of(sink) for sink in self.sinks])
        for bit, unit in enumerate(roots):
            unit.feeds |= 1 << bit
        for unit in reversed(self.list):
            for source in filter(None, unit.gradient_sources.values() if unit.feeds else ()):
                may_be_withheld = unit.unfused and source in roots  # by a custom `backward`, so its own bit tells
                source.feeds |= unit.feeds if source.gradient_sources and not may_be_withheld else 0
        # The engine takes the newest node first, so this keeps hooks in their order.
        heard = {*roots, *[unit for unit in self.list if unit.feeds and unit.unfused]}
        for earlier, later in itertools.pairwise(sorted(heard, key=lambda unit: unit.index)):
            later.after.append(earlier)

    def _histories_of(self, sink: fx.Node) -> Iterator[Unit]:
        """One that is watched may be so before it is written to, as well as after."""
        units = {self._history_of(sink), self.maker.get(sink) if sink in self.graph.notes.watched else None}
        metas = self.graph.notes.metas
        for unit in filter(None, units):
            if unit.gradient_sources and sink in metas and (metas[sink].requires_grad or sink not in unit.nodes):
                yield unit

    def _find_what_must_run(self) -> None:
        """A backend drops what no output needs, and with it a draw of random numbers or an error."""
        outputs = self.graph.outputs
        needed = {*map(self.maker.get, outputs), *map(self.written.get, map(self.base_of, outputs))}
        needed.update(unit for base, unit in self.written.items() if base.op == "placeholder")
        for unit in reversed(self.list):
            unit.must_run = unit not in needed and unit.is_ordered
            is_needed = unit in needed or unit.must_run or unit.unfused
            if is_needed and (unit.unfused or Trait.IGNORES_VALUES not in unit.ops[0].behaviour.traits):
                needed.update(unit.sources)
