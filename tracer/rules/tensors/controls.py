"""The ways in which code talks to torch.compile, which we honour too."""

import functools
import types
from collections.abc import Callable
from typing import Any, NamedTuple

from tracer import internals
from tracer.errors import AroundForward, Unsupported
from tracer.heap.values import Obj, Value
from tracer.machine.frame import Frame
from tracer.rules.defining import family, function_rule, indivisible, intrinsic, refusal
from tracer.rules.tensors.checkpointing import checkpoint
from tracer.rules.tensors.recording import record
from tracer.space.rulebook import DECLINED, RECIPES, Outcome, Rule
from tracer.space.space import RuleState, Space


class AsIfPlain(RuleState):
    """The function that `caller` calls is not told that it is being compiled."""

    caller: Frame | None = None

    def is_called_next(self, space: Space) -> bool:
        return space.frames[-1] is self.caller

    def is_running(self, space: Space) -> bool:
        return space.frames[-2] is self.caller


@function_rule("torch.compiler", "is_compiling", "is_dynamo_compiling")
def _is_compiling(space: Space, function: Value) -> bool:
    return len(space.frames) < 2 or not space.state(AsIfPlain).is_running(space)


@function_rule("torch._higher_order_ops.invoke_subgraph", "mark_compile_region.<locals>.wrap.<locals>.inner")
def _repeated_region(space: Space, function: Value, /, *args: Value, **kwargs: Value) -> Outcome:
    """Calls that repeat are found without the hint."""
    return space.call(space.result_of(getattr, function, "__marked_compile_region_fn__"), args, kwargs)


@function_rule("torch._dynamo.decorators", "graph_break")
def _graph_break(space: Space, function: Value, /, *args: Value, **kwargs: Value) -> None:
    # torch's optimizers ask for breaks only to work round Dynamo's handling of grad mode.
    is_optimizers = space.frames[-1].scope.globals.get("__name__") == "torch.optim.optimizer"
    if not isinstance(space.speculation, _Allowed) and not is_optimizers:
        raise Unsupported("the code asks for a graph break", "Remove the call to `graph_break`.")


@function_rule("torch._dynamo.decorators", "mark_dynamic", "maybe_mark_dynamic", "mark_static", "mark_static_address")
def _mark(space: Space, function: Value, /, *args: Value, **kwargs: Value) -> None:
    """A mark is about a tensor that enters a graph, so inside one there is nothing to do."""


# Once torch.compile has run, it notes each new module, to tell it from those that it can specialise on.
function_rule("torch._dynamo.mutation_guard", "GenerationTracker.tag", "_GenerationTracker.tag")(_mark)
function_rule("torch.utils._contextlib", "_set_stack_frame_name")(_mark)  # which only tracebacks show


@function_rule("torch._dynamo.eval_frame", "DisableContext.__call__.<locals>._fn")
@function_rule("torch._dynamo.external_utils", "get_nonrecursive_disable_wrapper.<locals>.nonrecursive_disable_wrapper")
def _disabled(space: Space, function: Value, /, *args: Value, **kwargs: Value) -> Outcome:
    source = space.source_of(function)
    if source is not None and space.gate.recognize(source, _is_disabled_for_dynamos_sake):
        return space.call(space.result_of(getattr, function, "__wrapped__"), args, kwargs)
    if source is not None and space.gate.recognize(source, _is_for_sharding):
        _sharding_hook(space)
    raise Unsupported(f"`{space.name_of(function)}` is marked with torch.compiler.disable", "Remove the mark.")


@function_rule("torch.distributed.fsdp._fully_shard._fsdp_common", "_dynamo_disable.<locals>.wrapper")
def _sharding_hook(space: Space, /, *args: Value, **kwargs: Value) -> None:
    raise AroundForward("a hook of `fully_shard` gathers or frees parameters", "Compile each sharded block by itself.")


def _is_for_sharding(function: Any) -> bool:
    return str(function.__module__).startswith("torch.distributed.fsdp")


