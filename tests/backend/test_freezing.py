"""With freezing, Inductor gets weights as constants. Unlike under torch.compile, they may still change."""

import pytest
import torch
from torch import nn

from tests.backend.support import calls_in, name_of
from tests.tracer.support import gradients, whole


def network(seed=0):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Conv1d(2, 3, 2), nn.BatchNorm1d(3), nn.Tanh())
    model(torch.randn(4, 2, 5))
    return model.eval()


def frozen(model):
    return whole(model, "inductor", options={"freezing": True})


@pytest.fixture
def x():
    return torch.randn(4, 2, 5)


@pytest.mark.parametrize("is_global", [False, True])
@torch.no_grad()
def test_weights_become_constants_and_are_folded(is_global, lowered, x):
    model = network()
    with torch._inductor.config.patch(freezing=is_global):
        compiled = whole(model, "inductor") if is_global else frozen(model)
        for _ in range(2):
            torch.testing.assert_close(compiled(x), model(x))
    (graph,) = lowered
    assert len(graph.graph_module.graph.find_nodes(op="placeholder")) == 1
    assert not any("sqrt" in name_of(node) for node in calls_in(graph.graph_module))


CHANGES = {
    "a write": lambda model: model[0].weight.mul_(2),
    "a write to a buffer": lambda model: model[1].running_var.add_(1),
    "a state dict": lambda model: model.load_state_dict(network(1).state_dict()),
    "a new parameter": lambda model: setattr(model[0], "bias", nn.Parameter(torch.ones(3))),
    "new data": lambda model: setattr(model[0].bias, "data", torch.ones(3)),
    "statistics from a plain call": lambda model: (model.train()(torch.randn(4, 2, 5) + 3), model.eval()),
}


@pytest.mark.parametrize("change", CHANGES)
@torch.no_grad()
def test_a_change_to_the_weights_is_seen(change, lowered, x):
    model = network()
    compiled = frozen(model)
    before = compiled(x)
    CHANGES[change](model)
    assert not torch.allclose(model(x), before)
    torch.testing.assert_close(compiled(x), model(x))


@torch.no_grad()
def test_like_models_do_not_share_constants(lowered, x):
    models = [network(seed) for seed in range(2)]
    compiled = [*map(frozen, models)]
    for _ in range(2):
        torch.testing.assert_close([each(x) for each in compiled], [each(x) for each in models])
    assert len(lowered) == 2


def test_a_model_may_train_between_frozen_evaluations(lowered, x):
    def run(model):
        optimizer, seen = torch.optim.SGD(model.parameters(), 0.1), []
        for _ in range(2):
            model.train()(x).sum().backward()
            optimizer.step()
            with torch.no_grad():
                seen.append(model.eval()(x))
        return seen, gradients(model)

    torch.testing.assert_close(run(frozen(network())), run(network()), rtol=1e-4, atol=1e-4)
