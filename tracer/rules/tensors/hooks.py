"""Hooks on tensors, and on the nodes that `nn.Module` makes for its backward hooks.

A hook may change anything, so it stays real Python, and is registered once the graph has run. Its tensor is then an
output, whose uses autograd sees on any backend. Only for a backward pass inside the graph is it traced.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import fx

from tracer.errors import BreakEarlier, Unsupported
from tracer.graph import gradients
from tracer.graph.behaviour import Behaviour
from tracer.graph.gradients import Found, History, Pass
from tracer.graph.metas import Meta
from tracer.heap.values import Obj, TensorValue, Value
from tracer.internals import TensorBase
from tracer.rules.defining import function_rule, indivisible, intrinsic, rule
from tracer.space.rulebook import DECLINED, RECIPES
from tracer.space.space import RuleState, Space


class Application(NamedTuple):
    """One call of an autograd.Function."""

    step: int
    name: str
    op: fx.Node
    inputs: list[Value]
    outputs: list[Value]


class _Registered(NamedTuple):
    tensor: TensorValue
    hook: Value
    node: Application | None  # if it is on the node that made the tensor
    handle: Obj


class Hooks(RuleState):
    def start(self) -> None:
        self.registered: list[_Registered] = []
        self.spent: set[Obj] = set()  # the handles of those whose history a backward pass has freed
        self.retained: list[TensorValue] = []

    def add(self, tensor: TensorValue, hook: Value, node: Application | None) -> Obj:
        self.space.journal.check_barrier(None)
        handle = self.space.new(_Handle, (_on_node if node else torch.Tensor.register_hook, tensor, hook))
        self.registered.append(_Registered(tensor, hook, node, handle))
        return handle

    def commit(self) -> None:
        inputs = [write.base for write in self.space.graph.writes.to_inputs if write.base.meta.requires_grad]
        for tensor, _, _, handle in self.registered:
            base = tensor.base or tensor  # which, if it is an input, may be a view of any other
            is_written = any(each.written_at > handle.born for each in [base, *(inputs if base.source else ())])
            if is_written and not (tensor.source and self.space.graph.is_leaf(tensor)):
                raise BreakEarlier(handle.born, Unsupported("a tensor is changed in place after it gets a hook"))
            if handle not in self.spent:
                self.space.journal.add_effect(id, handle)


def _on_node(tensor: Any, hook: Callable[..., object]) -> object:
    return tensor.grad_fn.register_hook(hook)


class _Handle:
    """The handle of a hook that is not yet registered."""

    def __getattr__(self, name: str) -> None:
        _use_handle(self)


@intrinsic
def _use_handle(space: Space, handle: Obj) -> None:
    raise BreakEarlier(handle.born, Unsupported("the handle of a new hook is used"))


RECIPES[_Handle] = lambda _, handle: handle.data


class GradFn:
    """The node of an `Application`, which is its `data`, as torch's own code for module hooks uses it."""

    def name(self) -> str:
        return str(_name_of_node(self))

    def register_hook(self, hook: Callable[..., object]) -> object:
        return _register_on_node(self, hook)


@intrinsic
def _name_of_node(space: Space, node: Obj) -> str:
    return f"{node.data.name}Backward"


@intrinsic
def _register_on_node(space: Space, node: Obj, hook: Value) -> Obj:
    tensor = next(each for each in node.data.outputs if type(each) is TensorValue and each.meta.requires_grad)
    space.graph.keep_unfused(node.data.op, "a module's backward hook is on it")
    return space.state(Hooks).add(tensor, hook, node.data)


def _watchable(space: Space, tensor: Value) -> TensorValue:
    tensor = space.force(tensor)
    if type(tensor) is not TensorValue or space.graph.meta(tensor).is_opaque or tensor.is_recast:
        raise Unsupported("a gradient is watched inside a transform, or on a tensor that is not an ordinary one")
    return tensor


@function_rule("torch._tensor", "Tensor.register_hook")
def _register_hook(space: Space, function: Value, tensor: Value, hook: Value) -> Value:
    tensor = _watchable(space, tensor)
    return space.state(Hooks).add(tensor, hook, None) if tensor.meta.requires_grad else DECLINED


@rule(TensorBase.retain_grad)
def _retain_grad(space: Space, tensor: Value) -> None:
    tensor = _watchable(space, tensor)
    if not tensor.meta.requires_grad:
        raise space.error(RuntimeError, "can't retain_grad on Tensor that has requires_grad=False")
    is_leaf = space.graph.acts_as_leaf(tensor)
    space.journal.add_effect(TensorBase.retain_grad, tensor)
    tensor.members = {**(tensor.members or {}), "retains_grad": not is_leaf}
    space.state(Hooks).retained += [] if is_leaf else [tensor]


# In a backward pass of the graph's own


class _Group(NamedTuple):
    """The hooks that get the same gradients."""

    turn: tuple[int, ...]
    tensor: TensorValue
    node: Application | None
    hooks: list[Value]


