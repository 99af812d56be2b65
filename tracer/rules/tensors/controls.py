"""The ways in which code talks to torch.compile, which we honour too."""

from __future__ import annotations

import sys
import types
from typing import Any

from tracer.errors import Unsupported
from tracer.heap.values import Value
from tracer.rules.tensors.checkpointing import checkpoint
from tracer.rules.tensors.operations import operation
from tracer.space import rulebook
from tracer.space.rulebook import family, function_rule
from tracer.space.space import Space

function_rule("torch.compiler", "is_compiling", "is_dynamo_compiling")(lambda space, _: True)


@function_rule("torch._dynamo.decorators", "graph_break")
def _graph_break(space: Space, function: Value, /, *args: Value, **kwargs: Value) -> None:
    # torch's optimizers ask for breaks only to work round Dynamo's handling of grad mode.
    if space.frames[-1].scope.globals.get("__name__") != "torch.optim.optimizer":
        raise Unsupported("the code asks for a graph break", "Remove the call to `graph_break`.")


@function_rule("torch._dynamo.decorators", "mark_dynamic", "maybe_mark_dynamic", "mark_static", "mark_static_address")
def _mark(space: Space, function: Value, /, *args: Value, **kwargs: Value) -> None:
    """A mark is about a tensor that enters a graph, so inside one there is nothing to do."""


# Once torch.compile has run, it notes each new module, to tell it from those that it can specialise on.
function_rule("torch._dynamo.mutation_guard", "GenerationTracker.tag", "_GenerationTracker.tag")(_mark)


@function_rule("torch._dynamo.eval_frame", "DisableContext.__call__.<locals>._fn")
@function_rule("torch._dynamo.external_utils", "get_nonrecursive_disable_wrapper.<locals>.nonrecursive_disable_wrapper")
def _disabled(space: Space, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    source = space.source_of(function)
    if (
        source is not None
        and (source.real.__module__ or "").startswith("torch.optim")
        and source.real.__name__ == "_init_group"
    ):
        return space.call(
            space.call(getattr, (function, "__wrapped__")), args, kwargs
        )  # a mark that Dynamo adds for itself
    raise Unsupported(
        f"`{space.name_of(function)}` is marked with torch.compiler.disable",
        "Remove the mark, or compile with fullgraph=False.",
    )


@function_rule("torch._compile", "_disable_dynamo.<locals>.inner")
def _disabled_inside_torch(space: Space, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    real = space.real_object(function)
    if (real.__module__, real.__name__) == ("torch.utils.checkpoint", "checkpoint"):
        return space.call(checkpoint, args, kwargs)
    if real.__module__.startswith("torch.optim") and real.__name__ == "zero_grad":
        return space.call(space.pinned(real.__wrapped__), args, kwargs)
    return _disabled(space, function)


@function_rule("torch._dynamo.eval_frame", "_TorchDynamoContext.__call__.<locals>.compile_wrapper")
def _compiled_by_torch(space: Space, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    return space.call(space.call(getattr, (function, "_torchdynamo_orig_callable")), args, kwargs)


@family
def _marked_functions(real: Any) -> rulebook.Rule | None:
    if type(real) is not types.FunctionType:
        return None
    if vars(real).get("_dynamo_marked_constant"):
        return lambda space, /, *args, **kwargs: _call_once(space, real, args, kwargs)
    rules = sys.modules.get("torch._dynamo.trace_rules")
    allowed = rules and rules._allowed_callable_ids.function_ids
    is_allowed = allowed and id(real) in allowed and not real.__module__.startswith("torch.")
    return operation(real, real.__name__.strip("<>")) if is_allowed else None


def _call_once(space: Space, function: Any, args: Any, kwargs: dict[str, Value]) -> Value:
    def real(value: Value) -> Any:
        source = space.source_of(space.force(value))
        return space.real_object(value) if source is None else source.real

    return space.pinned(space.native(function, *map(real, args), **{k: real(v) for k, v in kwargs.items()}))
