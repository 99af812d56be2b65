"""One program for each feature of a compiler that has a cost of its own."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.programs.catalog import Case, Kind, program


@program("one_tensor", Kind.FEATURE, 1)
def one_tensor(size: int) -> Case:
    return Case(lambda x: x.relu() + 1, [(torch.randn(size),)])


@program("distinct_ops", Kind.WORST, 300)
def distinct_ops(size: int) -> Case:
    """Each op sees a shape that no other has seen, so no remembered result helps."""

    def grow(x: Tensor) -> Tensor:
        for _ in range(size // 3):
            x = torch.cat([x, x[:1]]).tanh()
        return x

    return Case(grow, [(torch.randn(2, 3),)])


@program("deep_break", Kind.BREAK, 5)
def deep_break(depth: int) -> Case:
    """Each level has its own code, as in a real program."""

    def fifth(x: Tensor) -> Tensor:
        x = x.sin() + 5
        torch._dynamo.graph_break()
        return x.cos() * 5

    def fourth(x: Tensor) -> Tensor:
        return fifth(x.sin() + 4).cos() * 4

    def third(x: Tensor) -> Tensor:
        return fourth(x.sin() + 3).cos() * 3

    def second(x: Tensor) -> Tensor:
        return third(x.sin() + 2).cos() * 2

    def first(x: Tensor) -> Tensor:
        return second(x.sin() + 1).cos() * 1

    return Case([fifth, fourth, third, second, first][depth - 1], [(torch.randn(4),)])


def _perceptron(depth: int) -> nn.Sequential:
    return nn.Sequential(*(nn.Sequential(nn.Linear(8, 8), nn.ReLU()) for _ in range(depth)))


@program("symbolic_sizes", Kind.FEATURE, 2, 20)
def symbolic_sizes(depth: int) -> Case:
    """Twelve batch sizes: one static capture, then one symbolic."""
    model = _perceptron(depth)
    return Case(lambda x: model(x).sum(0) / x.shape[0], [(torch.randn(n, 8),) for n in range(2, 14)])


@program("module_hooks", Kind.FEATURE, 2, 20)
def module_hooks(depth: int) -> Case:
    model = _perceptron(depth)
    for layer in model:
        layer.register_forward_pre_hook(lambda module, args: (args[0] * 2,))
        layer.register_forward_hook(lambda module, args, output: output + args[0].mean())
    return Case(lambda x: model(x), [(torch.randn(2, 8),)])


@program("unrolled_loop", Kind.FEATURE, 10, 200)
def unrolled_loop(trips: int) -> Case:
    def recur(state: Tensor, weight: Tensor) -> Tensor:
        for _ in range(trips):
            state = torch.tanh(state @ weight + state)
        return state

    return Case(recur, [(torch.randn(2, 8), torch.randn(8, 8))])


@program("while_loop", Kind.FEATURE, 2, 20)
def while_loop(carries: int) -> Case:
    def body(trip: Tensor, *values: Tensor) -> tuple[Tensor, ...]:
        return trip + 1, *[value.sin() * 2 for value in values]

    def iterate(*state: Tensor) -> Any:
        return torch.while_loop(lambda trip, *values: trip < 3, body, state)

    return Case(iterate, [(torch.tensor(0), *(torch.randn(4) for _ in range(carries)))])


@program("cache_entry", Kind.FEATURE, 8)
def cache_entry(entries: int) -> Case:
    """Both compilers try the latest entry first, so calls in rotation always hit the last."""
    names = ["sin", "cos", "tanh", "relu", "exp", "abs", "neg", "sigmoid"][:entries]

    def apply(xs: list[Tensor], name: str) -> list[Tensor]:
        function: Callable[[Tensor], Tensor] = getattr(torch, name)
        return [function(x) for x in xs]

    xs = [torch.randn(4) for _ in range(10)]
    return Case(apply, [(xs, name) for name in names])
