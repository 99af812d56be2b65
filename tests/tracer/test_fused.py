"""Programs whose answer a backend could change by fusing the graph for autograd."""

import functools

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import tracer


def leaf():
    return torch.randn(3, requires_grad=True)


def hook_registered_after_a_break(jit):
    def f(x):
        hidden = x * 2
        square = hidden * hidden
        torch._dynamo.graph_break()
        hidden.register_hook(lambda grad: grad * 10)
        return square + hidden

    x = leaf()
    jit(f)(x).sum().backward()
    return x.grad


def hook_on_a_saved_output_in_a_double_backward(jit):
    x = leaf()
    y = jit(lambda x: (x * 2).tanh())(x)
    y.register_hook(lambda grad: grad / 2)
    (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    return torch.autograd.grad(slope.square().sum(), x)


def hook_on_an_output_that_a_double_backward_does_not_reach(jit):
    x, heard = leaf(), []
    y = jit(lambda x: x.tanh().mean())(x)
    y.register_hook(heard.append)
    (slope,) = torch.autograd.grad(y, x, create_graph=True)
    return torch.autograd.grad(slope.sum(), x), heard


def second_backward_through_what_saves_nothing(jit):
    x = leaf()
    y = jit(lambda x: (x + x).sum())(x)
    y.backward()
    y.backward()
    return x.grad


def activation_written_through_data(jit):
    def f(x):
        hidden = x.cos()
        hidden.data.add_(1)
        return hidden, hidden.sin().sum()

    x = leaf()
    hidden, loss = jit(f)(x)
    return hidden, torch.autograd.grad(hidden.sum() + loss, x)


class Doubled(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 2)
    backward = staticmethod(lambda ctx, grad: grad * 2 + 1)


class FirstOnly(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x, y: x + y)
    backward = staticmethod(lambda ctx, grad: (grad, None))


def custom_backward_that_starves_another(jit):
    y = leaf()
    jit(lambda x, y: FirstOnly.apply(x, Doubled.apply(y.sin().cos())))(torch.ones(3), y).sum().backward()
    return y.grad


def starved_input_beside_another_use_of_its_operand(jit):
    def f(x, bias):
        hidden = x.sin()
        return hidden * FirstOnly.apply(x.detach(), hidden + bias)

    x, bias = leaf(), leaf()
    jit(f)(x, bias).sum().backward()
    return x.grad, bias.grad


def history_given_to_a_view_of_another_input(jit):
    def f(whole, part, x):
        whole.add_(x)
        return part.tanh()

    whole, x = torch.zeros(3), leaf()
    return torch.autograd.grad(jit(f)(whole, whole[1:], x).sum(), x)


def hook_on_an_input_that_is_then_written_to(jit):
    def f(hidden, y):
        hidden.register_hook(lambda grad: grad * 10)
        return hidden.add_(y)

    x, y = leaf(), leaf()
    jit(f)(x * 2, y).sum().backward()
    return x.grad, y.grad


def retain_grad_after_use(jit):
    def f(x):
        hidden = x * 2
        loss = hidden.square().sum()
        hidden.retain_grad()
        return loss, hidden

    loss, hidden = jit(f)(leaf())
    loss.backward()
    return hidden.grad


def full_backward_hooks(jit):
    model, seen = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)), []
    for layer in model:
        layer.register_full_backward_hook(lambda _, inputs, outputs: seen.append((inputs, outputs)))
    jit(model)(leaf()).sum().backward()
    return seen


def gradient_penalty(jit):
    def f(x):
        return torch.autograd.grad((x**3).sum(), x, create_graph=True)[0]

    x = leaf()
    jit(f)(x).sum().backward()
    return x.grad


def retained_result_written_to_beside_an_unused_draw(jit):
    def f(x):
        hidden = x + 1
        torch.dropout(hidden, 0.5, True)
        return hidden.mean()

    result = jit(f)(leaf())
    result.retain_grad()
    result.mul_(0.5).backward()
    return result.grad


def unused_random_draw(jit):
    def f(x):
        torch.rand([])
        return x + 1

    return jit(f)(torch.ones(3)), torch.rand(3)


def cond_given_one_tensor_twice(jit):
    def f(x):
        return torch.cond(x.sum() > 0, lambda a, b: a * b, lambda a, b: a + b, (x, x))

    return jit(f)(leaf())