function_rule("torch.utils._python_dispatch", "TorchDispatchMode.__enter__")(refusal("a dispatch mode is entered"))
function_rule("torch._dynamo.decorators", "disable")(
    refusal("`torch.compiler.disable` is called", "Mark the function beforehand.")
)


def _is_disabled_for_dynamos_sake(function: Any) -> bool:
    return (function.__module__ or "").startswith("torch.optim") and function.__name__ == "_init_group"


@function_rule("torch._compile", "_disable_dynamo.<locals>.inner")
def _disabled_inside_torch(space: Space, function: Value, /, *args: Value, **kwargs: Value) -> Outcome:
    real = space.real_object(function)
    if (real.__module__, real.__name__) == ("torch.utils.checkpoint", "checkpoint"):
        return space.call(checkpoint, args, kwargs)
    if real.__module__.startswith("torch.optim") and real.__name__ == "zero_grad":
        return space.call(space.pinned(real.__wrapped__), args, kwargs)
    raise Unsupported(f"`{real.__module__}.{real.__qualname__}` is a part of torch that is not captured")


@function_rule("torch._dynamo.eval_frame", "_TorchDynamoContext.__call__.<locals>.compile_wrapper")
def _compiled_by_torch(space: Space, function: Value, /, *args: Value, **kwargs: Value) -> Outcome:
    return space.call(space.result_of(getattr, function, "_torchdynamo_orig_callable"), args, kwargs)


@family
def _marked_functions(real: Any) -> Rule | None:
    if type(real) is not types.FunctionType:
        return None
    if vars(real).get("_dynamo_marked_constant"):
        return functools.partial(_call_once, real)
    allowed = internals.is_dynamo_loaded() and internals.trace_rules._allowed_callable_ids.function_ids
    is_allowed = allowed and id(real) in allowed and not real.__module__.startswith("torch.")
    return functools.partial(_call_in_graph, real) if is_allowed else None


class _Allowed(NamedTuple):
    function: Callable[..., object]


def _call_in_graph(function: Callable[..., object], space: Space, /, *args: Value, **kwargs: Value) -> Outcome:
    """The mark says that tracing is not needed. It is still tried first, since only that guards what the call reads."""
    if isinstance(space.speculation, _Allowed):
        return DECLINED
    if space.speculation is None and _Allowed(function) not in space.lessons.failed_speculations:
        space.speculation = _Allowed(function)
        return space.call(_call_allowed, (space.pinned(function), *args), kwargs)
    return record(space, function, function.__name__.strip("<>"), args, kwargs, is_foreign=True)


@indivisible
def _call_allowed(function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    try:
        return function(*args, **kwargs)
    finally:
        _end_speculation()


@intrinsic
def _end_speculation(space: Space) -> None:
    space.speculation = None


class _Compiled:
    """What `torch.compile` gives inside a capture. Its `data` is the function, the options and the compiler."""

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        return _function_of(self)(*args, **kwargs)

    def __getattr__(self, name: str) -> object:
        return getattr(_function_of(self), name)


@intrinsic
def _function_of(space: Space, compiled: Obj) -> Value:
    function: Value = compiled.data[0]
    return function


RECIPES[_Compiled] = lambda _, made: (lambda function, options, compiler: compiler(function, **options), *made.data)


@function_rule("torch", "compile")
def compile_later(space: Space, function: Value, model: Value = None, **options: Value) -> Outcome:
    if space.force(model) is None:
        return space.call(functools.partial, (function,), options)
    return space.new(_Compiled, (model, space.new(dict, options), function))


def _call_once(function: Callable[..., object], space: Space, /, *args: Value, **kwargs: Value) -> Value:
    """The mark promises that the result is the same for any arguments."""

    def real(value: Value) -> object:
        source = space.source_of(space.force(value))
        return space.real_object(value) if source is None else space.gate.example(source)

    return space.pinned(space.native(function, *map(real, args), **{k: real(v) for k, v in kwargs.items()}))
