"""`backward` and `autograd.grad`, on history that the graph has made. The engine runs as one operation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from polyfills.registry import untraceable
from tracer.errors import Retry, Unsupported
from tracer.graph import gradients
from tracer.graph.behaviour import Behaviour
from tracer.graph.gradients import Found, Pass
from tracer.heap.values import Obj, TensorValue, Value
from tracer.rules.defining import function_rule, indivisible, intrinsic
from tracer.rules.tensors.autograd import Applied
from tracer.rules.tensors.fields import Cleared
from tracer.rules.tensors.hooks import Hooks, TracedHooks, trace_hooks
from tracer.rules.tensors.recording import record
from tracer.space.rulebook import Outcome
from tracer.space.space import Space

_BYTES_WORTH_RELEASING = 1 << 20
_OUTSIDE = "Call it outside the compiled function, or compile all that comes before it too."


@function_rule("torch.autograd", "backward")
def _backward_rule(space: Space, function: Value, /, *args: Value, **kwargs: Value) -> Outcome:
    return space.call(_backward, args, kwargs)


@function_rule("torch.autograd", "grad")
def _grad_rule(space: Space, function: Value, /, *args: Value, **kwargs: Value) -> Outcome:
    if space.graph.modes.wraps_tensors:
        return record(space, space.real_object(function), "grad", args, kwargs)
    return space.call(_grad, args, kwargs)


def _as_tuple(tensors: Any) -> tuple[Any, ...]:
    return (tensors,) if isinstance(tensors, torch.Tensor) else tuple(tensors)


@indivisible
def _backward(
    tensors: Any,
    grad_tensors: Any = None,
    retain_graph: Any = None,
    create_graph: Any = False,
    grad_variables: None = None,
    inputs: Any = None,
    **others: Any,
) -> None:
    if grad_variables is not None or any(others.values()):
        untraceable("`backward` is given unusual options")
    inputs = None if inputs is None else _as_tuple(inputs)
    _differentiate(True, tensors, grad_tensors, inputs, retain_graph, create_graph)


@indivisible
def _grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: Any = None,
    create_graph: Any = False,
    only_inputs: Any = True,
    allow_unused: Any = None,
    is_grads_batched: Any = False,
    materialize_grads: Any = False,
) -> tuple[Any, ...]:
    if is_grads_batched or not only_inputs or (materialize_grads and allow_unused is False):
        untraceable("`torch.autograd.grad` is given unusual options")
    inputs = _as_tuple(inputs)
    found = _differentiate(False, outputs, grad_outputs, inputs, retain_graph, create_graph)
    if not (allow_unused or materialize_grads) and any(each is None for each in found):
        untraceable("`torch.autograd.grad` is asked about a tensor that the result does not depend on")
    if not materialize_grads:
        return tuple(found)
    pairs = zip(inputs, found, strict=True)
    return tuple([torch.zeros_like(it, requires_grad=create_graph) if grad is None else grad for it, grad in pairs])


def _differentiate(accumulates: bool, roots: Any, seeds: Any, inputs: Any, retains: Any, creates: Any) -> Any:
    roots, options = _as_tuple(roots), (bool(creates if retains is None else retains), bool(creates))
    job = _plan(accumulates, roots, (None,) * len(roots) if seeds is None else _as_tuple(seeds), inputs, *options)
    with torch.no_grad():
        trace_hooks(_hooks_of(job))
    found, accumulated = _emit(job)
    with torch.no_grad():
        for hook, leaf in accumulated:
            hook(leaf)
    return found


class _Job:
    def __init__(self, space: Space, plan: Pass, roots: list[TensorValue], seeds: list[Value]) -> None:
        self.space, self.plan, self.roots, self.seeds = space, plan, roots, seeds
        self.history = gradients.history_of(space.graph.notes, map(space.graph.node, roots))
        self.targets: list[TensorValue] = []
        self.first_result: TensorValue | None = None
        self.hooks = TracedHooks(space, plan)

    def check_history(self, inputs: list[TensorValue] | None) -> None:
        space, graph = self.space, self.space.graph
        for tensor in _from_outside(space):
            may_be_reached = tensor.node in self.history.tensors or graph.modes.had_levels
            if may_be_reached and not graph.is_leaf(tensor) and (self.plan.accumulates or inputs != [tensor]):
                raise Unsupported("the backward pass leads to history from outside the graph", _OUTSIDE)
        if not space.state(Applied).in_python.isdisjoint(self.history.ops):
            if not space.lessons.traces_backward:
                space.lessons.traces_backward = True
                raise Retry
            raise Unsupported("the backward pass runs the `backward` of an autograd.Function as Python", _OUTSIDE)

    def earlier(self, target: TensorValue) -> TensorValue | None:
        found = self.space.force(self.space.member(target, "grad")) if self.plan.accumulates else None
        return found if type(found) is TensorValue else None

    def predict(self) -> list[Found]:
        fresh = Found.WITH_HISTORY if self.plan.options["create_graph"] else Found.NEW

        def for_target(target: TensorValue) -> Found:
            is_reached, has_one = target.node in self.history.tensors, self.earlier(target) is not None
            if is_reached and (fresh is Found.WITH_HISTORY or not has_one):
                return fresh
            return Found.SAME if has_one else Found.NONE

        self.plan.question = (self.space.step, *map(for_target, self.targets))  # other gradients, other answers
        found: list[Found] = self.space.lessons.answers.get(self.plan.question) or [*self.plan.question[1:]]
        if Found.UNUSUAL in found:
            raise Unsupported("the backward pass gives a sparse gradient, or a subclass", _OUTSIDE)
        return found


def _from_outside(space: Space) -> list[TensorValue]:
    return [each for each in space.objects if type(each) is TensorValue and each.node and each.meta.requires_grad]


def _tensors(space: Space, values: Value) -> list[TensorValue]:
    forced = space.items(values)
    tensors = [each for each in forced if type(each) is TensorValue and not space.graph.meta(each).is_opaque]
    if not tensors or len(tensors) < len(forced):
        raise Unsupported("autograd is given something other than ordinary tensors", _OUTSIDE)
    return tensors


@intrinsic
def _plan(
    space: Space, accumulates: bool, roots: Value, seeds: Value, inputs: Value, retains: bool, creates: bool
) -> Obj:
    graph = space.graph
    if graph.region is not graph.main or graph.modes.levels or graph.modes.has_outer_dual_level:
        raise Unsupported("a backward pass is run inside a transform or a subgraph", _OUTSIDE)
    plan = Pass(accumulates, inputs is not None, {"retain_graph": retains, "create_graph": creates})
    job = _Job(space, plan, _tensors(space, roots), space.items(seeds))
    asked = None if inputs is None else _tensors(space, inputs)
    job.check_history(asked)
    leaves = [each for each in (*_from_outside(space), *graph.new_leaves) if graph.is_leaf(each)]
    retained = [each for each in space.state(Hooks).retained if each.node in job.history.tensors]
    if retained and asked is not None:
        raise Unsupported("a tensor retains its gradient in a backward pass that has `inputs`", _OUTSIDE)
    job.targets = [*dict.fromkeys(asked or leaves + retained)] if accumulates else asked or []
    for target in job.targets:
        graph.node(target)
    plan.expected = job.predict()
    job.hooks.collect(job.history, job.targets)
    return space.new(_Job, job)


@intrinsic
def _hooks_of(space: Space, job: Obj) -> Obj:
    return space.new(TracedHooks, job.data.hooks)


@intrinsic
def _emit(space: Space, held: Obj) -> Value:
    job: _Job = held.data
    graph, plan, targets = space.graph, job.plan, job.targets
    earlier = [*map(job.earlier, targets)]
    reached = [old for it, old in zip(targets, earlier, strict=True) if old and it.node in job.history.tensors]
    added_to = [] if plan.options["create_graph"] else reached

    def nodes(values: Sequence[Value]) -> list[Any]:
        return [graph.node(each) if type(each) is TensorValue else None for each in values]

    if any(seed is not None and type(seed) is not TensorValue for seed in job.seeds):
        raise Unsupported("autograd is given something other than tensors", _OUTSIDE)
    _release_cleared(space, targets)
    parts = [nodes(job.roots), nodes(job.seeds), nodes(targets), nodes(earlier), nodes(job.hooks.hooked)]
    parts.append(job.hooks.given)
    operands = [*nodes(added_to), *[each for part in parts for each in part if each in graph.notes.metas]]
    behaviour = Behaviour("backward" if plan.accumulates else "grad")
    behaviour.writes, behaviour.is_checked = tuple(range(len(added_to))), True
    behaviour.is_foreign = space.gate.probe(_may_talk_to_other_ranks) and plan.accumulates
    behaviour.include(job.hooks.behaviour)
    args = (graph.constant_node(plan), *parts)
    node = graph.emit("call_function", gradients.differentiate, args, None, behaviour, operands)
    graph.keep_unfused(node, "autograd's engine runs the backward pass of each piece before it")
    graph.notes.barriers.add(node)
    graph.notes.watched.update(filter(None, [*parts[0], *parts[2], *parts[4]]))
    graph.note_writes(node, added_to)
    if plan.options["create_graph"]:
        graph.notes.unfused.update(dict.fromkeys(job.history.ops, "its gradient is differentiated again"))
    results = [_result(job, node, position, old) for position, old in enumerate(earlier)]
    job.hooks.attach_to(node, len(targets))
    for target, result, old in zip(targets, results, earlier, strict=True):
        if plan.accumulates and result is not old:
            space.store_member(target, "grad", result)
    return tuple(results), tuple(job.hooks.after_accumulating)


def _may_talk_to_other_ranks() -> bool:
    """Libraries for data parallelism hide their hooks where Python cannot see them."""
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def _result(job: _Job, node: fx.Node, position: int, earlier: TensorValue | None) -> TensorValue | None:
    graph, found, meta = job.space.graph, job.plan.expected[position], job.targets[position].meta
    if found in (Found.NONE, Found.SAME):
        return earlier
    gradient = TensorValue(meta.cls, job.space.step)
    if not job.plan.accumulates:  # these may all be one tensor
        gradient.base, job.first_result = job.first_result, job.first_result or gradient
    graph.bind_result(gradient, node, position, graph.metas.with_grad(meta, found is Found.WITH_HISTORY))
    op = graph.notes.ops[node]
    sources = [position for position, each in enumerate(op.operands) if graph.notes.metas[each].requires_grad]
    op.behaviour.flows += (tuple(sources) if found is Found.WITH_HISTORY else (),)
    return gradient


def _release_cleared(space: Space, leaves: list[TensorValue]) -> None:
    cleared, graph = space.state(Cleared).operations, space.graph
    chosen = [leaf for leaf in leaves if leaf in cleared]
    if sum(leaf.meta.nbytes for leaf in chosen) >= _BYTES_WORTH_RELEASING:
        following = graph.operation_at(max(map(cleared.pop, chosen)))
        call = (gradients.release_gradients, ([leaf.node for leaf in chosen],), "old gradients are freed")
        graph.insert_python(following, *call) if following else graph.emit_python(*call)
