"""Backward passes that get to only a part of a fused piece, and so need only a part of what it saved."""

import functools

import pytest
import torch

import tracer

BACKENDS = ["aot_eager", "inductor"]


def leaves(count):
    return [torch.randn(4, requires_grad=True) for _ in range(count)]


def chain(x, first, second):
    return ((x.sin() * first).tanh() * second).sum()


def earlier_weight_stepped_between_two_passes(jit):
    x, first, second = leaves(3)
    loss = jit(chain)(x, first, second)
    loss.backward(inputs=[first], retain_graph=True)
    with torch.no_grad():
        first -= first.grad
    loss.backward(inputs=[second])
    return first.grad, second.grad


def earlier_weight_changed_through_data(jit):
    x, first, second = leaves(3)
    loss = jit(chain)(x, first, second)
    first.data.mul_(3)
    return torch.autograd.grad(loss, second, create_graph=True)


def terms_taken_in_turn(jit):
    left, right = leaves(2)
    loss = jit(lambda a, b: (a.sin().exp() + b.cos().tanh()).sum())(left, right)
    return torch.autograd.grad(loss, left), torch.autograd.grad(loss, right)


def bias_asked_about_before_and_after_all_else(jit):
    weight, bias = leaves(2)
    loss = jit(lambda w, b: (w.sin().exp() + b).sum())(weight, bias)
    before = torch.autograd.grad(loss, bias)
    loss.backward()
    return before, weight.grad, torch.autograd.grad(loss, bias)


def second_derivative_at_changing_sizes(jit):
    run, slopes = jit(lambda x: (x + x).flip(0)), []
    for size in (3, 4, 5):
        x = torch.randn(size, requires_grad=True)
        (slope,) = torch.autograd.grad(run(x).pow(3).sum(), x, create_graph=True)
        slopes += torch.autograd.grad(slope.sum(), x)
    return slopes


def hooks_on_independent_branches(jit):
    def branches(x):
        started = x + 1
        halved = (x / 2).cos()
        return halved, started.sigmoid()

    heard, outputs = [], jit(branches)(*leaves(1))
    for position, output in enumerate(outputs):
        output.register_hook(lambda _, position=position: heard.append(position))
    sum(outputs).sum().backward()
    return heard


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "program",
    [
        earlier_weight_stepped_between_two_passes,
        earlier_weight_changed_through_data,
        terms_taken_in_turn,
        bias_asked_about_before_and_after_all_else,
        second_derivative_at_changing_sizes,
        hooks_on_independent_branches,
    ],
)
def test_agrees_with_plain_torch(program, backend):
    torch.manual_seed(0)
    want = program(lambda function: function)
    torch.manual_seed(0)
    torch.testing.assert_close(program(functools.partial(tracer.compile, backend=backend, fullgraph=True)), want)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_pass_that_needs_a_changed_tensor_raises(backend):
    x, first, second = leaves(3)
    loss = tracer.compile(chain, backend=backend)(x, first, second)
    second.detach().mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward(inputs=[first])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("is_whole", [False, True])
def test_a_pass_that_needs_a_freed_mask_raises(backend, is_whole):
    left, right = leaves(2)
    loss = tracer.compile(lambda a, b: (torch.dropout(a, 0.5, True) + b.cos()).sum(), backend=backend)(left, right)
    loss.backward(inputs=None if is_whole else [left])
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward(inputs=[left])


def test_a_second_derivative_refuses_an_input_that_has_changed():
    x, first, second = leaves(3)
    loss = tracer.compile(chain, backend="aot_eager")(x, first, second)
    first.detach().mul_(2)
    (slope,) = torch.autograd.grad(loss, second, create_graph=True)
    with pytest.raises(RuntimeError, match="written to since"):
        slope.sum().backward()


def test_two_terms_of_a_sum_get_gradients_of_their_own_from_a_second_derivative():
    left, right = leaves(2)
    loss = tracer.compile(lambda a, b: (a + b).sin().sum(), backend="aot_eager")(left, right)
    torch.autograd.grad(loss, left, create_graph=True)[0].square().sum().backward()
    assert left.grad.data_ptr() != right.grad.data_ptr()


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.view_as(x))
    backward = staticmethod(lambda ctx, gradient: -gradient)


def test_the_view_that_a_function_returns_takes_no_write():
    result = tracer.compile(lambda x: Reversed.apply(x.sin() + 1), backend="aot_eager", fullgraph=True)(*leaves(1))
    with pytest.raises(RuntimeError, match="is a view and is being modified inplace"):
        result.mul_(2)


def retained_at_once(whole, part, term):
    whole.add_(term)
    part.retain_grad()
    return part.retains_grad


def written_after_an_unused_read(whole, part, term):
    part[0] = term
    part.mean()
    return part.mul_(2).tolist()


@pytest.mark.parametrize("function", [retained_at_once, written_after_an_unused_read])
def test_a_view_whose_base_has_just_gained_a_history_acts_as_in_plain_torch(function):
    def run(function):
        whole = torch.zeros(2, 4)
        return function(whole, whole[1:], torch.ones(4, requires_grad=True))

    assert run(tracer.compile(function, backend="aot_eager")) == run(function)


def test_a_hook_on_a_view_is_left_behind_by_a_write_to_another_input():
    def hook_then_write(whole, part, heard):
        part.register_hook(heard.append)
        whole.mul_(2)

    def run(function):
        whole, heard = leaves(1)[0] * 2, []
        function(whole, part := whole[1:], heard)
        part.sum().backward()
        return len(heard)

    assert run(tracer.compile(hook_then_write, backend="aot_eager")) == run(hook_then_write)
