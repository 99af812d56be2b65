"""Traces a function into a graph of its own, and calls one of torch's higher-order operators with such graphs."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from polyfills.registry import untraceable
from tracer.errors import Unsupported
from tracer.graph.captured import gradient_edges
from tracer.graph.operands import Operands
from tracer.graph.recorder import Recorder
from tracer.graph.regions import Region
from tracer.heap.values import Obj, Opaque, Reading, TensorValue, Value
from tracer.internals import pytree
from tracer.rules.defining import indivisible, intrinsic
from tracer.space.rulebook import Rule
from tracer.space.space import Space


def operator_traced_as(helper: Callable[..., object]) -> Rule:
    """The rule for the `__call__` of a higher-order operator."""
    return lambda space, _, op, /, *args, **kwargs: space.call(helper, args, kwargs)


@indivisible
def subgraph(
    function: Callable[..., Any], operands: Any, copies_aliases: bool, is_single: bool = False
) -> tuple[Any, list[Any], Any]:
    """Trace `function(*operands)`. Gives the region, the leaves of the result, and its spec."""
    leaves, spec = pytree.tree_flatten(operands)
    inner = _enter(tuple(leaves))
    try:
        results, structure = pytree.tree_flatten(function(*spec.unflatten(inner)))
    except BaseException as error:
        untraceable(f"a function that becomes a subgraph raises {error!r}")
    return _leave(tuple(results), copies_aliases, is_single), results, structure


@intrinsic
def _enter(space: Space, operands: tuple[Value, ...]) -> Value:
    graph = space.graph
    metas = [graph.meta(each) if type(each) is TensorValue else None for each in map(space.force, operands)]
    graph.enter_region()
    return tuple([graph.new_operand(meta) if meta else each for each, meta in zip(operands, metas, strict=True)])


@intrinsic
def _leave(space: Space, results: tuple[Value, ...], copies_aliases: bool, is_single: bool) -> Value:
    graph = space.graph
    nodes: list[fx.Node] = []
    bases = set()
    for tensor in tensors_among(space, results):
        node, base = graph.node(tensor), tensor.base or tensor
        if copies_aliases and (base.born < graph.region.step or base in bases):
            node = graph.emit_clone(node)  # the higher-order ops allow no aliases
        bases.add(base)
        nodes.append(node)
    if is_single and len(nodes) != 1:
        raise Unsupported("a function that must give one tensor gives something else")
    return space.new(Region, graph.leave_region(nodes[0] if is_single else tuple(nodes)))


@intrinsic
def sketch(space: Space, like: Value, shape: Value, dtype: Value) -> Value:
    """A tensor that no node gives. It only tells the metadata of a subgraph's operand, or of an operator's result."""
    graph, like = space.graph, space.force(like)
    sizes = space.items(shape)
    if type(like) is not TensorValue or Reading in map(type, sizes) or graph.meta(like).wrapper:
        raise Unsupported("a higher-order operator is given a subclass, or a shape that depends on data")
    sizes, dtype = [*map(graph.symbols.symint, sizes)], space.concrete(dtype)
    strides = tuple([math.prod(sizes[dim + 1 :]) for dim in range(len(sizes))])  # type: ignore[arg-type]
    made = TensorValue(torch.Tensor, space.step)
    requires_grad = like.meta.requires_grad and dtype is like.meta.dtype
    made.meta = graph.metas.get(dtype, like.meta.device, requires_grad, tuple(sizes), strides)
    return made


def row_of(tensor: torch.Tensor) -> Any:
    return sketch(tensor, tensor.shape[1:], tensor.dtype)


def stacked(rows: torch.Tensor, result: object) -> Any:
    """What `result` makes, if it is computed for each of `rows`."""
    return sketch(result, (rows.size(0), *result.shape), result.dtype) if isinstance(result, torch.Tensor) else result


@indivisible
def call_with_subgraphs(
    name: str, regions: tuple[Any, ...], arrange: Callable[..., Any], results: Any, shares: bool = False
) -> Any:
    """`results`, with each tensor replaced by a like result of the operator `name`.

    `arrange` gets each region's module and what that takes from outside, and gives the operator's arguments. If the
    regions must take the same, that is `shares`.
    """
    return _emit(name, regions, arrange(*_attach(name, regions, shares)), results)


@intrinsic
def _attach(space: Space, name: str, held: tuple[Obj, ...], shares: bool) -> Value:
    regions: list[Region] = [each.data for each in held]
    everything = [*dict.fromkeys(outer for region in regions for outer in region.lifted)]
    parts: list[Value] = []
    for region in regions:
        region.order_lifted(lifted := everything if shares else [*region.lifted])
        module = space.graph.region.attach(region.module(), name)
        parts += [Reading(Opaque, space.step, module), tuple([Reading(Opaque, space.step, node) for node in lifted])]
    return tuple(parts)


@intrinsic
def _emit(space: Space, name: str, regions: tuple[Obj, ...], arguments: Value, results: Value) -> Value:
    graph, operands = space.graph, list[fx.Node]()

    def distinct(node: fx.Node) -> fx.Node:
        """The operators that write take no tensor twice."""
        is_repeated = node in operands and node in graph.notes.metas and name != "flex_attention"
        operands.append(graph.emit_clone(node) if is_repeated else node)
        return operands[-1]

    args = fx.map_arg(Operands(graph, None, None).convert(arguments), distinct)
    target = getattr(torch.ops.higher_order, name)
    node = graph.emit_higher_order(target, name, args, None, [each.data for each in regions], operands)
    op = graph.notes.ops[node]
    sources = [position for position, each in enumerate(op.operands) if graph.notes.metas[each].requires_grad]
    made: list[Value] = []
    for leaf in space.items(results):
        if type(leaf) is TensorValue:
            meta = graph.meta(leaf)
            has_history = bool(sources) and torch.is_grad_enabled() and meta.dtype.is_floating_point
            leaf = TensorValue(torch.Tensor, space.step)
            graph.bind_result(leaf, node, len(op.results), graph.metas.with_grad(meta, has_history))
            op.behaviour.flows += (tuple(sources * has_history),)
        made.append(leaf)
    return tuple(made)


def region_flows(graph: Recorder, region: Region, lifted: Sequence[fx.Node]) -> tuple[tuple[int, ...], ...]:
    """For each result of a finished region, which of the tensors among `lifted` get its gradient."""
    tensors = [node for node in lifted if node in graph.notes.metas]
    reached = {region.lifted[outer]: {position} for position, outer in enumerate(tensors)}
    for node in region.graph.nodes:
        if (op := graph.notes.ops.get(node)) is not None:
            for end, starts in gradient_edges(op):
                found = set[int]().union(*[reached.get(start, ()) for start in starts])
                for each in {end, graph.notes.bases.get(end, end)} if end in op.operands else {end}:
                    reached[each] = reached.get(each, set()) | found
    (output,) = region.graph.find_nodes(op="output")
    base_of = graph.notes.bases.get
    return tuple([tuple({*reached.get(each, ()), *reached.get(base_of(each, each), ())}) for each in output.args[0]])


def tensors_among(space: Space, values: Value) -> list[TensorValue]:
    forced = space.items(values)
    return [each for each in forced if type(each) is TensorValue]
