from typing import NamedTuple

import pytest
import torch
from functorch.compile import make_boxed_func

import tracer


class Lowered(NamedTuple):
    graph_module: torch.fx.GraphModule
    inputs: list
    options: dict


@pytest.fixture
def lowered(monkeypatch):
    """What Inductor would generate code for. All that comes before that step is real, and the graph runs as it is."""
    seen = []

    def keep(graph_module, inputs, **options):
        seen.append(Lowered(graph_module, list(inputs), options))
        return make_boxed_func(graph_module)

    monkeypatch.setattr("torch._inductor.compile_fx._compile_fx_inner", keep)
    tracer.reset()
    yield seen
    tracer.reset()
