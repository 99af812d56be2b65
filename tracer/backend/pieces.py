"""Turns groups of units into pieces: what each takes, gives and writes.

A piece only gives tensors that own their memory. A view of one that is needed elsewhere is made after it, unfused.
"""

import dataclasses
from collections.abc import Iterable, Iterator

from torch import fx

from tracer.backend.buckets import mark_buckets
from tracer.backend.repeats.layers import mark_layers
from tracer.backend.repeats.leaves import mark_leaves
from tracer.backend.scheduling import schedule
from tracer.backend.units import Unit, Units
from tracer.errors import Location
from tracer.graph.captured import Graph, stack_of

_BYTES_WORTH_A_PASS = 1 << 16  # of two operations, beside other pieces


@dataclasses.dataclass(eq=False)
class Piece:
    units: list[Unit]
    why: str  # it is cut here, or it is not fused
    is_fused: bool
    has_wrappers: bool = False  # among what it takes or gives, which AOTAutograd's own wrapper must then take apart
    inputs: list[fx.Node] = dataclasses.field(default_factory=list)
    outputs: list[fx.Node] = dataclasses.field(default_factory=list)
    written: list[fx.Node] = dataclasses.field(default_factory=list)  # of the inputs
    replaced: set[fx.Node] = dataclasses.field(default_factory=set)  # of those, which a new tensor can stand for
    with_gradients: set[fx.Node] = dataclasses.field(default_factory=set)  # of the inputs
    differentiable: set[fx.Node] = dataclasses.field(default_factory=set)  # of the outputs, and of `replaced`
    changeable: set[fx.Node] = dataclasses.field(default_factory=set)
    """The inputs and outputs that may be written to before the backward pass."""

    @property
    def is_one_node(self) -> bool:
        """Whether autograd sees it as a FusedPiece."""
        return bool(self.differentiable) and not self.has_wrappers

    @property
    def has_many_shapes(self) -> bool:
        return (section := self.units[0].section) is not None and section.has_many_shapes

    @property
    def stack(self) -> tuple[Location, ...]:
        return tuple(stack_of(self.units[0].ops[0]))


def cut(graph: Graph, shares_repeats: bool) -> tuple[Units, list[Piece]]:
    units = Units(graph)
    for unit in units.list:
        if any(units.base_of(node).op == "placeholder" and node in unit.gradient_sources for node in unit.writes):
            unit.unfused = unit.unfused or "it changes the history of an input"
    if shares_repeats:
        mark_leaves(units)
        mark_layers(units)
    mark_buckets(units)
    while True:
        cutter = _Cutter(units, schedule(units))
        pieces = [*cutter.pieces()]
        if not cutter.has_unfused_more:
            return units, pieces


