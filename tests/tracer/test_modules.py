"""A compiled module is still a module."""

import copy
import pickle

import pytest
import torch
from torch import nn

import tracer
from tests.tracer.support import Graphs, whole


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.norm = nn.BatchNorm1d(4)
        self.scale = 2

    def forward(self, x):
        return self.norm(self.linear(x)) * self.scale

    def embed(self, x):
        return self.linear(x) + self.scale


@pytest.fixture
def model():
    return Net().eval()


@pytest.fixture
def x():
    return torch.randn(3, 4)


def test_state_dicts_pass_both_ways(model, x):
    compiled, other = whole(model), Net().eval()
    assert list(compiled.state_dict()) == list(model.state_dict())
    compiled(x)
    compiled.load_state_dict(other.state_dict())
    torch.testing.assert_close(compiled(x), other(x))
    assert list(nn.Sequential(compiled).state_dict()) == list(nn.Sequential(model).state_dict())


def test_parameters_attributes_and_methods_are_the_original_s(model, x):
    compiled = whole(model)
    assert isinstance(compiled, Net)
    assert list(map(id, compiled.parameters())) == list(map(id, model.parameters()))
    compiled(x)
    compiled.scale = 5
    assert model.scale == 5
    torch.testing.assert_close((compiled(x), compiled.embed(x)), (model(x), model.embed(x)))


def test_to_converts_and_stays_compiled(model, x):
    graphs = Graphs()
    compiled = whole(model, graphs)
    compiled(x)
    result = compiled.to(torch.float64)(x.double())
    torch.testing.assert_close(result, model(x.double()))
    assert graphs.runs == 2


def test_train_and_eval_are_seen_and_buffers_are_updated(model, x):
    plain, compiled = copy.deepcopy(model), whole(model)
    for training in (False, True, True, False):
        torch.testing.assert_close(compiled.train(training)(x), plain.train(training)(x))
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_is_independent_and_still_compiled(clone, model, x):
    compiled = whole(model, "aot_eager")
    expected = compiled(x)
    duplicate = clone(compiled)
    nn.init.zeros_(model.linear.weight)
    result = duplicate(x)
    torch.testing.assert_close(result, expected)
    assert "FusedPiece" in result.grad_fn.name()


def test_later_hooks_and_replaced_parameters_are_seen(model, x):
    compiled = whole(model)
    before = compiled(x)
    with compiled.register_forward_hook(lambda module, args, output: output + 1):
        torch.testing.assert_close(compiled(x), before + 1)
    torch.testing.assert_close(compiled(x), before)
    model.linear.weight = nn.Parameter(torch.eye(4))
    torch.testing.assert_close(compiled(x), model(x))


def test_a_bound_method_compiles(model, x):
    graphs = Graphs()
    torch.testing.assert_close(whole(model.embed, graphs)(x), model.embed(x))
    model.forward = whole(model.forward, graphs)
    torch.testing.assert_close(model(x), Net.forward(model, x))
    assert graphs.runs == 2


def test_a_decorated_method_serves_every_instance_with_one_graph(x):
    graphs = Graphs()

    class Decorated(Net):
        @tracer.compile(backend=graphs, fullgraph=True)
        def forward(self, x):
            return super().forward(x)

    for instance in (Decorated().eval(), Decorated().eval()):
        torch.testing.assert_close(instance(x), Net.forward(instance, x))
    assert (len(graphs), graphs.runs) == (1, 2)


def test_a_compiled_child_joins_its_compiled_parent_s_graph(model, x):
    inner, outer = Graphs(), Graphs()
    parent = nn.Sequential(whole(model, inner), nn.ReLU())
    torch.testing.assert_close(whole(parent, outer)(x), model(x).relu())
    assert (inner.runs, outer.runs) == (0, 1)


def test_a_global_hook_is_seen_whenever_it_is_added(model, x):
    def double(module, args, output):
        return output * 2

    def hook_half_way(x):
        before = model(x)
        with nn.modules.module.register_module_forward_hook(double):
            return before, model(x)

    compiled = whole(model)
    compiled(x)
    with nn.modules.module.register_module_forward_hook(double):
        torch.testing.assert_close(compiled(x), model(x))
    torch.testing.assert_close(whole(hook_half_way)(x), hook_half_way(x))


def test_a_module_may_override_how_it_is_called_and_read(x):
    class Odd(nn.Linear):
        @property
        def forward(self):
            return lambda x: x @ self.weight + self.missing

        def _call_impl(self, x):
            return -super()._call_impl(x)

        def __getattr__(self, name):
            try:
                return super().__getattr__(name)
            except AttributeError:
                return len(name) if name == "missing" else object.__getattribute__(self, name)

    model = Odd(4, 4)
    torch.testing.assert_close(whole(model)(x), model(x))
