"""Custom ops and tensor subclasses."""

import pytest
import torch
from torch.testing._internal.two_tensor import TwoTensor

import tracer
from tests.tracer.support import whole

pytestmark = pytest.mark.parametrize("backend", ["eager", "aot_eager"])
CALLS = []


@torch.library.custom_op("polytrace_tests::triple", mutates_args=())
def triple(x: torch.Tensor) -> torch.Tensor:
    CALLS.append("triple")
    return torch.from_numpy(x.detach().numpy() * 3)


triple.register_fake(lambda x: torch.empty_like(x))
triple.register_autograd(lambda ctx, grad: grad * 3)


@torch.library.custom_op("polytrace_tests::increment", mutates_args=["x"])
def increment(x: torch.Tensor) -> None:
    x.add_(1)


@torch.library.custom_op("polytrace_tests::without_fake", mutates_args=())
def without_fake(x: torch.Tensor) -> torch.Tensor:
    return x.repeat(2)


@pytest.mark.parametrize("op", [triple, torch.ops.polytrace_tests.triple], ids=["def", "packet"])
def test_a_custom_op_runs_once_a_call_and_has_a_gradient(op, backend):
    CALLS.clear()
    x = torch.ones(2, requires_grad=True)
    result = whole(lambda x: op(x + 1).sum(), backend)(x)
    result.backward()
    assert (result.item(), x.grad.tolist(), CALLS) == (12, [3, 3], ["triple"])


def test_a_custom_op_may_mutate(backend):
    def bump(x):
        increment(x)
        return x * 2

    x = torch.zeros(1)
    assert (whole(bump, backend)(x), x) == (2, 1)


def test_a_custom_op_without_a_fake_is_a_break(backend):
    compiled = tracer.compile(lambda x: without_fake(x + 1) * 2, backend=backend)
    assert compiled(torch.ones(1)).tolist() == [4, 4]


class Logging(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        CALLS.append(func.__name__)
        if func is torch.sin:
            func = torch.cos
        return super().__torch_function__(func, types, args, kwargs)


class Tagged(torch.Tensor):
    def twice(self):
        return self * 2


def test_a_torch_function_override_sees_each_op_once(backend):
    def observe(function):
        x = torch.zeros(2).as_subclass(Logging)
        CALLS.clear()
        result = function(x)
        return list(CALLS), type(result), result.tolist()

    def function(x):
        return torch.sin(x) + torch.ones(2)

    compiled = tracer.compile(function, backend=backend)
    compiled(torch.zeros(2))  # a capture for plain tensors must not serve the subclass
    assert [observe(compiled), observe(compiled)] == [observe(function)] * 2


def test_a_subclass_keeps_its_type_and_methods(backend):
    compiled = tracer.compile(lambda x: (x + 1).twice(), backend=backend)
    result = compiled(torch.ones(1).as_subclass(Tagged))
    assert (type(result), result.item()) == (Tagged, 4)


def test_a_wrapper_subclass_dispatches(backend):
    compiled = tracer.compile(lambda x: x * 2 + 1, backend=backend)
    result = compiled(TwoTensor(torch.ones(1), torch.zeros(1)))
    assert (result.a, result.b) == (3, 1)
