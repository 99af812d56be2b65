"""`cond` and `while_loop`, whose functions are traced into subgraphs."""

from collections.abc import Callable
from typing import Any

import torch

from polyfills.registry import untraceable
from tracer.errors import InvalidControlFlow
from tracer.heap.values import Value
from tracer.internals import pytree
from tracer.rules.defining import function_rule, indivisible, intrinsic, traced_instead
from tracer.rules.tensors.subgraphs import call_with_subgraphs, operator_traced_as, subgraph
from tracer.space.space import Space


@intrinsic
def _complain(space: Space, problem: Value) -> None:
    raise InvalidControlFlow(space.concrete(problem), "Return the same structure, shapes and dtypes from both.")


def check_alike(expected: Any, found: Any, name: str, subject: str) -> None:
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
        before, after = pytree.treespec_pprint(spec), pytree.treespec_pprint(other)
        _complain(f"{subject} the structure of {name}, from {before} to {after}")
    for (path, child), counterpart in zip(first, second, strict=True):
        check_alike(child, counterpart, name + pytree.keystr(path), subject)


@indivisible
def _cond(pred: Any, true_fn: Any, false_fn: Any, operands: Any = ()) -> Any:
    if not isinstance(pred, torch.Tensor):
        return (true_fn if pred else false_fn)(*operands)
    if pred.numel() != 1:
        untraceable("the predicate of `cond` has several elements")
    first, leaves, spec = subgraph(dense(true_fn), tuple(operands), True)
    second, others, other_spec = subgraph(dense(false_fn), tuple(operands), True)
    check_alike(spec.unflatten(leaves), other_spec.unflatten(others), "result", "the false branch of `cond` changes")
    tensors = [each for each in pytree.tree_leaves(operands) if isinstance(each, torch.Tensor)]

    def arrange(if_true: Any, _: Any, if_false: Any, taken: Any) -> tuple[Any, ...]:
        return pred, if_true, if_false, (*tensors, *taken)

    return spec.unflatten(call_with_subgraphs("cond", (first, second), arrange, leaves, shares=True))


def dense(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: contiguous(function(*args))


def contiguous(tree: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, torch.Tensor.contiguous, tree)


@indivisible
def _while_loop(cond_fn: Any, body_fn: Any, carried_inputs: Any, additional_inputs: Any = ()) -> Any:
    carry = contiguous(tuple(carried_inputs))
    if not pytree.tree_all(torch.is_tensor, carry):
        untraceable("`while_loop` carries something other than tensors")
    test, _, _ = subgraph(lambda *args: cond_fn(*args, *additional_inputs), carry, False, is_single=True)
    body, leaves, spec = subgraph(dense(lambda *args: body_fn(*args, *additional_inputs)), carry, True)
    result = spec.unflatten(leaves)
    next_carry = tuple(result) if type(result) in (list, tuple) else (result,)
    check_alike(carry, next_carry, "carry", "the body of `while_loop` changes")

    def arrange(test: Any, _: Any, body: Any, taken: Any) -> tuple[Any, ...]:
        return test, body, tuple(pytree.tree_leaves(carry)), taken

    return spec.unflatten(call_with_subgraphs("while_loop", (test, body), arrange, leaves, shares=True))


function_rule("torch._higher_order_ops.cond", "cond")(traced_instead(_cond))
function_rule("torch._higher_order_ops.cond", "CondOp.__call__")(operator_traced_as(_cond))
function_rule("torch._higher_order_ops.while_loop", "while_loop")(traced_instead(_while_loop))
function_rule("torch._higher_order_ops.while_loop", "WhileLoopOp.__call__")(operator_traced_as(_while_loop))
