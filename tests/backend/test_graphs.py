"""What a callable backend finds on the graph that it is given, and round it."""

import copy
import gc
import weakref

import pytest
import torch
from torch import nn
from torch._guards import detect_fake_mode
from torch._subclasses import FakeTensor
from torch.fx.passes.fake_tensor_prop import FakeTensorProp
from torch.fx.passes.split_module import split_module

import tracer
from tests.backend.support import Block, Fusing, blocks, calls_in, name_of
from tests.tracer.support import Graphs, gradients, line_of, whole


def graph_of(function, *args, **kwargs):
    graphs = Graphs()
    whole(function, graphs)(*args, **kwargs)
    return graphs[0]


def input_names(graph_module):
    return [node.name for node in graph_module.graph.find_nodes(op="placeholder")]


def test_inputs_are_named_for_where_they_come_from():
    def function(params, batch, *, scale):
        return params["weight"] * batch[0] + batch[1] * scale

    x = [torch.ones(1) for _ in range(4)]
    graph = graph_of(function, {"weight": x[0]}, x[1:3], scale=x[3])
    assert sorted(input_names(graph)) == ["batch_0", "batch_1", "params_weight", "scale"]
    assert {"x", "self_up_weight", "self_norm_bias"} < set(input_names(graph_of(Block(), torch.ones(8))))


def test_any_key_gives_a_name_of_its_own_that_hides_nothing():
    def function(**tensors):
        return [torch.sin(each)[0] + index for index, each in enumerate(tensors.values())]

    keys = ["a.b", "a_b", "a b", "", "é", "0", "class", "self", "torch", "operator", "sin", "getitem", "inf", "None"]
    tensors = {key: torch.randn(2) for key in keys}
    graphs = Graphs()
    torch.testing.assert_close(whole(function, graphs)(**tensors), function(**tensors))
    assert len(set(input_names(graphs[0]))) == len(keys)
    assert graphs.runs == 1


@pytest.mark.parametrize("make", [Graphs, Fusing])
def test_a_node_knows_its_line_and_its_modules(make):
    backend = make()
    whole(blocks(2), backend)(torch.ones(8))
    (graph,) = getattr(backend, "given", backend)
    last = [node for node in calls_in(graph) if name_of(node) == "linear"][-1]
    assert f"line {line_of(Block.forward, 'return')}, in forward\n    return x + self.down(" in last.stack_trace
    assert [*last.meta["nn_module_stack"].values()] == [
        ("self", nn.Sequential),
        ("self.1", Block),
        ("self.1.down", nn.Linear),
    ]


def test_lines_and_modules_reach_the_graphs_that_aot_autograd_makes():
    backend = Fusing()
    whole(Block(), backend)(torch.ones(2, 8))
    (relu,) = [node for node in calls_in(backend.forwards[0]) if node.target is torch.ops.aten.relu.default]
    assert "self.activation(" in relu.stack_trace
    assert [cls for _, cls in relu.meta["nn_module_stack"].values()] == [Block]


def test_each_node_has_its_own_example_value_in_one_fake_mode():
    graph = graph_of(lambda a, b: ((a + b) * 2).t().double(), torch.ones(2, 3, requires_grad=True), torch.ones(2, 3))
    values = [node.meta["example_value"] for node in graph.graph.nodes if node.op != "output"]
    assert {type(value) for value in values} == {FakeTensor}
    assert len({*map(id, values)}) == len(values) == 6
    assert len({value.fake_mode for value in values}) == 1
    assert [value.requires_grad for value in values] == [True, False, True, True, True, True]
    assert (values[-1].shape, values[-1].stride(), values[-1].dtype) == ((3, 2), (1, 3), torch.float64)


def test_an_operation_with_several_results_has_an_example_value_too():
    (node, *_) = calls_in(graph_of(lambda x: x.split(2)[1] + 1, torch.ones(3)))
    assert [each.shape for each in node.meta["example_value"]] == [(2,), (1,)]


def test_a_symbolic_size_is_symbolic_in_example_values():
    graphs = Graphs()
    whole(lambda x: torch.cat([x, x]), graphs, dynamic=True)(torch.ones(3))
    (size,) = calls_in(graphs[0])[-1].meta["example_value"].shape
    assert isinstance(size, torch.SymInt)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_backend_finds_a_fake_mode_in_which_it_can_run_the_graph(dynamic):
    shapes = []

    def backend(graph_module, example_inputs):
        mode = detect_fake_mode(example_inputs)
        assert mode is calls_in(graph_module)[-1].meta["example_value"].fake_mode
        assert mode.shape_env is not None
        shapes.append(FakeTensorProp(graph_module, mode).propagate(*example_inputs)[0].shape)
        return graph_module

    whole(Block(), backend, dynamic=dynamic)(torch.ones(3, 8))
    assert shapes == [(3, 8)]


def in_two_parts(graph_module):
    nodes = [*graph_module.graph.nodes]
    return split_module(graph_module, graph_module, lambda node: int(nodes.index(node) > len(nodes) // 2))


def printed(graph_module):
    assert "f32[3, 16]" in graph_module.print_readable(print_output=False)
    return graph_module


@pytest.mark.parametrize("transform", [copy.deepcopy, in_two_parts, printed, torch.fx.Interpreter])
def test_the_tools_of_fx_take_the_graph(transform):
    def backend(graph_module, example_inputs):
        made = transform(graph_module)
        return getattr(made, "run", made)

    model, x = Block(), torch.randn(3, 8)
    torch.testing.assert_close(whole(model, backend)(x), model(x))


def test_a_backend_may_edit_the_graph():
    def backend(graph_module, example_inputs):
        (node,) = graph_module.graph.find_nodes(op="call_function", target=torch.sin)
        node.target = torch.cos
        graph_module.recompile()
        return graph_module.forward

    assert whole(lambda x: torch.sin(x), backend)(torch.zeros(1)) == 1


@pytest.mark.parametrize("is_training", [False, True])
def test_a_backend_that_is_built_on_aot_autograd_runs_a_model(is_training):
    backend, x = Fusing(), torch.randn(3, 8)
    compiled, plain = whole(blocks(1), backend), blocks(1)
    with torch.set_grad_enabled(is_training):
        outputs = [compiled(x), plain(x)]
    torch.testing.assert_close(*outputs)
    if is_training:
        sum(outputs).sum().backward()
        torch.testing.assert_close(gradients(compiled), gradients(plain))
    assert (backend.runs, len(backend.backwards)) == (1, is_training)


def test_a_gradient_passes_a_contiguous_that_copies_nothing():
    def function(weight, scale):
        return ((weight * 2).contiguous().sin() * scale).sum()

    inputs = [torch.randn(3, requires_grad=True) for _ in range(2)]
    results = [torch.autograd.grad(each(*inputs), inputs) for each in (whole(function, "aot_eager"), function)]
    torch.testing.assert_close(*results)


def test_reset_reaches_a_backend_that_has_one():
    class Resettable(Graphs):
        def reset(self):
            self.clear()

    backend = Resettable()
    compiled = whole(lambda x: x + 1, backend)
    compiled(torch.ones(1))
    assert backend
    tracer.reset()
    assert not backend


def test_a_graph_that_a_backend_keeps_holds_no_input():
    graphs, x = Graphs(), torch.ones(1)
    compiled = whole(lambda x: x * 2, graphs)
    compiled(x)
    watched = weakref.ref(x)
    del x
    gc.collect()
    assert watched() is None
    assert calls_in(graphs[0])[0].meta["example_value"].shape == (1,)
