"""What scenarios can use. Each is given a copy of what it names, so a prop may use only those above it."""

# ruff: noqa: F401
import logging
import math
import sys
import types
import warnings

import optree
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import checkpoint


def draw(seed, *shape):
    """Leaves the random stream alone, so that shrinking one line does not change the data of the next."""
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed)) * 2 - 1


def quarters(seed, *shape):
    """Their sums are exact in any order."""
    return (draw(seed, *shape) * 12).round() / 4 + 0.0


def bits(text):
    return torch.tensor([bit == "1" for bit in text])


def layer(seed):
    linear = nn.Linear(3, 3)
    linear.weight, linear.bias = nn.Parameter(draw(seed, 3, 3) / 2), nn.Parameter(draw(seed, 3))
    return linear


def like(seed, leaves):
    return [(draw(seed + index, *each.shape) * 2).to(each.dtype) for index, each in enumerate(leaves)]


def nest(leaves):
    return {"a": leaves[:2], "b": (leaves[2:3], {"c": leaves[3:]})}


def weigh(*tensors):
    """A loss that tells every item apart, saves none of them, and can always go backward."""
    terms = [(each * draw(index, *each.shape)).sum() for index, each in enumerate(tensors) if each is not None]
    return sum(terms, torch.zeros((), requires_grad=True))


def grads(*tensors):
    return [each.grad for each in tensors]


def dense(gradient):
    """Whether gradients that are not in a `.grad` are expanded, or share memory, is up to each formula."""
    return None if gradient is None else gradient.clone(memory_format=torch.contiguous_format)


def slopes(loss, *tensors, **options):
    inputs = [each for each in tensors if each.requires_grad] or [loss]
    return [dense(each) for each in torch.autograd.grad(loss, inputs, allow_unused=True, **options)]


def noting(log, name, scale=None):
    def hook(gradient):
        log.append((name, None if gradient is None else dense(gradient.detach())))
        return None if gradient is None or scale is None else gradient * scale

    return hook


def halved(gradient):
    return None if gradient is None else gradient / 2


def attempt(function, *args):
    try:
        return function(*args)
    except (ArithmeticError, AssertionError, LookupError, RuntimeError, ValueError) as error:
        return error


def printing_logger():
    logger = logging.Logger("fuzzed", logging.INFO)
    logger.addHandler(logging.StreamHandler(sys.stdout))
    return logger


class Skewed(torch.autograd.Function):
    """Its backward is not the derivative of its forward."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sin()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0].tanh()


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.scale = scale
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return gradient * -ctx.scale, None


class Forked(torch.autograd.Function):
    """It has two results, and gives one input no gradient."""

    @staticmethod
    def forward(ctx, x, y):
        return x + y, x - y

    @staticmethod
    def backward(ctx, first, second):
        return first + second / 2, None


class Logged(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, log):
        ctx.log = log
        log.append("forward")
        return x * 0.5

    @staticmethod
    def backward(ctx, gradient):
        ctx.log.append(("backward", dense(gradient.detach())))
        return gradient / (1 + len(ctx.log) % 3), None
