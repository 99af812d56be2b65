"""Code written for torch.compile runs unchanged."""

import os

import pytest
import torch
import torch._dynamo

import tracer
from tests.tracer.support import Graphs, whole


def targets(graph_module):
    return [node.target for node in graph_module.graph.nodes]


def test_a_disabled_function_runs_as_plain_python():
    @torch.compiler.disable
    def plain(x):
        return x + torch.compiler.is_compiling()

    def function(x):
        return plain(x * 2) * 3

    graphs = Graphs()
    assert tracer.compile(function, backend=graphs)(torch.ones(1)) == 6
    assert graphs.runs == 2
    with pytest.raises(tracer.Unsupported, match="disable"):
        whole(function)(torch.ones(1))


def test_graph_break_breaks():
    def function(x):
        x = x + 1
        torch._dynamo.graph_break()
        return x * 2

    graphs = Graphs()
    assert tracer.compile(function, backend=graphs)(torch.ones(1)) == 4
    assert graphs.runs == 2
    with pytest.raises(tracer.Unsupported, match="graph break"):
        whole(function)(torch.ones(1))


def test_a_function_allowed_in_the_graph_is_one_node():
    @torch.compiler.allow_in_graph
    def opaque(x):
        return x * len(os.urandom(3))

    graphs = Graphs()
    assert whole(lambda x: opaque(x) + 1, graphs)(torch.ones(1)) == 4
    assert opaque in targets(graphs[0])
    assert whole(lambda x: opaque(x) + 1, "aot_eager")(torch.ones(1)) == 4


def test_an_assumed_constant_is_computed_once():
    answers = iter([2, 5, 7])

    @torch.compiler.assume_constant_result
    def factor():
        return next(answers)

    compiled = whole(lambda x: x * factor())
    assert [compiled(torch.ones(1)), compiled(torch.ones(1))] == [2, 2]


def test_a_marked_dimension_is_symbolic_from_the_first_call():
    graphs = Graphs()
    compiled = whole(lambda x: x.sum(0) / x.shape[0], graphs)
    first = torch.ones(3, 2)
    torch._dynamo.mark_dynamic(first, 0)
    for x in (first, torch.ones(5, 2), torch.ones(9, 2)):
        assert compiled(x).tolist() == [1, 1]
    assert len(graphs) == 1


@pytest.mark.parametrize("ask", [torch.compiler.is_compiling, torch.compiler.is_dynamo_compiling])
def test_traced_code_knows_that_it_is_compiled(ask):
    assert whole(lambda x: x + ask())(torch.zeros(1)) == 1
    assert not ask()
