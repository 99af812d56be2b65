"""Numbers and sizes that change, and the limit on recompiles."""

import functools
import warnings

import einops
import optree
import pytest
import torch

import tracer
from tests.tracer.support import Graphs, gradients, small_model, whole


def centre(x, shift):
    return x - x.sum(0) / x.shape[0] + shift


@pytest.mark.parametrize(("dynamic", "captures"), [(True, 1), (None, 2), (False, 4)])
def test_dynamic_decides_when_sizes_become_symbolic(dynamic, captures):
    graphs = Graphs()
    compiled = whole(centre, graphs, dynamic=dynamic)
    for rows in (3, 4, 5, 6, 3):
        x = torch.randn(rows, 2)
        torch.testing.assert_close(compiled(x, 1), centre(x, 1))
    assert len(graphs) == captures


@pytest.mark.parametrize(("dynamic", "captures"), [(True, 1), (None, 2), (False, 2)])
def test_sizes_and_floats_change_on_inductor(dynamic, captures, config):
    config.max_recompiles = captures  # one more would raise
    compiled = whole(centre, "inductor", dynamic=dynamic)
    calls = [(3, 0.5), (4, 1.5)] + ([] if dynamic is False else [(7, 2.5), (19, -0.25)])
    for rows, shift in calls:
        x = torch.randn(rows, 2)
        torch.testing.assert_close(compiled(x, shift), centre(x, shift))


def test_a_branch_on_a_symbolic_number_is_guarded():
    def function(x, n):
        return x * n if n % 2 else x - n // 3

    graphs = Graphs()
    compiled, x = whole(function, graphs), torch.ones(1)
    for n in range(-9, 9):
        assert compiled(x, n) == function(x, n)
    assert len(graphs) <= 3


def test_arithmetic_on_symbolic_numbers_stays_exact():
    def function(x, n, rate):
        return x + 1, n**3 + 1, n / 7, rate * 0.1, round(rate)

    compiled = whole(function)
    for n, rate in [(2, 0.5), (3, 1.5), (2**40 + 1, 2.5), (-5, 1e300)]:
        assert repr(compiled(torch.ones(1), n, rate)) == repr(function(torch.ones(1), n, rate))


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_thousand_optimizer_steps_take_at_most_three_graphs(backend, config):
    def update(params, mean, step, rate):
        mean = optree.tree_map(lambda m, p: 0.9 * m + 0.1 * p, mean, params)
        size = rate / (1 - 0.9**step)
        return optree.tree_map(lambda p, m: p - size * m, params, mean), mean

    def train(update):
        params, mean = {"w": [torch.ones(3)]}, {"w": [torch.zeros(3)]}
        for step in range(1, 1001):
            params, mean = update(params, mean, step, 0.01 / step**0.5)
        return params, mean

    config.max_recompiles = 3  # one more would raise
    torch.testing.assert_close(train(whole(update, backend)), train(update))


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_twelve_batch_sizes_take_at_most_three_graphs(backend, config):
    config.max_recompiles = 3
    plain, compiled = small_model(), whole(small_model(), backend)
    for size in (8, 3, 1, 2, 4, 5, 6, 7, 9, 16, 33, 64):
        x = torch.randn(size, 4)
        outputs = [model(x) for model in (compiled, plain)]
        torch.testing.assert_close(*outputs)
        sum(outputs).mean().backward()
    torch.testing.assert_close(gradients(compiled), gradients(plain))


def by_label(x, label):
    return x + (label == "a") + len(label.upper())


def test_past_the_limit_calls_are_plain_with_one_warning_that_names_the_guard(config):
    config.max_recompiles = 2
    graphs = Graphs()
    compiled, x = tracer.compile(by_label, backend=graphs), torch.zeros(1)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for label in ("a", "bb", "ccc", "dddd", "a"):
            assert compiled(x, label) == by_label(x, label)
    (warning,) = [each for each in caught if each.category is RuntimeWarning]
    assert "'ccc'" in str(warning.message)
    assert warning.filename == __file__
    assert (len(graphs), graphs.runs) == (2, 3)


