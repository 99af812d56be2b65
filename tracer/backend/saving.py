"""What a fused piece keeps for its backward pass, and when that pass may go on without some of it.

Plain autograd saves tensors for each operation, and minds their loss or change only if a pass gets to that operation.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from tracer import internals
from tracer.backend.pieces import Piece
from tracer.backend.templates import Draft
from tracer.backend.units import Unit, Units
from tracer.graph.behaviour import storage_of

_MOST_BYTES_TO_COPY = 1 << 16

type Positions = frozenset[int]


class Saving(NamedTuple):
    """What plain autograd would save of a piece. Positions count its inputs, and then its outputs."""

    needs: Mapping[Positions, Positions]  # the inputs that some operations lead to, with what those save
    outputs: Sequence[int]  # that the program sees, and autograd saves
    changeable: set[int]  # before the backward pass
    saved: set[int]  # by any operation


def saving_of(units: Units, piece: Piece, draft: Draft, pinned: Positions) -> Saving:
    if not piece.differentiable:
        return Saving({}, (), set(), set())
    ends, count = [*draft.inputs, *draft.results], len(draft.inputs)
    places: dict[object, list[int]] = {}
    for position, node in enumerate(ends):
        places.setdefault(units.base_of(node), []).append(position)
    starts = {node: frozenset([position]) for position, node in enumerate(draft.inputs)}
    reached: dict[Unit | None, Positions] = {}
    needs: dict[Positions, Positions] = {}
    for unit in [unit for unit in piece.units if unit.feeds]:
        sources = [reached.get(maker) or starts.get(node, ()) for node, maker in unit.gradient_sources.items()]
        reach = reached[unit] = frozenset().union(*sources)
        for op in [op for op in unit.ops if op.behaviour.saves or len(unit.ops) > 1]:  # a transform's are unknown
            saved = [node for at, node in enumerate([*op.operands, *op.results]) if at in op.behaviour.saves]
            needs[reach] = needs.get(reach, frozenset()).union(*[places.get(units.base_of(it), ()) for it in saved])
    copies = {*piece.written} - piece.replaced  # which the piece is given in their place
    changeable = {position for position, node in enumerate(ends) if node in piece.changeable and node not in copies}
    needed, everything = {*positions for positions in needs.values()}, frozenset(range(count))
    if loose := needed & changeable - pinned:  # the kernel may read these for any gradient
        needs[everything] = needs.get(everything, frozenset()) | loose
    seen = changeable.union(*[places.get(node, ()) for node in piece.outputs if node in units.graph.notes.watched])
    return Saving(needs, sorted(position for position in needed & seen if position >= count), changeable, needed)


class Keeper:
    """Keeps what the kernel saves, and then the inputs for a replay. It learns what to copy from the first run."""

    def __init__(self, saving: Saving, inputs: Sequence[Any], results: Sequence[Any], count: int) -> None:
        values, self._first_saved = [*inputs, *results], len(inputs) + count
        tensors = {position: each for position, each in enumerate(values) if isinstance(each, torch.Tensor)}
        unprotected = saving.changeable - saving.saved
        exposed = {storage_of(values[position]) for position in unprotected}
        self.needs, self.outputs, self.first_output = saving.needs, saving.outputs, len(inputs)
        self.has_hooks = internals.top_saved_tensor_hooks(False) is not None
        self.layouts = {at: (it.shape, it.stride(), it.dtype, it.device) for at, it in tensors.items()}
        self._others = [at for at in range(len(values)) if at not in self.layouts]
        self.for_kernel = [position for position in tensors if position >= self._first_saved]
        self.copied = [position for position in self.for_kernel if storage_of(values[position]) in exposed]
        self.inputs = [position for position in tensors if position < len(inputs)]
        telling = self.inputs if self.for_kernel else []  # or no gradient depends on their values
        small = {at for at in telling if type(values[at]) is torch.Tensor and values[at].nbytes <= _MOST_BYTES_TO_COPY}
        self.cloned = sorted(unprotected & small)
        self.held = sorted(unprotected.intersection(telling) - small)
        self.kept = [*self.for_kernel, *[at for at in telling if at not in unprotected - small], *self.outputs]
        self.watched = sorted(saving.saved.intersection(saving.changeable, self.kept))

    def keep(self, ctx: Any, values: list[Any]) -> None:
        """`values` are the inputs, and then the kernel's results. One that may change cannot be saved as it is."""
        for position in self.copied:
            values[position] = _copy(values[position])
        if self.cloned:
            internals.set_grad_enabled(True)
            for position in self.cloned:
                values[position] = _copy(values[position])
            internals.set_grad_enabled(False)
        ctx.held = [(at, values[at], None if values[at].is_inference() else values[at]._version) for at in self.held]
        ctx.save_for_backward(*[values[position] for position in self.kept])
        ctx.versions, ctx.spared = [values[position]._version for position in self.watched], None
        ctx.others = others = [None] * len(values)
        for position in self._others:
            others[position] = values[position]

    def for_backward(self, ctx: Any, kept: Sequence[torch.Tensor]) -> list[Any]:
        """All that the kernel saved, in its order."""
        saved: list[Any] = ctx.others[self._first_saved :]
        for position, tensor in zip(self.for_kernel, kept, strict=False):
            saved[position - self._first_saved] = tensor
        return saved

    def release(self, ctx: Any) -> bool:
        """Lets the kernel free each tensor after its last use. Tells whether nothing else can read them."""
        if ctx.spared or internals.keeps_graph():
            return False
        ctx.maybe_clear_saved_tensors()
        ctx.held = ()
        return not self.has_hooks

    def blank(self, position: int) -> torch.Tensor:
        shape, strides, dtype, device = self.layouts[position]
        return torch.empty_strided(shape, strides, dtype=dtype, device=device).zero_()

    def wanted(self, ctx: Any) -> Callable[[int], bool]:
        """Tells whether the present pass is after the gradient of an input. Torch is slow to say that of a leaf."""
        nodes = {position: node for position, (node, _) in zip(self.inputs, ctx.next_functions, strict=True)}
        return functools.cache(lambda position: bool(nodes.get(position)) and internals.is_wanted(nodes[position]))

    def for_part(self, ctx: Any, wanted: Callable[[int], bool]) -> tuple[dict[int, torch.Tensor], bool]:
        """What such a pass can have, by position. Also tells whether something off its way has changed."""
        met, spent, changed = {ends for ends in self.needs if any(map(wanted, ends))}, set[Positions](), set[int]()
        try:
            kept = dict(zip(self.kept, ctx.saved_tensors if self.kept else (), strict=True))
        except RuntimeError:
            if self.has_hooks:
                raise
            spent, kept = ctx.spared or self._remains(ctx)
            versions = zip(self.watched, ctx.versions, strict=True)
            changed = {position for position, then in versions if position in kept and kept[position]._version != then}
            is_explained = ctx.spared or spent or changed
            if not is_explained or met & spent or any(self.needs[ends] & changed for ends in met):
                raise
        if not (internals.keeps_graph() or self.outputs or self.has_hooks):  # the engine is about to free it all
            ctx.spared = None
            if self.needs.keys() - spent - met:
                ctx.spared = spent | met, kept | {position: kept[position].detach() for position in self.for_kernel}
        return kept, bool(changed)

    def _remains(self, ctx: Any) -> tuple[set[Positions], dict[int, torch.Tensor]]:
        try:
            return set(), {at: each.data for at, each in zip(self.kept, ctx._raw_saved_tensors, strict=True)}
        except RuntimeError:
            return {*self.needs}, {position: self.blank(position) for position in self.for_kernel}


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    """With the same strides, which a kernel relies on."""
    if tensor.is_contiguous() and 1 not in tensor.shape:
        return tensor.clone()
    extent = 1 + sum([(size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True)])
    return tensor.as_strided((extent if tensor.numel() else 0,), (1,)).clone().as_strided(tensor.shape, tensor.stride())
