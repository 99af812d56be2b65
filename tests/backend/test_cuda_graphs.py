"""What CUDA graphs need from a frontend, as far as the CPU shows it. Each input is told by its own size."""

import pytest
import torch
from torch import nn
from torch._dynamo.mutation_guard import GenerationTracker

import tracer
from tests.tracer.support import whole

pytestmark = pytest.mark.usefixtures("lowered")

WAYS_TO_ASK = [{"mode": "reduce-overhead"}, {"mode": "max-autotune"}, {"options": {"triton.cudagraphs": True}}]


def static_sizes(graph):
    return {graph.inputs[position].numel() for position in graph.options["static_input_idxs"]}


def steps_marked_by(function, *args):
    before = GenerationTracker.generation
    function(*args)
    return GenerationTracker.generation - before


@pytest.mark.parametrize("settings", WAYS_TO_ASK)
def test_each_call_marks_a_new_step(settings, lowered):
    compiled = whole(lambda x: x.sin() + 1, "inductor", **settings)
    assert [steps_marked_by(compiled, torch.ones(2)) > 0 for _ in range(3)] == [True] * 3
    assert lowered[0].options["cudagraphs"]


def test_the_global_switch_marks_steps_too():
    with torch._inductor.config.patch({"triton.cudagraphs": True}):
        assert steps_marked_by(whole(lambda x: x.sin() + 1, "inductor"), torch.ones(2))


def test_no_step_begins_at_a_graph_break():
    """It would free the outputs of the graph before the break."""
    seen = []

    @torch.compiler.disable
    def note():
        seen.append(GenerationTracker.generation)

    def function(x):
        x = x.sin() + 1
        note()
        return x.cos() + 1

    compiled = tracer.compile(function, mode="reduce-overhead")
    for _ in range(2):
        compiled(torch.ones(2))
        assert GenerationTracker.generation == seen[-1]


def test_no_step_begins_at_a_compiled_function_that_a_compiled_one_calls():
    seen = []

    @torch.compiler.disable
    def note():
        seen.append(GenerationTracker.generation)

    @tracer.compile(mode="reduce-overhead")
    def inner(x):
        note()
        return x.cos() + 1

    @tracer.compile(mode="reduce-overhead")
    def outer(x):
        y = x.sin() + 1
        note()
        return inner(y) * y

    outer(torch.ones(2))
    assert seen[0] == seen[1]


def test_other_backends_mark_no_step():
    assert steps_marked_by(whole(lambda x: x.sin() + 1, "aot_eager"), torch.ones(2)) == 0


class Holder(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(2))
        self.count = nn.Buffer(torch.zeros(3))

    def forward(self, marked, batch):
        self.count.add_(1)
        return self.weight.sin().sum() * self.count.sum() * marked.sum() * batch.sum()


@pytest.mark.parametrize("is_training", [False, True])
def test_parameters_buffers_and_marked_tensors_are_static_and_a_batch_is_not(is_training, lowered):
    """In training the graph is given a copy of a buffer that it writes to."""
    marked, model = torch.ones(4), Holder()
    torch._dynamo.mark_static_address(marked)
    with torch.set_grad_enabled(is_training):
        whole(model, "inductor", mode="reduce-overhead")(marked, torch.ones(5))
    assert set().union(*map(static_sizes, lowered)) >= ({2, 4} if is_training else {2, 3, 4})
    assert all(5 not in static_sizes(graph) for graph in lowered)
    assert model.count.tolist() == [1] * 3


def test_what_is_said_to_be_static_keeps_its_address_in_training(lowered):
    """A copy, made anew in each call, would have CUDA graphs record again and again."""
    model, addresses = Holder(), []
    compiled = whole(model, "inductor", mode="reduce-overhead")
    compiled(torch.ones(4), torch.ones(5))
    for graph in lowered:
        static = graph.options["static_input_idxs"]
        graph.graph_module.register_forward_pre_hook(
            lambda _, args, static=static: addresses.extend(args[position].data_ptr() for position in static)
        )
    compiled(torch.ones(4), torch.ones(5))
    assert set(addresses) - {model.count.data_ptr()} == {model.weight.data_ptr()}


def test_all_that_an_optimizer_writes_is_static(lowered):
    weight = nn.Parameter(torch.ones(7))
    weight.grad = torch.ones(7)
    optimizer = torch.optim.Adam([weight])
    optimizer.step()
    tracer.compile(optimizer.step, mode="reduce-overhead")()
    (graph,) = lowered
    inputs = graph.graph_module.graph.find_nodes(op="placeholder")
    writes = graph.graph_module.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    written = {inputs.index(node.args[0]) for node in writes}
    assert len(written) == 4
    assert written == set(graph.options["static_input_idxs"])


def test_reset_frees_the_trees(monkeypatch):
    from torch._inductor import cudagraph_trees

    resets = []
    monkeypatch.setattr(cudagraph_trees, "reset_cudagraph_trees", lambda: resets.append(True))
    compiled = whole(lambda x: x.sin() + 1, "inductor", mode="reduce-overhead")
    compiled(torch.ones(2))
    assert not resets
    tracer.reset()
    assert resets
