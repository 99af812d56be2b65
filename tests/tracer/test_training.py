"""What training loops do around a model: clipping, optimizers' variants, averages and distributions."""

import pytest
import torch
from torch import distributions, nn

import tracer
from tests.tracer.support import Graphs, gradients, outcome, small_model, whole


def with_gradients(model):
    model(torch.ones(4)).sum().backward()
    return model


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_gradients_of_several_dtypes_are_clipped_in_one_graph(backend):
    def clip(models):
        return nn.utils.clip_grad_norm_(models.parameters(), 0.1)

    ours, plain = [nn.ModuleList(with_gradients(small_model()).to(d) for d in (float, torch.float32)) for _ in "ab"]
    torch.testing.assert_close(whole(clip, backend)(ours), clip(plain))
    torch.testing.assert_close(gradients(ours), gradients(plain))


@pytest.mark.parametrize(
    "make",
    [
        lambda parameters: torch.optim.Adam(parameters, foreach=True),
        lambda parameters: torch.optim.AdamW(parameters, fused=True),
        lambda parameters: torch.optim.SGD(parameters, 0.1, momentum=0.9, fused=True),
    ],
)
def test_optimizers_with_their_own_kernels_step_on_a_fusing_backend(make):
    def train(jit):
        model = with_gradients(small_model())
        step = jit(make(model.parameters()).step)
        for _ in range(3):
            step()
        return model.state_dict()

    torch.testing.assert_close(train(lambda step: tracer.compile(step, backend="aot_eager")), train(lambda step: step))


def average(shadow, model):
    for old, new in zip(shadow.parameters(), model.parameters(), strict=True):
        old.data = old.data * 0.9 + new * 0.2


def average_and_use(shadow, model):
    average(shadow, model)
    return shadow(torch.ones(4))


def share_then_write(shadow, model):
    shadow[0].bias.data = model[0].bias.data
    model[0].bias.data.add_(1)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize("function", [average, average_and_use, share_then_write])
def test_data_may_be_replaced(function, backend):
    def run(function):
        shadow, model = small_model(), small_model()
        before = shadow[0].bias.data
        return [function(shadow, model) for _ in range(3)], before, shadow.state_dict()

    compiled = tracer.compile(function, backend=backend, fullgraph=function is not average_and_use)
    torch.testing.assert_close(run(compiled), run(function))


def test_a_constraint_that_branches_is_checked_in_the_graph():
    def density(covariance):
        return distributions.MultivariateNormal(torch.zeros(2), covariance).log_prob(torch.ones(2))

    compiled, lopsided = whole(density), torch.tensor([[1.0, 0.5], [0.0, 1.0]])
    torch.testing.assert_close(compiled(torch.eye(2)), density(torch.eye(2)))
    assert outcome(compiled, lopsided) == outcome(density, lopsided)


def test_per_sample_gradients_may_draw_random_numbers():
    loss = torch.func.grad(lambda weight, x: nn.functional.dropout(weight * x, 0.5).sum())
    function = torch.vmap(loss, (None, 0), randomness="different")
    results = []
    for each in (whole(function), function):
        torch.manual_seed(0)
        results.append(each(torch.ones(3), torch.ones(8, 3)))
    torch.testing.assert_close(*results)


def test_a_module_may_be_made_in_a_graph_after_torch_compile_has_run():
    torch.compile(torch.sin, backend="eager")(torch.ones(1))
    model, graphs = small_model(), Graphs()
    torch.testing.assert_close(whole(lambda x: model[:2](x), graphs)(torch.ones(4)), model[:2](torch.ones(4)))
    assert len(graphs) == 1


class FirstOnly(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x, y: x + y)
    backward = staticmethod(lambda ctx, gradient: (gradient, None))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_gradients_accumulate_once_beside_one_that_a_backward_withholds():
    used, withheld = torch.ones(3, requires_grad=True), torch.ones(3, requires_grad=True)
    step = whole(lambda: FirstOnly.apply(used, withheld).sum().backward())
    for count in (1, 2, 3):
        step()
        assert (used.grad.tolist(), withheld.grad) == ([count] * 3, None)
