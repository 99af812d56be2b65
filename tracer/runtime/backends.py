"""Hands a graph to a backend, in the context that torch's backends expect."""

from __future__ import annotations

import dataclasses
import functools
import linecache
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._guards import TracingContext, tracing
from torch._subclasses.fake_tensor import FakeTensorMode, UnsupportedOperatorException
from torch.fx._lazy_graph_module import _LazyGraphModule

from tracer.errors import BackendError
from tracer.graph.fakes import make_fake
from tracer.graph.modes import default_devices, recover
from tracer.graph.recorder import Recorder, TracingBackend
from tracer.graph.symbols import hint
from tracer.runtime import collector, shielding

Compiler = Callable[..., Callable[..., Any]]


class _Compiled(NamedTuple):
    key: object
    modes: object
    state: Any
    module: fx.GraphModule
    run: Callable[..., Any]


def _modes() -> object:
    return torch.is_inference_mode_enabled(), default_devices()


def _describe(module: fx.GraphModule) -> list[object]:
    return [(node.op, node.target, repr(node.args), repr(node.kwargs)) for node in module.graph.nodes]


class Backend:
    def __init__(
        self, backend: str | Compiler, mode: str | None, options: dict[str, Any] | None, dynamic: bool | None
    ) -> None:
        if mode is not None and options is not None:
            raise ValueError("give either `mode` or `options`, not both")
        if not isinstance(backend, str) and not callable(backend):
            raise TypeError(f"a backend is a name or a callable, not {backend!r}")
        self._backend = backend
        self.compiled: list[_Compiled] = []
        self._settings = (mode, options, dynamic)
        self.name = backend if isinstance(backend, str) else getattr(backend, "__name__", repr(backend))
        self.traces = isinstance(backend, str) and backend != "eager"
        """Whether it fuses the graph for autograd. Of a callable, that is learned when it matters."""
        if self.traces and (backend != "inductor" or mode or options):
            self._compiler  # noqa: B018 - rejects a bad name or option at once

    @functools.cached_property
    def _compiler(self) -> Compiler:
        mode, options, dynamic = self._settings
        if self._backend == "inductor":
            inductor = torch._TorchCompileInductorWrapper(mode, options, dynamic)
            inductor.config.setdefault("fallback_random", True)  # draw what plain Python draws
            inductor.config.setdefault("joint_graph_constant_folding", False)  # which returns `x` itself for `x + 0`
            return inductor
        if isinstance(self._backend, str):
            return torch._TorchCompileWrapper(self._backend, mode, options, dynamic)
        given = {"mode": mode, "options": options}
        return functools.partial(self._backend, **{k: v for k, v in given.items() if v and v != "default"})

    def compile(self, module: fx.GraphModule, graph: Recorder) -> Callable[..., Any]:
        """The compiled graph. Raises TracingBackend if it must be captured anew for this backend.

        A recapture for Python's sake often finds the same graph, which is then not compiled again.
        """
        weakref.finalize(module, _forget_source, type(module))
        if graph.is_unfused and self.traces:
            return _forward_of(module)
        if self.traces and (exposed := shielding.exposed_inputs(graph)):
            if not shielding.can_shield(graph, exposed):
                return _forward_of(module)
            positions = shielding.shield(graph, exposed)
            return functools.partial(shielding.run_shielded, self._compile(module, graph), positions)
        if graph.symbols.inputs or graph.main.submodules or graph.inputs.written:
            return self._compile(module, graph)
        inputs = [graph.metas[argument.node] for argument in graph.inputs.arguments]
        key = ([(m.dtype, m.device, m.requires_grad, m.shape, m.stride) for m in inputs], graph.main.size)
        for known in self.compiled:
            if (
                known.key == key
                and known.modes == _modes()
                and known.state.check()
                and _describe(known.module) == _describe(module)
            ):
                return known.run
        run = self._compile(module, graph)
        self.compiled.append(_Compiled(key, _modes(), torch._C._dynamo.guards.GlobalStateGuard(), module, run))
        return run

    def _compile(self, module: fx.GraphModule, graph: Recorder) -> Callable[..., Any]:
        try:
            with torch.random.fork_rng(devices=[]):
                compiled = module.forward if self._backend == "eager" else self._run_compiler(module, graph)
        except Exception as error:
            causes = _causes(error)
            if any(isinstance(cause, TracingBackend) for cause in causes):
                self.traces = True
                raise TracingBackend from None
            if any(type(cause).__name__ == "InvalidCxxCompiler" for cause in causes):
                problem = 'Inductor found no working C++ compiler. Install one, or use backend="eager".'
                raise BackendError(problem) from error
            lacks_fake_kernel = any(isinstance(cause, UnsupportedOperatorException) for cause in causes)
            if self.traces and (lacks_fake_kernel or graph.inputs.writes_to_shared_memory()):
                return _forward_of(module)  # torch cannot fuse it, and it is right as it is
            if self.traces and _fails_by_itself(module, graph):
                return _forward_of(module)  # which raises, and plain Python then raises the user's error
            raise BackendError(f"the backend {self.name!r} failed: {type(error).__name__}: {error}") from error
        if not callable(compiled):
            raise BackendError(f"the backend {self.name!r} returned {compiled!r}, which is not callable")
        if compiled is module or getattr(compiled, "__self__", None) is module:
            return _forward_of(module)
        return compiled

    def _run_compiler(self, module: fx.GraphModule, graph: Recorder) -> Callable[..., Any]:
        examples = [argument.example for argument in graph.inputs.arguments]
        annotate(graph)
        if not self.traces:
            _forward_of(module)  # a lazy `forward` prints each error that it meets
        if not self.traces and not graph.symbols.inputs:
            with collector.resumed():
                return self._compiler(module, examples)
        from torch._functorch import config as functorch_config

        shape_env = graph.symbols.shape_env
        shape_env.settings = dataclasses.replace(shape_env.settings, allow_scalar_outputs=True)  # for a loop's backward
        mode = FakeTensorMode(shape_env=shape_env, static_shapes=True)
        fakes: list[Any] = []  # the mode's memo holds them weakly
        for node, _, example in graph.inputs.arguments:
            meta = graph.metas.get(node)
            if meta is not None and torch.SymInt in map(type, meta.shape):
                fakes.append(make_fake(mode, meta, example.is_leaf))
                mode.fake_tensor_converter.set_tensor_memo(example, fakes[-1])
            elif meta is not None:
                fakes.append(mode.from_tensor(example, static_shapes=True))
        # By default the backward pass would be traced under this call's autocast, where plain torch has none.
        with tracing(TracingContext(mode)), functorch_config.patch(backward_pass_autocast="off"), collector.resumed():
            return self._compiler(module, examples)