class TracedHooks:
    def __init__(self, space: Space, plan: Pass) -> None:
        self._space, self._plan = space, plan
        self.groups: list[_Group] = []
        self.after_accumulating: list[tuple[Value, Value]] = []  # each hook with its leaf
        self.behaviour = Behaviour("hooks")
        self.given: list[fx.Node] = []
        self._made: list[fx.Node] = []  # nodes of the main graph, which wait for the operation that will give them
        self._takes: list[list[fx.Node]] = []

    @property
    def hooked(self) -> list[TensorValue]:
        return [group.tensor for group in self.groups]

    def collect(self, history: History, targets: list[TensorValue]) -> None:
        space, plan, state = self._space, self._plan, self._space.state(Hooks)
        groups: dict[object, _Group] = {}
        late: list[tuple[tuple[int, ...], Value, Value]] = []

        def group_of(tensor: TensorValue, node: Application | None) -> _Group:
            maker = tensor.node if tensor.node in history.ops else next(iter(tensor.node.all_input_nodes), tensor.node)
            is_made_here = tensor.source is None and not tensor.is_new_leaf and maker in history.ops
            turn = (history.ops[maker], bool(node), 0) if is_made_here else _turn_of_leaf(space, history, tensor)
            return groups.setdefault((tensor, node is None), _Group(turn, tensor, node, []))

        for position, target in enumerate(targets):
            is_reached = plan.expected[position] is not Found.NONE and target.node in history.tensors
            if is_reached and target.source is not None:
                before = self._own_hooks(target, "_backward_hooks")
                after = self._own_hooks(target, "_post_accumulate_grad_hooks")
                plan.silenced += [position] * bool(before or after)
                if before:
                    group_of(target, None).hooks.extend(before)
                late += [(_turn_of_leaf(space, history, target), hook, target) for hook in after if plan.accumulates]
        for tensor, hook, node, handle in state.registered:
            if (node.op in history.ops) if node else (tensor.node in history.tensors):
                if plan.is_restricted or plan.options["create_graph"]:
                    raise Unsupported("a backward pass with `inputs` or `create_graph` meets a hook")
                group_of(tensor, node).hooks.append(hook)
                if not plan.options["retain_graph"] and not space.graph.is_leaf(tensor):
                    state.spent.add(handle)
        self.groups = sorted(groups.values(), key=operator.itemgetter(0))
        late.sort(key=operator.itemgetter(0))
        are_interleaved = late and self.groups and late[0][0] < self.groups[-1].turn
        if are_interleaved or ((self.groups or late) and plan.options["create_graph"]):
            raise Unsupported("the hooks of a backward pass cannot be run in their order")
        self.after_accumulating = [(hook, leaf) for _, hook, leaf in late]

    def _own_hooks(self, tensor: TensorValue, name: str) -> list[Value]:
        hooks = self._space.force(self._space.member(tensor, name))
        return [] if hooks is None else [*self._space.contents(hooks).values()]

    def enter(self, group: _Group) -> tuple[Value, ...]:
        graph = self._space.graph
        tensors = [*group.node.inputs, *group.node.outputs] if group.node else [group.tensor]
        metas: list[Meta] = [each.meta for each in tensors if type(each) is TensorValue and each.meta.requires_grad]
        if len(metas) < len(tensors):
            raise Unsupported("a module with a backward hook takes or gives a tensor that needs no gradient")
        graph.enter_region(may_change_objects=True)
        return tuple([graph.new_operand(graph.metas.with_grad(meta, False)) for meta in metas])

    def leave(self, group: _Group, results: list[TensorValue]) -> None:
        graph = self._space.graph
        made = graph.region.tensors
        region = graph.leave_region(tuple(map(graph.node, (*results, *made))))
        self.behaviour.include(region.behaviour)
        self._takes.append([*region.lifted])
        self.given += [node for node in region.lifted if node not in self._made and node not in self.given]
        self._plan.hooks.append(gradients.Hook(region.module(), bool(group.node), len(results), (), len(self._made)))
        for tensor in made:
            tensor.base = None
            graph.bind(tensor, graph.region.call(operator.getitem, None, len(self._made)), tensor.meta)
            self._made.append(tensor.node)

    def attach_to(self, op: fx.Node, offset: int) -> None:
        """Make `op` give what the hooks have made, after so many other results."""
        plan, everything = self._plan, [*self.given, *self._made]
        for node in self._made:
            node.args = (op, offset + node.args[1])  # type: ignore[operator]
            op.append(node)
        self._space.graph.notes.ops[op].results.extend(self._made)
        plan.made = len(self._made)
        plan.hooks = [
            hook._replace(takes=[*map(everything.index, takes)], first_made=hook.first_made + len(self.given))
            for hook, takes in zip(plan.hooks, self._takes, strict=True)
        ]


def _turn_of_leaf(space: Space, history: History, leaf: TensorValue) -> tuple[int, ...]:
    """A linear layer's weight goes through one more node than its bias."""
    turn, place = history.tensors[leaf.node]
    is_linear = any(op.target is torch.nn.functional.linear and at == turn for op, at in history.ops.items())
    return turn, 2, -place if is_linear else place


@indivisible
def trace_hooks(traced: Any) -> None:
    for position in range(_count_groups(traced)):
        hooks, given, count = _enter_group(traced, position)
        results = given[:count] if count else given
        for hook in hooks:
            changed = hook(results, given[count:]) if count else hook(*results)
            results = results if changed is None else tuple(changed) if count else (changed,)
        _leave_group(traced, position, results)


@intrinsic
def _count_groups(space: Space, traced: Obj) -> int:
    return len(traced.data.groups)


@intrinsic
def _enter_group(space: Space, traced: Obj, position: int) -> Value:
    group = traced.data.groups[position]
    return tuple(group.hooks), traced.data.enter(group), len(group.node.inputs) if group.node else 0


@intrinsic
def _leave_group(space: Space, traced: Obj, position: int, results: tuple[Value, ...]) -> None:
    tensors = [each for each in map(space.force, results) if type(each) is TensorValue]
    if len(tensors) < len(results):
        raise Unsupported("a hook gives something other than a tensor for a gradient")
    traced.data.leave(traced.data.groups[position], tensors)
