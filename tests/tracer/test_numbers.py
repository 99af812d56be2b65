"""Numbers that are not constants of Python's: floats that change, and NumPy's scalars."""

import numpy
import pytest
import torch

import tracer
from tests.tracer.support import Graphs, outcome, whole

SCALARS = [numpy.dtype(name).type(1) for name in "float64 float16 int32 uint8 uint32 bool complex64 complex128".split()]
USES = [
    lambda number: torch.tensor(data=number),
    lambda number: torch.as_tensor([[number, 1], [True, number]]),
    lambda number: torch.tensor([number, torch.ones((), dtype=torch.bfloat16)]),
    lambda number: torch.asarray(number, dtype=torch.complex128),
    lambda number: torch.full((2,), number),
    lambda number: number * torch.ones(2, dtype=torch.int8),
    lambda number: torch.arange(4)[[number] * 4],
    lambda number: torch.arange(4)[number],
    lambda number: (x := torch.ones(2), x.__setitem__(0, number)),
    lambda number: torch.ones(2).sum(0, keepdim=number),
]


@pytest.mark.filterwarnings("ignore:Casting complex", "ignore:indexing with dtype")
@pytest.mark.parametrize("number", SCALARS, ids=repr)
def test_a_numpy_scalar_gives_the_dtype_that_it_gives_in_plain_torch(number):
    for use in USES:
        assert repr(outcome(tracer.compile(use, backend="eager"), number)) == repr(outcome(use, number))


def test_numpy_s_nan_matches_itself():
    assert whole(torch.mul)(torch.ones(()), numpy.float64("nan")).isnan()


def test_a_tensor_is_already_a_tensor():
    x = torch.ones(2)
    same, stacked = whole(lambda x, y: (torch.as_tensor(x), torch.tensor([y, numpy.float64(1)])))(x, torch.ones(()))
    assert same is x and stacked.dtype is torch.float64


def test_a_numpy_float_that_changes_is_symbolic_and_stays_numpy_s():
    def function(x, rate):
        scaled = 1 - rate * numpy.float64(0.5)
        return x * scaled, rate - x, torch.tensor(rate), scaled, rate > 2, 1 / (rate * 0 + 4), numpy.cos(rate)

    graphs, x = Graphs(), torch.ones(2)
    compiled = whole(function, graphs)
    for rate in numpy.linspace(0.1, 1, 12):
        assert repr(compiled(x, rate)) == repr(function(x, rate))
    assert len(graphs) == 2


@pytest.mark.parametrize(
    "clamp",
    [
        lambda x, bound: x.clamp(0, bound),
        lambda x, bound: torch.clip(x, min=-bound, max=bound),
        lambda x, bound: x.clamp_min(bound),
        lambda x, bound: torch.vmap(lambda item: item.clamp(-bound, bound))(x),
        lambda x, bound: x.clamp(max=bound),
    ],
)
def test_a_changing_bound_gives_the_same_gradient_at_the_bound(clamp):
    graphs = Graphs()
    compiled = whole(clamp, graphs)
    for bound in (6.0, 5.0, 4.0):
        x = torch.tensor([0.0, 1.0, bound, -bound, 9.0, torch.nan], requires_grad=True)
        got, want = [(y := each(x, bound), *torch.autograd.grad(y.sum(), x)) for each in (compiled, clamp)]
        torch.testing.assert_close(got, want, equal_nan=True)
    assert len(graphs) == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda number: torch.tensor(number, dtype=torch.int8),
        lambda number: torch.scalar_tensor(number),
        lambda number: torch.tensor([number, 1 - number]),
        lambda number: torch.where(torch.tensor([True, False]), number, 0.0),
        lambda number: torch.full(size=(2,), fill_value=number),
        lambda number: torch.ones(2).masked_fill(torch.ones(2, dtype=torch.bool), number),
        lambda number: torch._foreach_mul([torch.ones(1), WEIGHT], number)[0].requires_grad,
    ],
)
def test_a_changing_float_gives_the_same_results_and_errors(function):
    compiled = tracer.compile(function, backend="eager")
    for number in (1.0, 2.0, 150.0, 1e300, -torch.inf):
        assert repr(outcome(compiled, number)) == repr(outcome(function, number))


WEIGHT = torch.ones(1, requires_grad=True)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize(
    "make",
    [
        lambda x, count: torch.full((count,), 0.5),
        lambda x, count: torch.full((2, count), x[0].item()),
        lambda x, count: x.new_full((count,), count),
        lambda x, count: torch.full((3,), count),
    ],
)
def test_a_size_that_is_read_from_a_tensor_is_not_taken_for_a_fill(make, backend):
    def fill(x):
        made = make(x, (x > 0).sum().item())
        return made, made.numel()

    compiled = whole(fill, backend)
    for x in (torch.tensor([1.0, 2, 3]), torch.tensor([-1.0, -2, -3]), torch.tensor([-1.0, 2, -3])):
        torch.testing.assert_close(compiled(x), fill(x))


def test_a_flag_that_is_read_from_a_tensor_can_decide_an_alias():
    def bump(x):
        x.to(x.dtype, copy=(x > 0).all().item()).add_(1)
        return x.masked_fill(x < 0, (x > 0).any().item())

    compiled = tracer.compile(bump, backend="eager")
    for values in ([1.0, 2], [-3.0, 2]):
        torch.testing.assert_close(compiled(torch.tensor(values)), bump(torch.tensor(values)))
