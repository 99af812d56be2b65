"""`compile`, `capture` and `reset`."""

import dataclasses
import functools
import types
from collections.abc import Callable
from typing import Any, TypedDict, Unpack, overload

import torch
from torch import fx, nn
from torch.compiler import is_dynamo_compiling

from tracer import exclusive
from tracer.backend.annotations import annotate, parameter_names
from tracer.backend.backends import Compiler
from tracer.backend.inductor import in_step
from tracer.capturing import segment as capturing
from tracer.codegen.words import describe_facts
from tracer.errors import InternalError
from tracer.expressions import Expression, Translator
from tracer.facts.lessons import Lessons
from tracer.graph.metas import hint
from tracer.graph.symbols import assumptions
from tracer.heap.values import Value
from tracer.machine.positions import START
from tracer.rules.defining import function_rule, indivisible
from tracer.rules.tensors.controls import compile_later
from tracer.runtime import calls, segments, sharing, stances
from tracer.runtime.modules import CompiledModule, Replicator, compiled_module
from tracer.runtime.rollback import MISS, PLAIN, Undone
from tracer.space.rulebook import DECLINED, Outcome
from tracer.space.space import Space


class Settings(TypedDict, total=False):
    backend: str | Compiler | None
    fullgraph: bool
    dynamic: bool | None
    mode: str | None
    options: dict[str, Any] | None
    name: str | None
    disable: bool
    recompile_limit: int | None
    isolate_recompiles: bool
    dynamic_shapes: object


@overload
def compile[Model: Callable[..., Any]](model: Model, **settings: Unpack[Settings]) -> Model: ...
@overload
def compile[Model: Callable[..., Any]](
    model: None = None, **settings: Unpack[Settings]
) -> Callable[[Model], Model]: ...
def compile(
    model: Callable[..., Any] | None = None,
    *,
    backend: str | Compiler | None = None,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    name: str | None = None,
    disable: bool = False,
    recompile_limit: int | None = None,
    isolate_recompiles: bool = False,
    dynamic_shapes: object = None,
) -> Any:
    """Compile a function or a module. With no `model`, give a decorator.

    Args:
        backend: A name that torch knows, or `backend(graph_module, example_inputs) -> callable`. By default Inductor.
        fullgraph: Raise `Unsupported` where the graph would otherwise break.
        dynamic: Whether sizes and numbers are symbolic: always, never, or once they have changed.
        mode: One of Inductor's modes, as in `torch.compile`.
        options: Settings for the backend, as in `torch.compile`.
        name: What to call the function in messages.
        disable: Return `model` as it is.
        recompile_limit: How often it may be captured, in place of `config.max_recompiles`.
        isolate_recompiles: Share no captures with like functions.
        dynamic_shapes: Any specification has the effect of `dynamic=True`.
    """
    dynamic = True if dynamic is None and dynamic_shapes is not None else dynamic
    options = options and {key: value for key, value in options.items() if key != "guard_filter_fn"}
    backend = stances.default_backend() if backend is None else backend
    chosen = sharing.Options(backend, fullgraph, dynamic, mode, options, name, recompile_limit, isolate_recompiles)
    apply = functools.partial(_compile, chosen, disable or stances.is_disabled())
    return apply if model is None else apply(model)


def _compile(options: sharing.Options, is_disabled: bool, model: Callable[..., Any]) -> Any:
    if not callable(model):
        raise TypeError(f"only a function or a module can be compiled, not {model!r}")
    if is_disabled:
        return model
    if isinstance(model, types.MethodType):  # so that a deep copy of its object gets a method of its own
        return types.MethodType(_compile(options, False, model.__func__), model.__self__)
    if isinstance(model, CompiledModule):
        model = model._orig_mod
    compiled = _wrap(model, segments.Cache(model, options))
    if isinstance(model, nn.Module):
        return compiled_module(model, compiled, functools.partial(_compile, options, False))
    return functools.update_wrapper(compiled, model, updated=())


def compile_in_place(module: nn.Module, **settings: Unpack[Settings]) -> None:
    """Have calls of `module` itself compiled, as `Module.compile` does. It takes the settings of `compile`."""
    if not isinstance(module, nn.Module):
        raise TypeError(f"only a module can be compiled in place, not {module!r}")
    settings = {"name": type(module).__qualname__, **settings}
    module._compiled_call_impl = compile(module._call_impl, **settings)
    vars(module)["_replicate_for_data_parallel"] = Replicator(module, functools.partial(compile_in_place, **settings))


