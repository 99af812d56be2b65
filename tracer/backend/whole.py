"""Hands a whole graph to a callable backend, with what backends expect to find on it."""

import linecache
import weakref
from collections.abc import Callable
from typing import Any

from torch import fx

from tracer import internals
from tracer.backend.annotations import annotate
from tracer.backend.printing import as_function
from tracer.backend.signatures import describe_modes
from tracer.graph.captured import Graph
from tracer.graph.checks import TracingBackend, backend_at_work

_MOST_OPERATIONS_TO_FUSE_WHOLE = 32


class _WatchfulContext(internals.TracingContext):
    """AOTAutograd announces itself here, before it traces."""

    tolerates_fusing = True

    def __init__(self, graph: Graph) -> None:
        super().__init__(None)
        del self.fake_mode
        self._graph, self.tolerates_fusing = graph, _can_be_fused_whole(graph)

    def __getattr__(self, name: str) -> object:
        if name != "fake_mode":
            raise AttributeError(name)
        return self._graph.fake_mode()  # which few backends want, and which takes long to make

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("params_flat", "fw_metadata") and value is not None and not self.tolerates_fusing:
            raise TracingBackend
        super().__setattr__(name, value)


def _can_be_fused_whole(graph: Graph) -> bool:
    behaviours = {op.behaviour for op in graph.notes.ops.values()}
    has_effects = any(each.is_random or each.can_fail or each.writes or any(each.flows) for each in behaviours)
    may_repeat = len(graph.notes.ops) >= _MOST_OPERATIONS_TO_FUSE_WHOLE
    is_special = graph.symbols or graph.notes.unfused or graph.notes.copies or graph.unfused_whole
    return not (may_repeat or has_effects or is_special)


class Memory:
    """A recapture for Python's sake often finds the same graph, which is then not compiled again."""

    def __init__(self) -> None:
        self._compiled: dict[object, list[tuple[fx.GraphModule, Callable[..., Any]]]] = {}

    def compile(self, compiler: Callable[..., Any], graph: Graph) -> Any:
        module, metas = graph.module, graph.notes.metas
        if graph.symbols or graph.risks.written or any(module.children()):
            return _compile(compiler, graph)
        inputs = [metas.get(argument.node) for argument in graph.arguments]
        described = tuple([m and (m.dtype, m.device, m.requires_grad, m.shape, m.stride) for m in inputs])
        known = self._compiled.setdefault((described, len(module.graph.nodes), describe_modes()), [])
        for earlier, run in known:
            if _describe(earlier) == _describe(module):
                return run
        known.append((module, _compile(compiler, graph)))
        return known[-1][1]


def _describe(module: fx.GraphModule) -> list[object]:
    numbers = {node: f"%{number}" for number, node in enumerate(module.graph.nodes)}
    return [(n.op == "placeholder" or n.target, repr(fx.map_arg((n.args, n.kwargs), numbers.get))) for n in numbers]


class _QuickToRun(internals.LazyGraphModule):
    """Runs without fx's source, which is slow to print. That is made if it is asked for."""

    function: Callable[..., Any] | None = None

    @classmethod
    def recompile(cls) -> None:  # type: ignore[override]
        cls.forward, cls.function = cls._lazy_forward, None  # each module has a class of its own

    def _lazy_forward(self, *args: Any) -> Any:
        cls = type(self)
        cls.function = cls.function or as_function(self)
        return cls.function(*args)

    forward = _lazy_forward


def _compile(compiler: Callable[..., Any], graph: Graph) -> Any:
    module = _QuickToRun(graph.module, graph.module.graph)
    weakref.finalize(module, _forget_source, type(module))
    annotate(graph)
    with internals.in_context(_WatchfulContext(graph)), backend_at_work():
        compiled = compiler(module, [argument.example for argument in graph.arguments])
    return as_function(module) if compiled is module or getattr(compiled, "__self__", None) is module else compiled


def _forget_source(module_class: Any) -> None:
    """fx keeps the source of every graph for good. Each module has a class of its own, with its code."""
    filename = module_class.forward.__code__.co_filename
    if fx.graph_module._loader.eval_cache.pop(filename, None):
        linecache.cache.pop(filename, None)
