"""Adds an operation to the graph, unless the program could tell that from running it in its turn."""

import types
from collections.abc import Sequence
from typing import Any

from torch import fx

from tracer.errors import BreakEarlier, OperationFails, Unsupported
from tracer.graph.modes import SavedTensorHooks
from tracer.graph.traits import is_in_place
from tracer.heap.values import Bound, TensorValue, Value
from tracer.lowering.routine import Protection
from tracer.machine.frame import Frame
from tracer.space.space import Space


def record(
    space: Space, target: Any, name: str, args: Sequence[Value], kwargs: dict[str, Value], is_foreign: bool = False
) -> Value:
    """If `target` is None, the operation is the method `name`."""
    graph = space.graph
    before = graph.operations
    try:
        result = graph.call(target, name, args, kwargs, is_foreign)
    except OperationFails as failure:
        is_caught = protection(space) is not Protection.NONE
        if not failure.is_certain and not space.fullgraph:
            raise Unsupported(f"`{name}` fails on stand-ins for its tensors: {failure.error}") from None
        if is_caught and _writes_through_a_view_with_grad(space, name, args):
            raise Unsupported(f"`{name}` fails on a view, and autograd may object first") from None
        raise space.adopt_error(failure.error) from None
    if graph.operations > before:
        check_can_fail(space, graph.last_op)
    return result


def check_can_fail(space: Space, node: fx.Node) -> None:
    """If an operation raises where the graph cannot be undone, its exception must be all that the program misses."""
    graph = space.graph
    behaviour = graph.notes.ops[node].behaviour
    calls_hooks = bool(behaviour.saves) and graph.hooks is not SavedTensorHooks.NONE
    if not behaviour.can_fail and not calls_hooks:
        return
    handler = protection(space)
    graph.writes.has_handlers |= handler is not Protection.NONE
    if graph.writes.point_of_no_return is None and not calls_hooks:
        return
    has_pending_writes = bool(space.journal.written or space.journal.effects)
    if calls_hooks and not behaviour.can_fail:
        must_break = has_pending_writes and not space.fullgraph
    else:
        must_break = handler is Protection.EXCEPT or (not space.fullgraph and (has_pending_writes or handler.value))
    if must_break:
        reason = f"`{behaviour.name}` may raise where the graph could not be undone, and the program would notice"
        hint = "Custom operators, collectives, hooks and changes to an input's shape or history cannot be undone."
        raise BreakEarlier(space.step, Unsupported(reason, hint))


def protection(space: Space) -> Protection:
    """The most that a handler of the user's could do about an exception at this step."""
    found = Protection.NONE
    for frame in space.frames:
        if frame.pc and frame.routine.handlers[frame.pc - 1] and not (frame.scope.is_ours or _is_torchs(frame.scope)):
            for kind, depth in frame.routine.protections(frame.pc - 1):
                if kind is Protection.EXCEPT:
                    return kind
                if kind is Protection.WITH and not _is_torchs_manager(space, frame, depth):
                    found = kind
    return found


def _is_torchs(scope: Any) -> bool:
    """Torch's own handlers only tidy up."""
    return str(scope.globals.get("__name__")).startswith("torch.")


def _is_torchs_manager(space: Space, frame: Frame, depth: int) -> bool:
    exits = [each for each in map(space.force, frame.stack[max(depth - 2, 0) : depth]) if type(each) is Bound]
    cls = space.type_of(exits[-1].owner) if exits else types.NoneType
    return cls.__module__.partition(".")[0] == "torch"


def _writes_through_a_view_with_grad(space: Space, name: str, args: Sequence[Value]) -> bool:
    """Stand-ins are never views, so they do not give the errors that autograd has for those."""
    tensors = [each for each in map(space.force, args) if type(each) is TensorValue]
    if not (is_in_place(name) and any(tensor.meta.requires_grad for tensor in tensors)):
        return False
    return name == "setitem" or tensors[0].base is not None or tensors[0].source is not None
