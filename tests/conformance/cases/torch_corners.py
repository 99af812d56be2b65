"""Corners of torch where a tracer can easily give a different answer."""

import copy
import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from kit import case, freeze, raised

RATES = (0.1, 0.25, 0.7, 0.9, 0.3)


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return -grad


def gradient(fn):
    x = torch.randn(3, requires_grad=True)
    fn(x).sum().backward()
    return x.grad


def steps(jit, optimizer_class, **options):
    weight = nn.Parameter(torch.randn(2, 2))
    optimizer = optimizer_class([weight], lr=0.1, **options)
    step = jit(optimizer.step)
    for rate in RATES:
        optimizer.param_groups[0]["lr"] = rate
        weight.grad = torch.randn(2, 2)
        step()
    return weight


# Wrong answers


@case(fullgraph=False, min_graphs=0)
def error_after_a_break_in_a_profiler_range(jit):
    def f(x, index):
        with torch.profiler.record_function("lookup"):
            print("looking")
            return x[index]

    return raised(jit(f), torch.randn(2), torch.tensor([4]))


@case
def changing_alpha_in_bfloat16(jit):
    f = jit(lambda weight, grad, rate: weight.add(grad, alpha=-rate))
    return [f(torch.randn(99).bfloat16(), torch.randn(99).bfloat16(), rate) for rate in RATES]


@case
def changing_alpha_on_a_narrower_operand(jit):
    f = jit(lambda total, part, scale: total.add(part, alpha=scale))
    part = torch.full((3,), 1000.0, dtype=torch.float16)
    return [f(torch.zeros(3), part, scale) for scale in (128.0, 256.0, 512.0)]


@case
def changing_float_beyond_float32(jit):
    f = jit(lambda x, limit: x < limit)
    return [f(torch.randn(3), limit) for limit in (1.0, sys.float_info.max, 2.0)]


@case
def detached_alias_gains_no_history(jit):
    def f(x, weight):
        total = x.clone()
        detached = total.detach()
        total.add_(weight)
        return detached.requires_grad, total

    return jit(f)(torch.randn(3), torch.randn(3, requires_grad=True))


@case(min_graphs=0)
def error_after_a_write_with_history(jit):
    def f(hidden, index):
        hidden.mul_(2)
        return hidden[index]

    x = torch.randn(3, requires_grad=True)
    hidden = x * 1
    error = raised(jit(f), hidden, torch.tensor([7]))
    hidden.sum().backward()
    return error, hidden, x.grad


@case(min_graphs=0)
def error_after_an_input_is_reshaped_in_place(jit):
    x = torch.randn(3)
    return raised(jit(lambda x, index: x.unsqueeze_(0)[index]), x, torch.tensor([4])), x


# Sizes that change


@case(max_graphs=2)
def composite_ops_keep_a_changing_size_symbolic(jit):
    @jit
    def f(x):
        wide = torch.nn.functional.interpolate(torch.nn.functional.pad(x, (1, 1)), scale_factor=2.0)
        kept = torch.nn.functional.dropout(x, training=False)
        return torch.nn.functional.mse_loss(wide, wide * 2), x @ x.mT, kept is x

    return [f(torch.randn(size, 3, 4)) for size in range(5, 10)]


@case(max_graphs=3)
def comparing_shapes_keeps_them_symbolic(jit):
    f = jit(lambda x, y: x + 1 if x.shape == (y * 2).shape else x - y.size(0) * (len(x) in y.shape))
    return [f(torch.ones(size, 2), torch.ones(size + extra, 2)) for extra in (0, 1) for size in range(5, 10)]


@case
def one_of_many_tensors_changes(jit):
    f = jit(lambda xs: [x * x.size(0) if x.is_floating_point() else x for x in xs])
    tensors = [torch.ones(2) for _ in range(40)]
    results = [f(tensors)]
    for changed in (torch.ones(3), torch.ones(4), torch.ones(4, dtype=torch.int64)):
        results.append(f([*tensors[:-1], changed]))
    return results


# Compiled modules


@case(min_graphs=0)
def slice_of_a_compiled_sequential(jit):
    model = jit(nn.Sequential(nn.Linear(3, 3), nn.ReLU(), nn.Linear(3, 3)))
    return model[:2](torch.randn(3))


@case
def compiled_module_is_parametrized(jit):
    layer = jit(nn.Linear(3, 3))
    nn.utils.parametrizations.weight_norm(layer)
    return layer(torch.randn(3))


@case
def original_is_parametrized_after_compiling(jit):
    layer = nn.Linear(3, 3)
    compiled = jit(layer)
    nn.utils.parametrizations.weight_norm(layer)
    return compiled(torch.randn(3)), compiled.weight


@case(min_graphs=0)
def shallow_copy_of_a_compiled_module(jit):
    layer = jit(nn.Linear(3, 3))
    copy.copy(layer).eval()
    return layer.training


# Refusals


@case
def optimizer_step_after_torch_compile_has_run(jit):
    torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
    return steps(jit, torch.optim.Adam)


@case
def pad_to_a_length_from_a_changing_size(jit):
    f = jit(lambda x: F.pad(x, (0, 0, 0, 8 - len(x))))
    return [f(torch.randn(length, 6)) for length in (4, 5, 7)]


@case
def categorical_distribution(jit):
    f = jit(lambda logits, action: torch.distributions.Categorical(logits=logits).log_prob(action))
    return f(torch.randn(2, 3), torch.tensor([0, 2]))


@case
def autograd_function_in_a_checkpoint(jit):
    def block(x):
        return Reverse.apply(x).sin()

    return gradient(jit(lambda x: checkpoint(block, x, use_reentrant=False)))


@case
def reentrant_checkpoint(jit):
    return gradient(jit(lambda x: checkpoint(torch.sin, x, use_reentrant=True)))


@case
def assertion_on_a_tensor(jit):
    def f(x):
        torch._assert(x.isfinite().all(), "not finite")
        return x + 1

    return jit(f)(torch.randn(3))


@case
def legacy_tensor_types(jit):
    f = jit(lambda x: (x.type(torch.DoubleTensor), isinstance(x, torch.FloatTensor)))
    return f(torch.randn(3))


# Recompiles


@case(max_graphs=2)
def changing_float_in_where(jit):
    f = jit(lambda x, fill: torch.where(x > 0, x, fill))
    return [f(torch.randn(4), fill) for fill in RATES]


@case(max_graphs=2)
def changing_int_made_into_a_tensor(jit):
    f = jit(lambda x, step: x * torch.tensor(step))
    return [f(torch.randn(3), step) for step in range(2, 14)]

