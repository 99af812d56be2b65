"""Train a small network with a functional Adam, written with optree and compiled by Inductor."""

import argparse
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import optree
import torch

import tracer

Tree = Any  # nested dicts and lists of tensors
STEPS = 20
LEARNING_RATE, BETA1, BETA2, EPSILON = 0.02, 0.9, 0.999, 1e-8


class AdamState(NamedTuple):
    step: torch.Tensor
    mean: Tree
    variance: Tree


Update = Callable[[Tree, Tree, AdamState], tuple[Tree, AdamState]]


def adam(params: Tree, grads: Tree, state: AdamState) -> tuple[Tree, AdamState]:
    step = state.step + 1
    mean = optree.tree_map(lambda m, g: BETA1 * m + (1 - BETA1) * g, state.mean, grads)
    variance = optree.tree_map(lambda v, g: BETA2 * v + (1 - BETA2) * g * g, state.variance, grads)

    def move(param: torch.Tensor, m: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        direction = m / (1 - BETA1**step) / ((v / (1 - BETA2**step)).sqrt() + EPSILON)
        return param - LEARNING_RATE * direction

    return optree.tree_map(move, params, mean, variance), AdamState(step, mean, variance)


def linear(inputs: int, outputs: int) -> Tree:
    return {"weight": torch.randn(inputs, outputs) / inputs**0.5, "bias": torch.zeros(outputs)}


def initial_state(params: Tree) -> AdamState:
    mean, variance = (optree.tree_map(torch.zeros_like, params) for _ in range(2))
    return AdamState(torch.zeros(()), mean, variance)


def loss_of(params: Tree, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    for layer in params["hidden"]:
        x = torch.tanh(x @ layer["weight"] + layer["bias"])
    return (x @ params["head"]["weight"] + params["head"]["bias"] - y).square().mean()


def train(update: Update, params: Tree, x: torch.Tensor, y: torch.Tensor) -> tuple[Tree, list[float]]:
    state = initial_state(params)
    losses = []
    for _ in range(STEPS):
        grads, loss = torch.func.grad_and_value(loss_of)(params, x, y)
        params, state = update(params, grads, state)
        losses.append(loss.item())
    return params, losses


def names(functions: Iterable[Callable[..., Any]]) -> str:
    return ", ".join(sorted({function.__name__ for function in functions})) or "nothing"


def report_capture(params: Tree) -> None:
    arguments = params, optree.tree_map(torch.ones_like, params), initial_state(params)
    tracer.capture(lambda x: x + 1, torch.ones(1))  # keeps torch's lazy imports out of the time
    started = time.perf_counter()
    captured = tracer.capture(adam, *arguments)
    milliseconds = 1000 * (time.perf_counter() - started)
    nodes = len(captured.graph_module.graph.nodes)
    print(f"Captured the Adam step in {milliseconds:.0f} ms: one graph of {nodes} nodes.")
    print(f"  folded:  {names(captured.folded)}")
    print(f"  inlined: {names(captured.inlined)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="inductor", help='"eager" needs no C++ compiler')
    backend = parser.parse_args().backend

    torch.manual_seed(0)
    params = {"hidden": [linear(4, 16), linear(16, 16)], "head": linear(16, 1)}
    x = torch.randn(64, 4)
    y = x.sin().sum(dim=1, keepdim=True)
    report_capture(params)

    print(f"Training for {STEPS} steps on {backend}...", flush=True)
    trained, losses = train(tracer.compile(adam, backend=backend, fullgraph=True), params, x, y)
    print(f"  loss: {losses[0]:.4f} -> {losses[-1]:.4f}")
    torch.testing.assert_close((trained, losses), train(adam, params, x, y), rtol=1e-3, atol=1e-4)
    print("The weights and losses match plain Python.")


if __name__ == "__main__":
    main()