def test_past_the_limit_fullgraph_raises(config):
    config.max_recompiles = 1
    compiled = whole(by_label)
    compiled(torch.zeros(1), "a")
    with pytest.raises(tracer.Unsupported, match="'bb'"):
        compiled(torch.zeros(1), "bb")
    assert compiled(torch.zeros(1), "a") == 2


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_vmap_over_a_symbolic_batch_is_fused(backend, config):
    config.max_recompiles = 2
    function = torch.vmap(torch.func.grad(lambda weight, x: (weight @ x).square().sum()), (None, 0))
    compiled, weight = whole(function, backend), torch.randn(2, 2)
    for rows in (3, 4, 7):
        x = torch.randn(rows, 2)
        torch.testing.assert_close(compiled(weight, x), function(weight, x))


def test_a_cached_function_of_a_size_sees_the_modes_around_its_call():
    is_recording = functools.cache(lambda size: torch.is_grad_enabled())
    compiled = whole(torch.no_grad()(lambda x: is_recording(len(x))))
    assert not any(compiled(torch.ones(size)) for size in (2, 3, 4, 5))


@pytest.mark.parametrize(
    "function",
    [
        torch.nn.LSTMCell(4, 4),
        lambda x: x.max(0),
        lambda x: torch.vmap(torch.func.grad(lambda row: row.sin().sum()))(x),
        lambda x: torch.tensor(x.shape) * torch.as_tensor([len(x), 2], dtype=torch.float64) + torch.tensor(len(x)),
        lambda x: torch._assert(x.dim() == 2, f"got {x.shape} and {tuple(x.shape)}") or x + 1,
        lambda x: einops.rearrange(x, "b (h d) -> (b h) d", h=2),
        lambda x: einops.reduce(einops.repeat(x, "b c -> b n c", n=3), "b n c -> c b", "sum"),
    ],
)
def test_a_batch_size_stays_symbolic(function):
    graphs = Graphs()
    compiled = whole(function, graphs)
    for rows in range(2, 14):
        x = torch.randn(rows, 4)
        torch.testing.assert_close(compiled(x), function(x))
    assert len(graphs) == 2


def test_sizes_that_were_found_equal_to_a_constant_mix_with_static_ones():
    model = torch.nn.Transformer(4, 2, 1, 1, 8, dropout=0, batch_first=True)
    args = (torch.randn(2, 3, 4), torch.randn(2, 4, 4), None, model.generate_square_subsequent_mask(4))
    torch.testing.assert_close(tracer.compile(model, backend="eager", dynamic=True)(*args), model(*args))


def test_the_text_of_a_symbolic_shape_is_that_of_each_call():
    compiled = whole(lambda x: f"{x.shape}!")
    assert [compiled(torch.ones(rows, 2)) for rows in (2, 3, 4)] == [f"torch.Size([{n}, 2])!" for n in (2, 3, 4)]


def test_a_cached_function_of_a_symbolic_size_gives_what_its_cache_holds():
    factors = [2]

    @functools.cache
    def plan(shape):
        return [shape[0] * factors[0]]

    def function(x):
        sizes = plan(x.shape)
        return x.new_ones(sizes), sizes

    compiled = whole(function)
    for rows in (2, 3, 4, 3, 5, 4):
        ones, sizes = compiled(torch.ones(rows))
        assert sizes is plan(torch.Size([rows])) and [*ones.shape] == sizes
        factors[0] += rows == 4


@pytest.mark.parametrize("body", [lambda size: torch.ones(size), lambda size: len(bytearray(size))])
def test_a_cached_function_that_cannot_follow_a_size_fixes_it(body):
    cached = functools.cache(body)
    compiled = whole(lambda x: x * cached(len(x)))
    for size in (2, 3, 4):
        expected = torch.ones(size) * cached(size)
        torch.testing.assert_close(compiled(torch.ones(size)), expected)