class _Cutter:
    def __init__(self, units: Units, groups: list[list[Unit]]) -> None:
        self._units = units
        self._notes = units.graph.notes
        self._groups = groups
        self.has_unfused_more = False
        self._home = {unit: position for position, group in enumerate(groups) for unit in group}
        self._last_use: dict[fx.Node, int] = dict.fromkeys(units.graph.outputs, len(groups))
        self._last_write: dict[fx.Node, int] = {}
        self._aliases: dict[fx.Node, list[fx.Node]] = {}
        self._gets_gradient_later: dict[fx.Node, int] = dict.fromkeys(units.sinks, len(groups))
        for position, group in enumerate(groups):
            for unit in group:
                _raise_to(self._last_use, unit.reads, position)
                _raise_to(self._last_write, map(units.base_of, unit.writes), position)
                _raise_to(self._gets_gradient_later, unit.gradient_sources if unit.feeds else (), position)
        for node, base in self._notes.bases.items():
            self._aliases.setdefault(base, []).append(node)
        self._visible = {*map(units.base_of, units.graph.outputs)}
        self._is_alone = sum(not group[0].unfused for group in groups) < 2

    def _is_too_small(self, group: list[Unit]) -> bool:
        count = sum(not unit.is_view for unit in group)
        if count != 2 or self._is_alone:
            return count < (1 if self._is_alone else 2)
        metas = [self._notes.metas.get(node) for unit in group for node in (*unit.reads, *unit.nodes)]
        is_small = all(meta is None or meta.nbytes < _BYTES_WORTH_A_PASS for meta in metas)
        return is_small and group[0].section is None

    def pieces(self) -> Iterator[Piece]:
        for position, group in enumerate(self._groups):
            if group[0].unfused:
                yield Piece(group, group[0].unfused, False)
            elif self._is_too_small(group):
                yield Piece(group, "it is too small to gain from fusing", False)
            else:
                yield from self._fuse(position, group)

    def _fuse(self, position: int, group: list[Unit]) -> Iterator[Piece]:
        """The piece, and then the views of its results."""
        units = self._units
        needed = {node for unit in group for node in unit.nodes if self._last_use.get(node, -1) > position}
        touched = [node for unit in group for node in (*unit.nodes, *unit.reads)]
        with_gradient = {node for node in touched if self._gets_gradient_later.get(node, -1) > position}
        views: list[Unit] = []
        for unit in reversed(group):
            if unit.is_view and not needed.isdisjoint(unit.nodes):
                views.insert(0, unit)
                needed.update(unit.reads)
                with_gradient.update(unit.gradient_sources if not with_gradient.isdisjoint(unit.nodes) else ())
        used: set[fx.Node] = set()
        inner: list[Unit] = []
        for unit in reversed(group):
            if not unit.is_view or not used.isdisjoint(unit.nodes):
                inner.append(unit)
                used.update(unit.reads)
        inner.reverse()

        piece = Piece(inner, self._why(group), True)
        made = {node for unit in inner for node in unit.nodes}
        piece.inputs = [*dict.fromkeys(self._from_outside([n for unit in inner for n in unit.reads], made))]
        for unit in inner:
            kept = [*(node for op in unit.ops for node in op.results), *unit.writes] if unit.must_run else []
            kept = [node for node in map(units.base_of, kept) if node in made and not self._notes.metas[node].is_opaque]
            piece.outputs += [node for node in unit.nodes if node in needed and not unit.is_view] + kept
        piece.outputs = [*dict.fromkeys(piece.outputs)]
        metas = self._notes.metas
        piece.has_wrappers = any(node in metas and metas[node].wrapper for node in (*piece.inputs, *piece.outputs))
        self._find_gradients(piece, made, with_gradient)
        # Torch fails on a write to a tensor that retains its gradient, unless that is the first output of its node.
        piece.outputs.sort(key=lambda node: -units.maker[node].index * (node in piece.differentiable))
        self._find_writes(piece, position, made)
        self._find_changeable(piece, position)
        bases = [*map(units.base_of, piece.outputs)]
        is_plain = all(node in self._notes.metas and not self._notes.metas[node].is_opaque for node in piece.outputs)
        if not is_plain or len(set(bases)) < len(bases) or not made.issuperset(bases):
            yield Piece(group, "its results share memory with other tensors, or are not ordinary ones", False)
            return
        if piece.outputs or piece.written or any(unit.must_run for unit in inner):
            yield piece
        if views:
            yield Piece(views, "it makes views for use outside a piece", False)

    def _from_outside(self, nodes: Iterable[fx.Node], made: set[fx.Node]) -> Iterator[fx.Node]:
        for node in nodes:
            if self._units.is_recomputed(node):
                yield from self._from_outside(node.all_input_nodes, made)
            elif node not in made:
                yield node

    def _why(self, group: list[Unit]) -> str:
        if (section := group[0].section) is not None:
            return section.why
        if len(self._groups) == 1:
            return "it is the whole graph"
        if len({unit.feeds for unit in self._units.list if unit.feeds}) > 1 and any(unit.feeds for unit in group):
            return "its operations get their gradients from the same outputs"
        return "it lies between other pieces"

    def _find_gradients(self, piece: Piece, made: set[fx.Node], with_gradient: set[fx.Node]) -> None:
        base_of = self._units.base_of
        ends = {end for unit in piece.units if unit.feeds for end in (*unit.nodes, *map(base_of, unit.writes))}
        with_gradient |= {base for base in ends if not with_gradient.isdisjoint(self._aliases.get(base, ()))} - made
        piece.differentiable = ends & with_gradient
        starts = {node for unit in piece.units if unit.feeds for node in unit.gradient_sources}
        piece.with_gradients = starts.intersection(piece.inputs) if piece.differentiable else set()

    def _find_writes(self, piece: Piece, position: int, made: set[fx.Node]) -> None:
        base_of = self._units.base_of
        writers: dict[fx.Node, list[Unit]] = {}
        for unit in piece.units:
            for base in {*map(base_of, unit.writes)} - made:
                writers.setdefault(base, []).append(unit)
        given: dict[fx.Node, list[fx.Node]] = {}
        for node in piece.inputs if writers else ():
            given.setdefault(base_of(node), []).append(node)
        for base, units in writers.items():
            piece.written.append(given[base][0])
            older = [n for n in self._aliases.get(base, ()) if n in self._units.maker and n not in made]
            has_live_views = any(self._home[self._units.maker[n]] < position < self._last_use.get(n, -1) for n in older)
            is_private = base.op != "placeholder" and base not in self._notes.watched
            if is_private and given[base] == [base] and not has_live_views:
                piece.replaced.add(base)
            gives_history = any(unit.feeds for unit in units)
            if len(given[base]) > 1 or (gives_history and (base not in piece.replaced or piece.has_wrappers)):
                self.has_unfused_more = True
                for unit in units:
                    unit.unfused = "it writes to a tensor that another piece made, and that has other views"
        piece.differentiable &= {*piece.outputs, *piece.replaced}

    def _find_changeable(self, piece: Piece, position: int) -> None:
        for node in (*piece.inputs, *piece.outputs) if piece.differentiable else ():
            base = self._units.base_of(node)
            is_written_later = self._last_write.get(base, -1) > position
            if (base.op == "placeholder" or base in self._visible or is_written_later) and node in self._notes.metas:
                piece.changeable.add(node)


def _raise_to(latest: dict[fx.Node, int], nodes: Iterable[fx.Node], position: int) -> None:
    for node in nodes:
        if latest.get(node, -1) < position:
            latest[node] = position
