"""Operations in place, and what it takes to undo those on inputs if a later operation raises."""

from collections.abc import Callable
from typing import NamedTuple

from torch import fx

from tracer.graph import undo
from tracer.graph.behaviour import Behaviour
from tracer.graph.captured import Risks
from tracer.graph.metas import Meta
from tracer.graph.traits import Trait
from tracer.heap.values import OUTSIDE, TensorValue

MOST_BYTES_TO_COPY = 1 << 16
"""A smaller input is copied whole, before the graph runs. Of a larger one, the graph keeps what it writes to."""

Insert = Callable[[fx.Node, Callable[..., object], tuple[object, ...], str], fx.Node]
"""Puts a call that must not be fused, with its arguments and the reason, before a node."""


class _Write(NamedTuple):
    op: fx.Node
    behaviour: Behaviour
    target: fx.Node
    base: TensorValue
    is_repeatable: bool


class Writes:
    def __init__(self) -> None:
        self.last_step = OUTSIDE
        self.to_inputs: list[_Write] = []
        self.point_of_no_return: fx.Node | None = None
        self.has_handlers = False
        self._at_risk: int | None = None  # how many writes precede the last failure that can be undone, if any
        self._before_check = 0  # likewise, for the last check of a prediction
        self._read: set[TensorValue] = set()

    def note(self, op: fx.Node, behaviour: Behaviour, operands: list[TensorValue], after: dict[int, Meta]) -> None:
        is_final = behaviour.is_foreign
        for position, meta in after.items():
            target = operands[position]
            base = target.base or target
            # `requires_grad_` on an alias, which every `torch.func.grad` does, leaves the input alone.
            if base.source is not None and (behaviour.dispatches or target is base):
                gains_history = meta.requires_grad and any(behaviour.flows)
                is_final |= gains_history or (target is base and Trait.RESHAPES_IN_PLACE in behaviour.traits)
                is_only_use = base not in self._read and [each.base or each for each in operands].count(base) == 1
                is_repeatable = is_only_use and Trait.OVERWRITES in behaviour.traits
                self.to_inputs.append(_Write(op, behaviour, target.node, base, is_repeatable))
        if is_final and self.point_of_no_return is None:
            self.point_of_no_return = op
        if behaviour.can_fail and self.point_of_no_return is None:
            self._at_risk = len(self.to_inputs)
        if behaviour.is_checked:
            self._before_check = len(self.to_inputs)
        self._read.update(operands)

    def note_subgraphs(self, op: fx.Node, behaviour: Behaviour) -> None:
        if self.point_of_no_return is not None and self.point_of_no_return.graph.owning_module is not None:
            self.point_of_no_return = op  # it was in one of them, which are now modules
        self.note(op, behaviour, [], {})

    def finish(self, insert: Insert, is_unshared: Callable[[], bool]) -> Risks:
        """Add the nodes that an undo needs. `is_unshared` tells whether no two inputs share memory."""
        written: dict[fx.Node, list[fx.Node]] = {}
        undone_otherwise, logs = set(), False
        for count, write in enumerate(self.to_inputs):
            written.setdefault(write.base.node, []).append(write.op)
            is_partial = write.behaviour.name in undo.KEEPERS or write.target is not write.base.node
            if count < (self._at_risk or 0) and write.base.meta.nbytes > MOST_BYTES_TO_COPY:
                if write.is_repeatable and is_unshared():
                    undone_otherwise.add(write.op)
                elif is_partial and write.op.graph is write.base.node.graph:
                    insert(write.op, *_keeper(write), "a part of a large input is kept, in case the graph raises")
                    undone_otherwise.add(write.op)
                    logs = True
        final = self.point_of_no_return
        if final is not None and self._at_risk is not None and final.graph.owning_module is None:
            insert(final, undo.point_of_no_return, (), "what follows cannot be undone")
            logs = True
        before_check = {write.op for write in self.to_inputs[: self._before_check]}
        return Risks(written, undone_otherwise, before_check, logs, final, self.has_handlers)


def _keeper(write: _Write) -> tuple[Callable[..., object], tuple[object, ...]]:
    keep, names = undo.KEEPERS.get(write.behaviour.name, (undo.keep_view, ()))
    given = dict(zip(names, write.op.args[1:], strict=False)) | write.op.kwargs
    return keep, (write.target, *[given[name] for name in names])
