"""What matters on a GPU, with meta tensors and a mock of the current device standing for one."""

import pytest
import torch
from torch import nn

from tests.backend.support import Fusing, calls_in, name_of
from tests.tracer.support import Graphs, whole

RATES = [0.1, 0.07, 0.05, 0.03, 0.02]
OPTIMIZERS = {
    "SGD": lambda weights: torch.optim.SGD(weights, momentum=0.9, weight_decay=0.1, foreach=True),
    "Adam": lambda weights: torch.optim.Adam(weights, foreach=True),
    "AdamW": lambda weights: torch.optim.AdamW(weights, foreach=True),
    "RMSprop": lambda weights: torch.optim.RMSprop(weights, foreach=True),
}


def follow_schedule(make, count, device, jit):
    weights = [nn.Parameter(torch.ones(2 + index, device=device)) for index in range(count)]
    optimizer = make(weights)
    step = jit(optimizer.step)
    for rate in RATES:
        for weight in weights:
            weight.grad = torch.full_like(weight, rate)
        optimizer.param_groups[0]["lr"] = rate
        step()
    return weights


def arithmetic_on_each(graph, count):
    """The operations of a graph that make one tensor of the last weight's size."""
    made = [(node, node.meta.get("example_value")) for node in calls_in(graph)]
    return [
        name_of(n)
        for n, t in made
        if isinstance(t, torch.Tensor) and t.shape == (count + 1,) and name_of(n) != "getitem"
    ]


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_changing_learning_rate_keeps_foreach_operations_whole(name):
    graphs = Graphs()
    follow_schedule(OPTIMIZERS[name], 4, "meta", lambda step: whole(step, graphs))
    assert len(graphs) <= 3
    assert any(name_of(node).startswith("_foreach") for node in calls_in(graphs[-1]))
    assert arithmetic_on_each(graphs[-1], 4) == []


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_whole_foreach_operations_follow_the_schedule(name):
    compiled = follow_schedule(OPTIMIZERS[name], 2, "cpu", lambda step: whole(step, "eager"))
    torch.testing.assert_close(compiled, follow_schedule(OPTIMIZERS[name], 2, "cpu", lambda step: step))


def test_a_changing_factor_keeps_a_foreach_whole_for_a_fusing_backend():
    def descend(weights, gradients, rate):
        torch._foreach_add_(weights, gradients, alpha=-rate)

    backend, weights = Fusing(), [torch.ones(2 + index, device="meta") for index in range(20)]
    compiled = whole(descend, backend)
    for rate in RATES:
        compiled(weights, [*map(torch.ones_like, weights)], rate)
    assert len(backend.given) <= 2
    assert len([node for node in calls_in(backend.given[-1]) if name_of(node) != "getitem"]) < 10


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize(
    "clamp",
    [
        lambda x, bound: x.clamp(max=bound),
        lambda x, bound: torch.clamp(x, -1.0, bound),
        lambda x, bound: x.clamp_min(bound),
        lambda x, bound: x.clip(-bound, bound),
    ],
)
def test_a_changing_bound_is_on_the_device_of_what_it_clamps(clamp, requires_grad):
    graphs = Graphs()
    compiled = whole(clamp, graphs)
    for bound in RATES:
        compiled(torch.ones(3, device="meta", requires_grad=requires_grad), bound)
    assert len(graphs) <= 2
    (node,) = [node for node in calls_in(graphs[-1]) if name_of(node).startswith(("clamp", "clip"))]
    devices = [operand.meta["example_value"].device.type for operand in node.all_input_nodes]
    assert len(devices) > 1
    assert set(devices) == {"meta"}


@pytest.fixture
def gpus(monkeypatch):
    """Each device that has been the current one. Nothing is ever put on them."""
    history = [0]
    monkeypatch.setattr(torch.cuda, "_lazy_init", lambda: None)
    monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: history[-1], raising=False)
    monkeypatch.setattr(torch._C, "_cuda_setDevice", history.append, raising=False)
    return history


def test_the_current_device_is_read_with_no_break_and_is_guarded(gpus):
    compiled = whole(lambda x: x + torch.cuda.current_device())
    assert compiled(torch.zeros(1)) == 0
    gpus.append(3)
    assert compiled(torch.zeros(1)) == 3


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_device_context_is_entered_and_left_with_no_break(backend, gpus):
    def function(x):
        with torch.cuda.device(1):
            y = x.sin() + torch.cuda.current_device()
        return y * 2 + torch.cuda.current_device()

    compiled = whole(function, backend)
    compiled(torch.zeros(1))
    gpus[:] = [0]
    assert compiled(torch.zeros(1)) == 2
    assert gpus == [0, 1, 0]
