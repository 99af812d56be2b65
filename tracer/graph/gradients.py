"""The operation with which a graph runs autograd's engine, and the part of the graph that the engine will visit."""

import contextlib
import dataclasses
import enum
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from tracer.graph.captured import Notes, gradient_edges
from tracer.graph.checks import Mispredicted, refuse_tracing

Gradient = torch.Tensor | None


class Found(enum.Enum):
    """What a tensor has for a gradient, once the engine has run."""

    NONE = enum.auto()
    SAME = enum.auto()  # as before, perhaps added to
    NEW = enum.auto()
    WITH_HISTORY = enum.auto()
    UNUSUAL = enum.auto()  # sparse, or a subclass where none was expected


class Hook(NamedTuple):
    """Python hooks as a subgraph. It takes gradients and then other tensors, and gives gradients and all it made."""

    run: Callable[..., Sequence[Any]]
    is_on_node: bool
    gradients: int  # how many it gives
    takes: Sequence[int]  # positions among the tensors that the pass is given, and then those that hooks have made
    first_made: int


@dataclasses.dataclass(eq=False)
class Pass:
    accumulates: bool
    is_restricted: bool  # to the targets
    options: dict[str, bool]
    question: tuple[Any, ...] = ()  # under which a better prediction is kept
    expected: list[Found] = dataclasses.field(default_factory=list)
    hooks: list[Hook] = dataclasses.field(default_factory=list)
    silenced: list[int] = dataclasses.field(default_factory=list)  # the targets whose own hooks have been traced
    made: int = 0


def differentiate(
    plan: Pass,
    roots: Sequence[torch.Tensor],
    seeds: Sequence[Gradient],
    targets: Sequence[torch.Tensor],
    earlier: Sequence[Gradient],
    hooked: Sequence[torch.Tensor],
    given: Sequence[Any],
) -> list[Any]:
    """Gives the gradient of each target, and then what the hooks made. Each `grad` is left as it was."""
    refuse_tracing()
    shared = [*given, *[None] * plan.made]
    with contextlib.ExitStack() as stack:
        for position in plan.silenced:
            target: Any = targets[position]
            for hooks in filter(None, (target._backward_hooks, target._post_accumulate_grad_hooks)):
                stack.callback(hooks.update, dict(hooks))
                hooks.clear()
        for hook, tensor in zip(plan.hooks, hooked, strict=True):
            owner: Any = tensor.grad_fn if hook.is_on_node else tensor
            stack.enter_context(owner.register_hook(functools.partial(_run_hook, hook, shared)))
        if plan.accumulates:
            gradients = _accumulate(plan, roots, seeds, targets, earlier)
        else:
            gradients = [*torch.autograd.grad(roots, targets, seeds, allow_unused=True, **plan.options)]
    found = [*map(_classify, targets, gradients, earlier)]
    if found != plan.expected:
        raise Mispredicted(plan.question, found)
    if any(each is None for each in shared[len(given) :]):
        raise RuntimeError("a hook that was expected to run did not")
    return gradients + shared[len(given) :]


def _accumulate(
    plan: Pass, roots: Any, seeds: Any, targets: Sequence[torch.Tensor], earlier: Sequence[Gradient]
) -> list[Gradient]:
    for target in targets:
        if not target.is_leaf:
            target.retain_grad()
    real = [target.grad for target in targets]
    try:
        for target, gradient, present in zip(targets, earlier, real, strict=True):
            if gradient is not present:
                target.grad = gradient
        torch.autograd.backward(roots, seeds, inputs=targets if plan.is_restricted else None, **plan.options)  # type: ignore[arg-type]
        return [target.grad for target in targets]
    finally:
        for target, gradient in zip(targets, real, strict=True):
            target.grad = gradient


def _run_hook(hook: Hook, shared: list[Any], *gradients: Any) -> Any:
    flat = [*gradients[0], *gradients[1]] if hook.is_on_node else gradients
    results = hook.run(*flat, *[shared[position] for position in hook.takes])
    shared[hook.first_made : hook.first_made + len(results) - hook.gradients] = results[hook.gradients :]
    return tuple(results[: hook.gradients]) if hook.is_on_node else results[0]


def _classify(target: torch.Tensor, gradient: Gradient, earlier: Gradient) -> Found:
    if gradient is None or gradient is earlier:
        return Found.NONE if gradient is None else Found.SAME
    if gradient.is_sparse or (type(gradient) is not torch.Tensor and type(gradient) is not type(target)):
        return Found.UNUSUAL
    return Found.WITH_HISTORY if gradient.requires_grad else Found.NEW


def release_gradients(leaves: Sequence[torch.Tensor]) -> None:
    """The writer would only set these to None once the graph has run, and has made new ones beside them."""
    refuse_tracing()
    for leaf in leaves:
        leaf.grad = None


class History(NamedTuple):
    """The numbers tell the order in which the engine gets to things: the lowest first."""

    ops: dict[fx.Node, int]
    tensors: dict[fx.Node, tuple[int, int]]  # each with the last operation to add to its gradient, and its turn there


def history_of(notes: Notes, roots: Iterable[fx.Node]) -> History:
    history = History({}, dict.fromkeys(roots, (-1, 0)))
    main, bases = next(iter(history.tensors)).graph, {notes.bases.get(root, root) for root in history.tensors}
    for turn, (node, op) in enumerate(reversed(notes.ops.items())):
        for end, starts in gradient_edges(op) if node.graph is main else ():
            if end in history.tensors or (end not in op.results and notes.bases.get(end, end) in bases):
                history.ops[node] = turn
                history.tensors.update({start: (turn, place) for place, start in enumerate(starts)})
                bases.update([notes.bases.get(start, start) for start in starts])
    return history
