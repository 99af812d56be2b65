"""Prints the function that runs a graph's pieces in turn. Plain autograd joins them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from tracer import internals
from tracer.backend.pieces import Piece
from tracer.backend.printing import Listing
from tracer.backend.saving import saving_of
from tracer.backend.sites import Shared, Site
from tracer.backend.templates import Draft, settings_for, with_modes
from tracer.backend.units import Units
from tracer.graph.modes import GRAD_MODE, Settings, calls_to_reach
from tracer.graph.traits import is_in_place


def link(units: Units, pieces: list[Piece], share: Callable[[Draft], Shared]) -> tuple[Callable[..., Any], list[int]]:
    """Also gives each piece the number of its template, or -1 if it is not fused."""
    linker, numbers = _Linker(units), dict[Shared, int]()
    kinds = []
    for piece in pieces:
        if piece.is_fused:
            draft = Draft(units, piece)
            shared = share(draft)
            linker.add_fused(piece, draft, shared)
        else:
            linker.add_unfused(piece)
        kinds.append(numbers.setdefault(shared, len(numbers)) if piece.is_fused else -1)
    return linker.finish(), kinds


def _with_unsure_strides(units: Units) -> set[fx.Node]:
    """The numbers, and the tensors whose sizes or strides may differ between calls, though the guard holds."""
    notes = units.graph.notes
    fixed = {node for node, meta in notes.metas.items() if not (meta.is_symbolic or meta.has_data_sizes)}
    unsure = {*units.graph.module.graph.nodes} - fixed | notes.reshaped
    for unit in units.list:
        is_unpredictable = any(op.behaviour.is_foreign or op.behaviour.reads_data for op in unit.ops)
        if is_unpredictable or not unsure.isdisjoint(unit.reads):
            may_be_resized = () if is_in_place(unit.ops[0].behaviour.name) else unit.writes  # as an `out` is
            unsure.update(unit.nodes, may_be_resized)
    return unsure


class _Linker:
    def __init__(self, units: Units) -> None:
        self._units = units
        graph = self._graph = units.graph
        self._listing = Listing(graph.module, [argument.node for argument in graph.arguments])
        self._present = dict(graph.initial)
        self._unsure = _with_unsure_strides(units)
        final = graph.risks.point_of_no_return
        self._first_final = units.maker[final].index if final in units.maker else len(units.list)
        self._unannounced: list[fx.Node] = []  # written by kernels, which leave versions alone

    def _set_modes(self, settings: Settings) -> None:
        for call in calls_to_reach(settings, self._present):
            self._listing.call(*call)
        self._present.update(settings)

    def _add(self, node: fx.Node) -> None:
        for each in node.all_input_nodes:
            if each not in self._listing.names:
                self._add(each)
        self._listing.add(node)

    def _announce_writes(self) -> None:
        if self._unannounced:
            self._listing.call(torch.autograd.graph.increment_version, self._unannounced)
            self._unannounced = []

    def add_unfused(self, piece: Piece) -> None:
        behaviours = [op.behaviour for unit in piece.units for op in unit.ops]
        if not all(each.is_torchs and not (each.saves or each.is_foreign) for each in behaviours):
            self._announce_writes()
        for step in with_modes(self._graph, piece.units, self._present, ignores_grad=False):
            if isinstance(step, fx.Node):
                self._add(step)
            else:
                self._listing.call(*step)

    def add_fused(self, piece: Piece, draft: Draft, shared: Shared) -> None:
        listing, metas = self._listing, self._graph.notes.metas
        copied_back = [node for node in piece.written if node not in piece.replaced] if piece.is_one_node else []
        if piece.differentiable:
            self._announce_writes()
        self._set_modes(settings_for(self._graph, piece))

        def given(node: fx.Node) -> str:
            is_written = self._units.base_of(node) in self._units.written
            may_require_grad = node in metas and (metas[node].requires_grad or is_written)
            is_detached = piece.differentiable and may_require_grad and node not in piece.with_gradients
            is_hidden = node in piece.written and not piece.differentiable and not self._bumps_version(piece, node)
            alias = ".data" if is_hidden else ".detach()" * bool(is_detached)
            return listing.use(node) + alias + ".clone()" * (node in copied_back)

        call = f"{listing.code.name(self._site(piece, draft, shared))}.run({', '.join(map(given, draft.inputs))})"
        targets = {node: listing.names[node] for node in copied_back}
        listing.assign(draft.results, call, unpacks=bool(draft.results))
        if copied_back:
            self._copy_back(piece, targets)
        elif not piece.differentiable:
            self._unannounced += [node for node in piece.written if self._bumps_version(piece, node)]

    def _copy_back(self, piece: Piece, targets: dict[fx.Node, str]) -> None:
        listing = self._listing
        self._set_modes({GRAD_MODE: False})
        sources = listing.argument([*targets])
        listing.names.update(targets)
        ends = [listing.use(node) + ".data" * (not self._bumps_version(piece, node)) for node in targets]
        listing.assign((), f"{listing.code.name(internals.copy_each)}([{', '.join(ends)}], {sources})", False)

    def _bumps_version(self, piece: Piece, node: fx.Node) -> bool:
        base, hidden = self._units.base_of(node), self._graph.notes.unversioned
        writes = [(unit, each) for unit in piece.units for each in unit.writes if self._units.base_of(each) is base]
        return any(unit.ops[0].behaviour.bumps_versions and target not in hidden for unit, target in writes)

    def _site(self, piece: Piece, draft: Draft, shared: Shared) -> Site:
        return Site(
            shared,
            saving=saving_of(self._units, piece, draft, shared.template.pinned),
            gives_gradient=[node in piece.differentiable for node in draft.results],
            unsure=[position for position, node in enumerate(draft.inputs) if node in self._unsure],
            by_size=piece.has_many_shapes,
            needs_plain_errors=piece.units[-1].index > self._first_final and any(unit.can_fail for unit in piece.units),
        )

    def finish(self) -> Callable[..., Any]:
        self._announce_writes()
        self._set_modes(self._graph.initial)
        return self._listing.function(self._graph.outputs)
