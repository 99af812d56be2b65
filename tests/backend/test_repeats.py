"""What repeats is compiled once, by the count of what reaches a backend that fuses."""

import functools

import optree
import pytest
import torch
from torch import nn

import tracer
from tests.backend.support import Block, Fusing
from tests.tracer.support import gradients, whole

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


class Layer(nn.Module):
    """As large as a transformer's, since small layers share a piece with their neighbours."""

    def __init__(self, activation=torch.relu):
        super().__init__()
        self.attention = nn.Linear(8, 24)
        self.first, self.second = Block(8, activation), Block(8, torch.tanh)

    def forward(self, x):
        scaled = x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
        query, key, value = self.attention(scaled).chunk(3, -1)
        x = x + (query @ key.mT / 3).softmax(-1) @ value
        return self.second(self.first(x) * 0.5 + scaled) * 0.5


def stack(count, odd=None):
    torch.manual_seed(0)
    layers = [Layer(torch.sigmoid if index == odd else torch.relu) for index in range(count)]
    return nn.Sequential(nn.Linear(4, 8), *layers, nn.Linear(8, 2))


def compiled_for(run):
    """The backend, once `run` has given the same with it as it does plain."""
    backend = Fusing()
    results = []
    for jit in (functools.partial(whole, backend=backend), lambda function: function):
        torch.manual_seed(0)
        results.append(run(jit))
    torch.testing.assert_close(*results)
    assert backend.runs
    return backend


def infer(model, jit):
    with torch.no_grad():
        return jit(model)(torch.randn(3, 4))


def differentiate(model, jit):
    output = jit(model)(torch.randn(3, 4))
    output.square().sum().backward()
    return output, gradients(model)


def train(model, jit):
    optimizer = torch.optim.SGD(model.parameters(), 0.1, weight_decay=0.1)

    @jit
    def step(x):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        return loss.detach()

    return [step(torch.randn(3, 4)) for _ in range(2)], model.state_dict()


@functools.cache
def cost_of_layers(use, count, odd=None):
    backend = compiled_for(lambda jit: use(stack(count, odd), jit))
    return len(backend.forwards), len(backend.backwards), backend.operations


@pytest.mark.parametrize("use", [infer, differentiate, train])
def test_more_layers_cost_no_more_to_compile(use):
    few, many = cost_of_layers(use, 4), cost_of_layers(use, 12)
    assert all(a <= b for a, b in zip(many, few, strict=True)), (few, many)
    assert many[1] or use is infer


@pytest.mark.parametrize("use", [infer, differentiate, train])
def test_one_odd_layer_costs_one_more_piece(use):
    (forwards, backwards, operations), odd = cost_of_layers(use, 12), cost_of_layers(use, 12, odd=5)
    assert odd[0] == forwards + 1
    assert odd[1] <= backwards + 1
    assert odd[2] <= 2 * operations


@torch.no_grad()
def test_the_trips_round_a_loop_share_a_piece():
    def iterate(x, weights):
        for weight in weights:
            x = (x @ weight).tanh() * 0.5 + x.mean()
        return x

    def cost(count):
        return compiled_for(lambda jit: jit(iterate)(torch.randn(3), [*torch.randn(count, 3, 3)])).operations

    assert cost(200) <= cost(50)


def test_a_nested_compile_region_is_compiled_once():
    region = torch.compiler.nested_compile_region(lambda layer, x: layer(x))

    def forward(layers, x):
        for layer in layers:
            x = region(layer, x)
        return x

    backend = compiled_for(lambda jit: jit(forward)([*stack(6)[1:-1]], torch.randn(3, 8, requires_grad=True)))
    assert (len(backend.forwards), backend.runs) == (1, 6)


def test_layers_that_are_compiled_one_by_one_share_a_piece():
    backend = compiled_for(lambda jit: nn.Sequential(*map(jit, stack(6)[1:-1]))(torch.randn(3, 8, requires_grad=True)))
    assert (len(backend.forwards), backend.runs) == (1, 6)


def test_layers_share_a_piece_at_any_batch_size():
    def run(jit):
        model = jit(stack(8))
        return [model(torch.randn(rows, 4)) for rows in (3, 5, 6, 7)]

    assert len(compiled_for(run).forwards) <= 2 * cost_of_layers(differentiate, 4)[0]


def tree(count):
    """No two leaves have one shape."""
    return {f"leaf{n}": torch.randn((2 + n,) if n % 2 else (2 + n % 5, 9 + n)) for n in range(count)}


def lion(weights, grads, moments):
    updates = optree.tree_map(lambda moment, grad: (moment * 0.9 + grad * 0.1).sign(), moments, grads)
    weights = optree.tree_map(lambda weight, update: weight - 0.01 * update, weights, updates)
    return weights, optree.tree_map(lambda moment, grad: moment * 0.99 + grad * 0.01, moments, grads)


def clipped_descent(weights, grads, moments):
    norm = sum(grad.square().sum() for grad in grads.values()).sqrt()
    scale = (1 / norm).clamp(max=1)
    return {name: weights[name] - grads[name] * scale for name in weights}


def with_foreach(weights, grads, moments):
    weights, grads, moments = [[*each.values()] for each in (weights, grads, moments)]
    torch._foreach_lerp_(moments, grads, 0.1)
    torch._foreach_add_(weights, moments, alpha=-0.1)


@pytest.mark.parametrize("update", [lion, clipped_descent, with_foreach])
def test_more_leaves_of_more_shapes_cost_no_more_to_compile(update):
    def run(count, jit):
        trees = [tree(count) for _ in range(3)]
        return jit(update)(*trees), trees

    few, many = [compiled_for(functools.partial(run, count)) for count in (40, 200)]
    assert len(many.forwards) <= len(few.forwards)
    assert many.operations <= few.operations


@pytest.mark.parametrize("foreach", [False, True])
def test_the_loop_of_an_optimizer_costs_no_more_for_more_weights(foreach):
    def run(count, jit):
        weights = [*map(nn.Parameter, tree(count).values())]
        optimizer = torch.optim.AdamW(weights, 0.1, foreach=foreach)
        step = jit(optimizer.step)
        for _ in range(2):
            for weight in weights:
                weight.grad = torch.randn_like(weight)
            step()
        return weights, optimizer.state_dict()["state"]

    few, many = [compiled_for(functools.partial(run, count)) for count in (20, 60)]
    assert many.operations <= few.operations


def test_an_odd_leaf_is_computed_as_itself_for_about_one_more_piece():
    def run(is_odd, jit):
        trees = [tree(40) for _ in range(3)]
        for each in trees if is_odd else ():
            each["leaf7"] = each["leaf7"].double()
        return jit(lion)(*trees)

    usual, odd = [compiled_for(functools.partial(run, is_odd)) for is_odd in (False, True)]
    assert len(odd.forwards) == len(usual.forwards) + 1


def test_explain_says_which_pieces_are_alike():
    (segment,) = tracer.explain(stack(6), torch.ones(3, 4)).segments
    layers = [piece for piece in segment.pieces if piece.why == "it is one of 6 like layers"]
    assert len(layers) == 6
    assert len({piece.kind for piece in layers}) == 1


def test_leaves_with_one_size_that_changes_and_one_that_does_not():
    def scale(leaves):
        return [(leaf * 2).sin() + 1 for leaf in leaves]

    compiled = tracer.compile(scale, backend="aot_eager", fullgraph=True)
    for rows in (2, 3, 4):
        leaves = [torch.randn(rows, 2 + index) for index in range(20)]
        torch.testing.assert_close(compiled(leaves), scale(leaves))