def _forward_of(module: fx.GraphModule) -> Callable[..., Any]:
    _LazyGraphModule.force_recompile(module)
    return module.forward


def _fails_by_itself(module: fx.GraphModule, graph: Recorder) -> bool:
    """Whether the graph raises when it is simply run, on copies of its inputs."""

    def copy(example: Any) -> Any:
        if not isinstance(example, torch.Tensor):
            return hint(example)
        with torch.inference_mode(example.is_inference()):
            return example.clone()

    try:
        with torch.random.fork_rng(devices=[]):
            module(*(copy(argument.example) for argument in graph.inputs.arguments))
    except Exception:
        recover(graph.modes.initial, graph.modes.had_levels)
        return True
    return False


def annotate(graph: Recorder) -> None:
    """Give each tensor node the fake value that backends, and Inductor's cache, look for."""
    for node, meta in graph.metas.items():
        if not meta.fakes:
            meta.fakes.append(graph.fakes.make(meta))
        node.meta["example_value"] = meta.fakes[0]


def _forget_source(module_class: Any) -> None:
    """fx keeps the source of every graph for good. Each module has a class of its own, with its code."""
    filename = module_class.forward.__code__.co_filename
    if fx.graph_module._loader.eval_cache.pop(filename, None):
        linecache.cache.pop(filename, None)


def _causes(error: BaseException | None) -> list[BaseException]:
    causes: list[BaseException] = []
    while error is not None and error not in causes:
        causes.append(error)
        error = error.__cause__ or getattr(error, "inner_exception", None) or error.__context__
    return causes