def _wrap(function: Callable[..., Any], cache: segments.Cache) -> Callable[..., Any]:
    def compiled(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return function(*args, **kwargs)
        if (stance := stances.current()) is not None and (other := cache.under(stance)) is not cache:
            return function(*args, **kwargs) if other is None else calls.start(other, (function, args, kwargs))
        latest = cache.start.entries[:1]
        for entry in latest:
            result = entry.run(function, args, kwargs)
            if result is not MISS:
                if entry.is_whole and result is not PLAIN and type(result) is not Undone:
                    return result
                return calls.finish(cache, cache.start, (function, args, kwargs), entry, result)
        if torch.compiler.is_exporting():
            return function(*args, **kwargs)
        return calls.start(cache, (function, args, kwargs), latest)

    def in_one_step(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs) if is_dynamo_compiling() else in_step(compiled, *args, **kwargs)

    return in_one_step if cache.uses_cuda_graphs else compiled


function_rule(__name__, "compile")(compile_later)


@function_rule("tracer.runtime.modules", "EntryPoint.__get__")
def _original_method(space: Space, function: Value, descriptor: Value, module: Value, cls: Value) -> Outcome:
    if space.force(module) is None or space.type_of(module).__bases__[0] is not CompiledModule:
        return DECLINED
    original, name = space.result_of(getattr, module, "_orig_mod"), space.result_of(getattr, descriptor, "name")
    return space.call(getattr, (original, name))


@function_rule(__name__, "_wrap.<locals>.compiled", "_wrap.<locals>.in_one_step")
def _inline_compiled(space: Space, wrapper: Value, /, *args: Value, **kwargs: Value) -> Outcome:
    code = space.concrete(space.member(space.as_object(wrapper), "__code__"))
    cells = space.items(space.member(space.as_object(wrapper), "__closure__"))
    return space.call(_call_inner, (space.load_cell(cells[code.co_freevars.index("function")]), *args), kwargs)


@indivisible
def _call_inner(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A compiled function inside another. If it breaks, it is called, and its own cache serves."""
    return function(*args, **kwargs)


@dataclasses.dataclass(frozen=True)
class Capture:
    """One whole graph, with what it took to get it."""

    graph_module: fx.GraphModule
    example_inputs: list[Any]
    """One for each placeholder of the graph."""
    guards: list[str]
    """The facts under which the graph stands for the function."""
    inlined: list[Callable[..., Any]]
    """The functions whose polyfills were traced."""
    folded: list[Callable[..., Any]]
    """The polyfilled functions that were called during capture, on constants or on a skeleton."""
    inputs: list[Expression]
    """Where the value of each placeholder comes from."""
    mutated_inputs: list[int]
    """The positions of those that the graph writes to."""
    reads: list[Expression]
    """The outside values that `writes` and `result` use. Evaluate them before the graph runs."""
    writes: list[Expression]
    """What to do once it has run, in order: make new objects, and change old ones."""
    result: Expression


def capture(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Capture:
    """Capture `fn(*args, **kwargs)` as one graph, and run neither.

    Raises `Unsupported` where the graph would break. A function that raises is called for real,
    so that its exception reaches the caller as itself.
    """
    with exclusive.compiling():
        program = capturing.capture(capturing.Request(START, (fn, args, kwargs), Lessons(None), True, False))
    if (cause := program.pause.cause if program.pause else program.refusal) is not None:
        raise cause
    if program.ending is None:
        fn(*args, **kwargs)
        raise InternalError("a function raised in its capture, but not when it was called")
    graph = program.graph
    if graph is None:
        module, examples = fx.GraphModule(nn.Module(), fx.Graph()), []
        module.graph.output(())
        module.recompile()
    else:
        graph.parameter_names = parameter_names(fn)
        annotate(graph)
        program.facts.checks.extend([assumptions(graph.shape_env, graph.symbols)] if graph.symbols else [])
        module, examples = graph.module, [hint(argument.example) for argument in graph.arguments]
    inlined, folded = ([original for original, _ in uses] for uses in (program.inlined, program.folded))
    translator, arguments = Translator(), graph.arguments if graph else []
    inputs = [translator.path(argument.source) for argument in arguments]
    mutated = [position for position, each in enumerate(arguments) if graph and each.node in graph.risks.written]
    *writes, result = map(translator.after_graph, (*program.ending.writes, program.ending.result))
    guards = describe_facts(program.facts)
    return Capture(module, examples, guards, inlined, folded, inputs, mutated, translator.reads, writes, result)


def reset() -> None:
    """Forget every capture. Each compiled function captures anew at its next call."""
    segments.reset_all()
    sharing.forget_all()
