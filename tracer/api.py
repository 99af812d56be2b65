"""`compile`, `capture` and `reset`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar, overload

from torch import fx, nn

from tracer import exclusive
from tracer.backend.annotations import annotate
from tracer.backend.backends import Compiler
from tracer.capturing import segment as capturing
from tracer.codegen.words import describe_facts
from tracer.errors import InternalError
from tracer.facts.lessons import Lessons
from tracer.graph.metas import hint
from tracer.graph.symbols import assumptions
from tracer.heap.values import Value
from tracer.machine.positions import START
from tracer.rules.defining import function_rule, indivisible
from tracer.runtime import calls, segments, sharing
from tracer.runtime.modules import CompiledModule, compiled_module
from tracer.runtime.rollback import MISS, PLAIN, Undone
from tracer.space.space import Space

_Callable = TypeVar("_Callable", bound=Callable[..., Any])


@overload
def compile(
    model: _Callable,
    *,
    backend: str | Compiler = ...,
    fullgraph: bool = ...,
    dynamic: bool | None = ...,
    mode: str | None = ...,
    options: dict[str, Any] | None = ...,
    disable: bool = ...,
) -> _Callable: ...


@overload
def compile(
    model: None = None,
    *,
    backend: str | Compiler = ...,
    fullgraph: bool = ...,
    dynamic: bool | None = ...,
    mode: str | None = ...,
    options: dict[str, Any] | None = ...,
    disable: bool = ...,
) -> Callable[[_Callable], _Callable]: ...


def compile(
    model: Callable[..., Any] | None = None,
    *,
    backend: str | Compiler = "inductor",
    fullgraph: bool = False,
    dynamic: bool | None = None,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    disable: bool = False,
) -> Any:
    """Compile a function or a module. With no `model`, give a decorator.

    Args:
        backend: A name that torch knows, or `backend(graph_module, example_inputs) -> callable`.
        fullgraph: Raise `Unsupported` where the graph would otherwise break.
        dynamic: Whether sizes and numbers are symbolic: always, never, or once they have changed.
        mode: One of Inductor's modes, as in `torch.compile`.
        options: Settings for the backend, as in `torch.compile`.
        disable: Return `model` as it is.
    """
    again = functools.partial(
        compile, backend=backend, fullgraph=fullgraph, dynamic=dynamic, mode=mode, options=options, disable=disable
    )
    if model is None:
        return again
    if not callable(model):
        raise TypeError(f"only a function or a module can be compiled, not {model!r}")
    if disable:
        return model
    if isinstance(model, CompiledModule):
        model = model._orig_mod
    pool = sharing.pool_for(model, sharing.Options(backend, fullgraph, dynamic, mode, options))
    compiled = _wrap(model, segments.Cache(model, pool))
    if isinstance(model, nn.Module):
        return compiled_module(model, compiled, again)
    return functools.update_wrapper(compiled, model, updated=())


def _wrap(function: Callable[..., Any], cache: segments.Cache) -> Callable[..., Any]:
    def compiled(*args: Any, **kwargs: Any) -> Any:
        segment = cache.start
        latest = segment.entries[:1]
        for entry in latest:
            result = entry.run(function, args, kwargs)
            if result is not MISS:
                if entry.is_whole and result is not PLAIN and type(result) is not Undone:
                    return result
                return calls.finish(cache, segment, (function, args, kwargs), entry, result)
        values = (function, args, kwargs)
        return calls.finish(cache, segment, values, *cache.find(segment, values, latest))

    return compiled


@function_rule(__name__, "_wrap.<locals>.compiled")
def _inline_compiled(space: Space, wrapper: Value, /, *args: Value, **kwargs: Value) -> Value:
    code = space.force(space.member(space.as_object(wrapper), "__code__"))
    cells = space.force(space.member(space.as_object(wrapper), "__closure__"))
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


def capture(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Capture:
    """Capture `fn(*args, **kwargs)` as one graph, and run neither.

    Raises `Unsupported` where the graph would break. A function that raises is called for real,
    so that its exception reaches the caller as itself.
    """
    with exclusive.compiling():
        program = capturing.capture(capturing.Request(START, (fn, args, kwargs), Lessons(None), True, False))
    if program.ending is None:
        fn(*args, **kwargs)
        raise InternalError("a function raised in its capture, but not when it was called")
    graph = program.graph
    if graph is None:
        module, examples = fx.GraphModule(nn.Module(), fx.Graph()), []
        module.graph.output(())
        module.recompile()
    else:
        annotate(graph)
        program.facts.checks.extend([assumptions(graph.shape_env, graph.symbols)] if graph.symbols else [])
        module, examples = graph.module, [hint(argument.example) for argument in graph.arguments]
    inlined, folded = ([original for original, _ in uses] for uses in (program.inlined, program.folded))
    return Capture(module, examples, describe_facts(program.facts), inlined, folded)


def reset() -> None:
    """Forget every capture. Each compiled function captures anew at its next call."""
    segments.reset_all()
    sharing.forget_all()
