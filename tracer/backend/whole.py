"""Hands a whole graph to a callable backend, with what backends expect to find on it."""

from __future__ import annotations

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


class _WatchfulContext(internals.TracingContext):
    """AOTAutograd announces itself here, before it traces."""

    tolerates_fusing = True

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("params_flat", "fw_metadata") and value is not None and not self.tolerates_fusing:
            raise TracingBackend
        super().__setattr__(name, value)


def _can_be_fused_whole(graph: Graph) -> bool:
    behaviours = {op.behaviour for op in graph.notes.ops.values()}
    has_effects = any(each.is_random or each.can_fail or each.writes or any(each.flows) for each in behaviours)
    return not (has_effects or graph.symbols or graph.notes.unfused or graph.notes.copies or graph.unfused_whole)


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
    return [
        (node.op == "placeholder" or node.target, repr(fx.map_arg((node.args, node.kwargs), numbers.get)))
        for node in numbers
    ]


def _compile(compiler: Callable[..., Any], graph: Graph) -> Any:
    module = graph.module
    weakref.finalize(module, _forget_source, type(module))
    annotate(graph)
    context = _WatchfulContext(graph.fake_mode())
    context.tolerates_fusing = _can_be_fused_whole(graph)
    with internals.tracing(context), backend_at_work():
        compiled = compiler(module, [argument.example for argument in graph.arguments])
    if compiled is module or getattr(compiled, "__self__", None) is module:
        return as_function(module) if type(module).forward.__name__ == "_lazy_forward" else module.forward
    internals.LazyGraphModule.force_recompile(module)  # a lazy `forward` prints each error that it meets
    return compiled


def _forget_source(module_class: Any) -> None:
    """fx keeps the source of every graph for good. Each module has a class of its own, with its code."""
    filename = module_class.forward.__code__.co_filename
    if fx.graph_module._loader.eval_cache.pop(filename, None):
        linecache.cache.pop(filename, None)
