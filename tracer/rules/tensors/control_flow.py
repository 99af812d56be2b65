"""`cond` and `while_loop`, whose functions are traced into subgraphs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.utils._pytree as pytree
from torch import fx

from polyfills.registry import untraceable
from tracer.errors import InvalidControlFlow, Unsupported
from tracer.heap.values import TensorValue, Value
from tracer.rules.defining import function_rule, indivisible, intrinsic, traced_instead
from tracer.rules.tensors.subgraphs import shared_inputs, subgraph, tensors_among
from tracer.space.space import Space


def _distinct(space: Space, nodes: Sequence[fx.Node]) -> tuple[fx.Node, ...]:
    """The higher-order ops take no tensor twice."""
    graph = space.graph
    result: dict[fx.Node, None] = {}
    for node in nodes:
        copy = graph.emit_clone(node) if node in result else node
        result[copy] = None
    return tuple(result)


def _results(space: Space, node: fx.Node, leaves: Value) -> Value:
    """`leaves`, with each tensor replaced by a result of `node`."""
    graph = space.graph
    op = graph.notes.ops[node]
    sources = [position for position, each in enumerate(op.operands) if graph.notes.metas[each].requires_grad]
    results: list[Value] = []
    for leaf in map(space.force, space.contents(leaves)):
        if type(leaf) is TensorValue:
            meta = graph.meta(leaf)
            has_history = bool(sources) and torch.is_grad_enabled() and meta.dtype.is_floating_point
            leaf = TensorValue(torch.Tensor, space.step)
            graph.bind_result(leaf, node, len(op.results), graph.metas.with_grad(meta, has_history))
            op.behaviour.flows += (tuple(sources * has_history),)
        results.append(leaf)
    return tuple(results)


@intrinsic
def _complain(space: Space, problem: Value) -> None:
    raise InvalidControlFlow(space.force(problem), "Return the same structure, shapes and dtypes from both.")


def _check_alike(expected: Any, found: Any, name: str, subject: str) -> None:
    """Compare two trees from the root down, so that the error names the first path that differs."""
    if isinstance(expected, torch.Tensor) and isinstance(found, torch.Tensor):
        for aspect in ("dtype", "shape", "device"):
            if getattr(expected, aspect) != getattr(found, aspect):
                before, after = getattr(expected, aspect), getattr(found, aspect)
                _complain(f"{subject} the {aspect} of {name}, from {before} to {after}")
        return
    if pytree.tree_is_leaf(expected) or pytree.tree_is_leaf(found):
        if type(expected) is not type(found) or expected != found:
            _complain(f"{subject} {name}, from a {type(expected).__name__} to another {type(found).__name__}")
        return
    first, spec = pytree.tree_flatten_with_path(expected, is_leaf=lambda node: node is not expected)
    second, other = pytree.tree_flatten(found, is_leaf=lambda node: node is not found)
    if spec != other:
        _complain(
            f"{subject} the structure of {name}, from {pytree.treespec_pprint(spec)} to {pytree.treespec_pprint(other)}"
        )
    for (path, child), counterpart in zip(first, second, strict=True):
        _check_alike(child, counterpart, name + pytree.keystr(path), subject)


@indivisible
def _cond(pred: Any, true_fn: Any, false_fn: Any, operands: Any = ()) -> Any:
    if not isinstance(pred, torch.Tensor):
        return (true_fn if pred else false_fn)(*operands)
    if pred.numel() != 1:
        untraceable("the predicate of `cond` has several elements")
    first, leaves, spec = subgraph(_dense(true_fn), tuple(operands), True)
    second, others, other_spec = subgraph(_dense(false_fn), tuple(operands), True)
    _check_alike(spec.unflatten(leaves), other_spec.unflatten(others), "result", "the false branch of `cond` changes")
    return spec.unflatten(_emit_cond(pred, first, second, pytree.tree_leaves(operands), leaves))


def _dense(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: _contiguous(function(*args))


def _contiguous(tree: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, torch.Tensor.contiguous, tree)


@intrinsic
def _emit_cond(space: Space, pred: Value, first: Value, second: Value, operands: Value, leaves: Value) -> Value:
    graph = space.graph
    modules, lifted = shared_inputs(space, (first.data, second.data), ("cond_true", "cond_false"))
    inputs = _distinct(space, (*map(graph.node, tensors_among(space, operands)), *lifted))
    test = graph.node(space.force(pred))
    target, regions = torch.ops.higher_order.cond, (first.data, second.data)
    node = graph.emit_higher_order(target, "cond", (test, *modules, inputs), None, regions, (test, *inputs))
    return _results(space, node, leaves)


@indivisible
def _while_loop(cond_fn: Any, body_fn: Any, carried_inputs: Any, additional_inputs: Any = ()) -> Any:
    carry = _contiguous(tuple(carried_inputs))
    if not pytree.tree_all(torch.is_tensor, carry):
        untraceable("`while_loop` carries something other than tensors")
    test, _, _ = subgraph(lambda *args: cond_fn(*args, *additional_inputs), carry, False)
    body, leaves, spec = subgraph(_dense(lambda *args: body_fn(*args, *additional_inputs)), carry, True)
    result = spec.unflatten(leaves)
    next_carry = tuple(result) if type(result) in (list, tuple) else (result,)
    _check_alike(carry, next_carry, "carry", "the body of `while_loop` changes")
    return spec.unflatten(_emit_loop(test, body, pytree.tree_leaves(carry), leaves))


@intrinsic
def _emit_loop(space: Space, test: Value, body: Value, carry: Value, leaves: Value) -> Value:
    graph = space.graph
    (output,) = test.data.graph.find_nodes(op="output")
    if len(output.args[0]) != 1:
        raise Unsupported("the condition of `while_loop` is not one tensor")
    output.args = output.args[0]
    modules, lifted = shared_inputs(space, (test.data, body.data), ("loop_cond", "loop_body"))
    carried = tuple(map(graph.node, tensors_among(space, carry)))
    carried = _distinct(space, lifted + carried)[len(lifted) :]
    target, regions = torch.ops.higher_order.while_loop, (test.data, body.data)
    node = graph.emit_higher_order(target, "while_loop", (*modules, carried, lifted), None, regions, carried + lifted)
    return _results(space, node, leaves)


function_rule("torch._higher_order_ops.cond", "cond")(traced_instead(_cond))
function_rule("torch._higher_order_ops.cond", "CondOp.__call__")(lambda space, _, op, *args: space.call(_cond, args))
function_rule("torch._higher_order_ops.while_loop", "while_loop")(traced_instead(_while_loop))
function_rule("torch._higher_order_ops.while_loop", "WhileLoopOp.__call__")(
    lambda space, _, op, *args: space.call(_while_loop, args)
)
