"""`flex_attention`. The functions that change scores and masks are traced on one position."""

from collections.abc import Callable
from typing import Any

import torch

from tracer import internals
from tracer.heap.values import Value
from tracer.rules.defining import function_rule, indivisible
from tracer.rules.tensors.recording import record
from tracer.rules.tensors.subgraphs import call_with_subgraphs, sketch, subgraph
from tracer.space.rulebook import Outcome
from tracer.space.space import Space


@function_rule("torch._higher_order_ops.flex_attention", "FlexAttentionHOP.__call__")
def _flex_attention(space: Space, function: Value, op: Value, *args: Value) -> Outcome:
    return space.call(_attend, (internals.TransformGetItemToIndex, *args))


@indivisible
def _attend(
    indexing: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    score_mod: Callable[..., torch.Tensor],
    block_mask: tuple[Any, ...],
    scale: float,
    options: dict[str, Any],
) -> tuple[torch.Tensor, ...]:
    *blocks, mask_mod = block_mask
    indices = [sketch(query, (), torch.int32) for _ in range(4)]
    with indexing():
        score, _, _ = subgraph(score_mod, (sketch(query, (), query.dtype), *indices), False, is_single=True)
        mask, _, _ = subgraph(mask_mod, tuple(indices), False, is_single=True)
    rows, wide = query.shape[:-1], torch.float64 if query.dtype is torch.float64 else torch.float32
    results = [sketch(query, (*rows, value.size(-1)), query.dtype), *[sketch(query, rows, wide) for _ in range(2)]]

    def arrange(score: Any, for_score: Any, mask: Any, for_mask: Any) -> tuple[Any, ...]:
        return query, key, value, score, (*blocks, mask), scale, options, for_score, for_mask

    return tuple(call_with_subgraphs("flex_attention", (score, mask), arrange, results))


# Sizes that come from data are not torch's symbols here.
function_rule("torch.fx.experimental.symbolic_shapes", "has_free_unbacked_symbols")(lambda space, _, value: False)


@function_rule("torch._dynamo._trace_wrapped_higher_order_op", "ModIndex.apply")
def _apply_index_in_mod(space: Space, function: Value, cls: Value, tensor: Value, indices: Value) -> Value:
    return record(space, mod_index, "index", (tensor, indices), {})


def mod_index(tensor: torch.Tensor, indices: list[torch.Tensor]) -> object:
    return internals.ModIndex.apply(tensor, indices)
