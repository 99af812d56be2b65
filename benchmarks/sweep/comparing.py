"""One architecture, compiled and eager."""

import copy
import textwrap
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch.utils._pytree import keystr, tree_leaves_with_path

import tracer
from benchmarks.children import ChildFailure, summary
from benchmarks.sweep.architectures import Architecture

ONE_GRAPH = "one graph"


class Outcome(NamedTuple):
    verdict: str
    detail: str = ""
    graphs: int = 0
    nodes: int = 0


def _step(model: nn.Module, inputs: dict[str, Any]) -> dict[str, Tensor]:
    """Every tensor that a forward and a backward pass give or change, by name."""
    torch.manual_seed(1)
    outputs = {
        f"output{keystr(path)}": leaf
        for path, leaf in tree_leaves_with_path(model(**inputs))
        if isinstance(leaf, Tensor)
    }
    # Random weights, because a plain sum has no gradient through a final normalisation.
    if terms := [(y * torch.randn_like(y)).sum() for y in outputs.values() if y.requires_grad]:
        torch.stack(terms).sum().backward()
    gradients = {f"{name}.grad": p.grad for name, p in model.named_parameters()}
    found = outputs | gradients | dict(model.named_buffers())
    return {name: tensor for name, tensor in found.items() if tensor is not None}


def _difference(actual: dict[str, Tensor], expected: dict[str, Tensor]) -> str | None:
    if unmatched := actual.keys() ^ expected.keys():
        return f"only one has {min(unmatched)}"
    for name in expected:
        try:
            torch.testing.assert_close(actual[name], expected[name])
        except AssertionError:
            return name
    return None


def _describe(cause: tracer.Unsupported) -> str:
    reason = textwrap.shorten(cause.reason, 160)
    if cause.location is None:
        return reason
    filename, line, function = cause.location
    return f"{reason} ({PurePath(filename).name}:{line} in {function})"


def _compare(model: nn.Module, inputs: dict[str, Any], fullgraph: bool) -> Outcome:
    graphs: list[fx.GraphModule] = []

    def backend(graph: fx.GraphModule, example_inputs: list[Any]) -> Callable[..., Any]:
        graphs.append(graph)
        return graph.forward

    compiled = tracer.compile(copy.deepcopy(model), backend=backend, fullgraph=fullgraph)
    actual = _step(compiled, inputs)
    with torch.compiler.set_stance("force_eager"):  # transformers compiles flex attention by itself
        difference = _difference(actual, _step(copy.deepcopy(model), inputs))
    verdict = "differs" if difference else ONE_GRAPH if fullgraph and len(graphs) == 1 else "breaks"
    return Outcome(verdict, difference or "", len(graphs), sum(len(g.graph.nodes) for g in graphs))


def outcomes(architecture: Architecture) -> Iterator[Outcome]:
    """Yield one outcome for each mode. A model that breaks is still compared, with its breaks."""
    torch.manual_seed(0)
    try:
        model, inputs = architecture.build()
    except Exception as error:
        raise ChildFailure("not built", summary(error)) from error
    for is_training in (False, True):
        model.train(is_training)
        try:
            outcome = _compare(model, inputs, fullgraph=True)
        except tracer.Unsupported as cause:
            outcome = _compare(model, inputs, fullgraph=False)
            outcome = outcome._replace(detail=outcome.detail or _describe(cause))
        yield outcome
