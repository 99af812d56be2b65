"""`scan`, `associative_scan` and `map`, whose bodies are traced once, on one row."""

from collections.abc import Callable
from typing import Any

from tracer.rules.defining import function_rule, indivisible
from tracer.rules.tensors.control_flow import check_alike, contiguous, dense
from tracer.rules.tensors.subgraphs import call_with_subgraphs, operator_traced_as, row_of, stacked, subgraph


@indivisible
def _scan(combine: Callable[..., Any], init: Any, xs: Any, additional_inputs: Any = ()) -> Any:
    init = contiguous([*init])
    step = dense(lambda *args: combine(*args, *additional_inputs))
    body, leaves, spec = subgraph(step, (*init, *[row_of(each) for each in xs]), True)
    check_alike(init, leaves[: len(init)], "carry", "the body of `scan` changes")
    results = [*leaves[: len(init)], *[stacked(xs[0], each) for each in leaves[len(init) :]]]
    return spec.unflatten(call_with_subgraphs("scan", (body,), lambda body, taken: (body, init, [*xs], taken), results))


@indivisible
def _associative_scan(combine: Callable[..., Any], xs: Any, additional_inputs: Any = ()) -> Any:
    rows = [row_of(each) for each in xs]
    body, _, spec = subgraph(lambda *args: combine(*args, *additional_inputs), (*rows, *rows), True)
    arrange = lambda body, taken: (body, [*xs], taken)  # noqa: E731
    return spec.unflatten(call_with_subgraphs("associative_scan", (body,), arrange, xs))


@indivisible
def _map(function: Callable[..., Any], xs: Any, others: Any) -> Any:
    body, leaves, spec = subgraph(dense(lambda *rows: function(*rows, *others)), [row_of(each) for each in xs], True)
    results = [stacked(xs[0], each) for each in leaves]
    return spec.unflatten(call_with_subgraphs("map_impl", (body,), lambda it, taken: (it, [*xs], [*taken]), results))


_OPS = "torch._higher_order_ops"
function_rule(f"{_OPS}.scan", "ScanOp.__call__")(operator_traced_as(_scan))
function_rule(f"{_OPS}.associative_scan", "AssociativeScanOp.__call__")(operator_traced_as(_associative_scan))
function_rule(f"{_OPS}.map", "MapImpl.__call__")(operator_traced_as(_map))