def while_loop_with_gradients(jit):
    def f(x):
        carry = (torch.tensor(0), x)
        return torch.while_loop(lambda i, a: i < 3, lambda i, a: (i + 1, a.sin()), carry)[1]

    x = leaf()
    jit(f)(x).sum().backward()
    return x.grad


def users_error_met_by_the_backend(jit):
    def f(x):
        (x * 1).unbind()[0].add_(1)
        return x + 1

    with pytest.raises(RuntimeError) as caught:
        jit(f)(leaf())
    return caught.type is RuntimeError


def custom_bwd_in_a_whole_graph(jit):
    class Double(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cpu")
        def forward(ctx, x):
            return x * 2

        @staticmethod
        @torch.amp.custom_bwd(device_type="cpu")
        def backward(ctx, grad):
            return grad * 2

    x = leaf()
    jit(lambda x: Double.apply(x), fullgraph=True)(x).sum().backward()
    return x.grad


def backward_that_uses_a_changing_shape(jit):
    class Sum(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.shape = x.shape
            return x.sum()

        @staticmethod
        def backward(ctx, grad):
            return grad.expand(ctx.shape)

    f = jit(lambda x: Sum.apply(x), fullgraph=True)
    return [f(torch.randn(size, requires_grad=True)) for size in (2, 3, 4)]


def write_to_overlapping_inputs_of_changing_size(jit):
    def f(first, second):
        first.add_(1)
        return second * 2

    compiled, base = jit(f), torch.arange(6.0)
    return [compiled(base[:size], base[1 : size + 1]) for size in (2, 3, 4)], base


def list_on_ctx_changed_before_backward(jit):
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, factors):
            ctx.factors = factors
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.factors[0], None

    x, factors = leaf(), [1.0]
    loss = jit(lambda x: Scale.apply(x, factors).sum())(x)
    factors[0] = 5.0
    loss.backward()
    return x.grad


def statistic_updated_after_use(jit):
    def f(weight, variance):
        scaled = weight / (variance + 1).sqrt()
        variance.add_(7)
        return (scaled * variance.log()).sum()

    weight, variance, compiled = leaf(), torch.ones(3), jit(f, fullgraph=True)
    for _ in range(2):
        compiled(weight, variance).backward()
    return weight.grad, variance


def queue_overwritten_after_use(jit):
    def f(query, queue):
        loss = (query @ queue.clone()).sum()
        queue[:, 0] = query.detach()
        return loss, queue[0]

    query, queue = leaf(), torch.randn(3, 2)
    loss, row = jit(f)(query, queue)
    loss.backward()
    return query.grad, row.add_(1), queue


def parameter_decayed_after_use(jit):
    def f(x, weight):
        loss = (x * weight.clone()).sum()
        weight.data.mul_(0.5)
        return loss

    x, weight = leaf(), nn.Parameter(torch.randn(3))
    jit(f)(x, weight).backward()
    return x.grad, weight.grad, weight


def parameter_written_after_a_break(jit):
    def f(x, weight):
        with torch.no_grad():
            weight.div_(weight.abs().max().item())
        return (x * weight).sum()

    x, weight = leaf(), nn.Parameter(torch.randn(3))
    jit(f)(x, weight).backward()
    return x.grad, weight.grad


def gradient_leaves_through_an_input(jit):
    def f(total, count, weight):
        total.add_(count * 2 * weight)
        count.add_(1)

    total, weight = torch.zeros(3), leaf()
    jit(f)(total, torch.ones(3), weight)
    return torch.autograd.grad(total.sum(), weight)


def activation_written_without_grad(jit):
    def f(hidden, weight):
        y = hidden * 2 * weight
        with torch.no_grad():
            hidden.add_(1)
        return y.sum()

    weight = leaf()
    return torch.autograd.grad(jit(f)(leaf() * 1, weight), weight)


def view_of_a_written_input_from_a_checkpoint(jit):
    def f(count, weight):
        y = count * 2 * weight
        count.add_(1)
        return y, checkpoint(lambda each: each[1:], count, use_reentrant=False)

    count = torch.ones(3)
    return jit(f)(count, leaf()), count.zero_()


def custom_bwd_under_autocast(jit):
    class Product(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cpu")
        def forward(ctx, a, b):
            ctx.save_for_backward(b)
            return a @ b

        @staticmethod
        @torch.amp.custom_bwd(device_type="cpu")
        def backward(ctx, grad):
            return grad @ ctx.saved_tensors[0].t(), None

    def f(a, b):
        return Product.apply(a, b)

    a, b, autocast = torch.randn(2, 3, requires_grad=True), torch.randn(3, 2), torch.autocast("cpu")
    return [torch.autograd.grad(each(a, b).sum(), a) for each in (autocast(jit(f)), jit(autocast(f)))]


def vmap_in_cond(jit):
    return jit(lambda x: torch.cond(x.sum() > 0, torch.vmap(torch.sin), torch.vmap(torch.cos), (x,)))(torch.ones(3, 2))


def data_replaced_after_use(jit):
    def f(x, codebook):
        distances = x * codebook.view(1, 3)
        codebook.data = codebook * 2
        return distances.sum()

    x, codebook = leaf(), torch.randn(3)
    jit(f)(x, codebook).backward()
    return x.grad, codebook


def index_advanced_before_backward(jit):
    x, step, compiled, loss = leaf(), torch.tensor(0), jit(lambda x, step: x[step] * 2), 0
    for _ in range(2):
        loss = loss + compiled(x, step)
        step += 1
    return torch.autograd.grad(loss, x)


def tensor_listed_twice(jit):
    x = torch.ones(2)
    jit(lambda a, b: torch._foreach_mul_([a, b], 2.0))(x, x)
    return x


def region_without_autocast(jit):
    def f(x, weight):
        with torch.autocast("cpu", enabled=False):
            return x @ weight

    x = leaf()
    with torch.autocast("cpu"):
        y = jit(f)(x, torch.randn(3, 3))
    return torch.autograd.grad(y.sum(), x)


@pytest.mark.parametrize(
    "program",
    [
        statistic_updated_after_use,
        hook_on_a_saved_output_in_a_double_backward,
        hook_on_an_output_that_a_double_backward_does_not_reach,
        second_backward_through_what_saves_nothing,
        activation_written_through_data,
        custom_backward_that_starves_another,
        starved_input_beside_another_use_of_its_operand,
        history_given_to_a_view_of_another_input,
        hook_on_an_input_that_is_then_written_to,
        queue_overwritten_after_use,
        parameter_decayed_after_use,
        parameter_written_after_a_break,
        gradient_leaves_through_an_input,
        activation_written_without_grad,
        view_of_a_written_input_from_a_checkpoint,
        custom_bwd_under_autocast,
        vmap_in_cond,
        data_replaced_after_use,
        index_advanced_before_backward,
        tensor_listed_twice,
        region_without_autocast,
        write_to_overlapping_inputs_of_changing_size,
        list_on_ctx_changed_before_backward,
        hook_registered_after_a_break,
        retain_grad_after_use,
        full_backward_hooks,
        gradient_penalty,
        unused_random_draw,
        retained_result_written_to_beside_an_unused_draw,
        cond_given_one_tensor_twice,
        while_loop_with_gradients,
        users_error_met_by_the_backend,
        custom_bwd_in_a_whole_graph,
        backward_that_uses_a_changing_shape,
    ],
)
def test_agrees_with_plain_torch(program):
    torch.manual_seed(0)
    want = program(lambda fn, **options: fn)
    torch.manual_seed(0)
    got = program(functools.partial(tracer.compile, backend="aot_eager"))
    torch.testing.assert_close(got, want)


def test_a_layer_that_updates_a_buffer_may_run_twice_on_inductor():
    def run(jit):
        torch.manual_seed(0)
        layer, x = nn.utils.spectral_norm(nn.Linear(3, 3)), torch.ones(1, 3)
        jit(lambda x: layer(x) - layer(x * 2))(x).sum().backward()
        return layer.weight_orig.grad, layer.state_dict()

    torch.testing.assert_close(run(tracer.compile), run(lambda function: function))


def resized_with_a_live_view(x):
    made = x * 2
    head = made[:2]
    made.resize_(2, 2).add_(1)
    return made.shape, made.sin(), head.cos()


def resized_input(x):
    before = x.sin() + 1
    return before, x.resize_as_(torch.empty(2)).exp() * 2


@pytest.mark.parametrize("backend", ["eager", "inductor"])
@pytest.mark.parametrize("function", [resized_with_a_live_view, resized_input])
def test_a_tensor_that_is_resized_in_place(function, backend):
    compiled = tracer.compile(function, backend=backend, fullgraph=True)
    for _ in range(2):
        given, plain = torch.arange(6.0), torch.arange(6.0)
        torch.testing.assert_close((compiled(given), given), (function(plain), plain))
