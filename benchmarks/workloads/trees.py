"""Optimizers' steps over trees, built for a number of leaves and a width."""

from typing import Any

import optree
import torch
from torch import nn

from benchmarks.workloads import Workload


def _tree(leaves: int, width: int) -> dict[str, Any]:
    """Layers of a matrix and two vectors, in 26 shapes."""

    def layer(index: int) -> dict[str, torch.Tensor]:
        rows = width + 4 * (index % 13)
        return {"weight": torch.randn(rows, width), "bias": torch.randn(rows), "gain": torch.randn(rows)}

    return {f"layer{index}": layer(index) for index in range(leaves // 3)}


def lion(leaves: int, width: int) -> Workload:
    def step(params: Any, grads: Any, momenta: Any) -> Any:
        signs = optree.tree_map(lambda g, m: (0.9 * m + 0.1 * g).sign(), grads, momenta)
        momenta = optree.tree_map(lambda g, m: 0.99 * m + 0.01 * g, grads, momenta)
        return optree.tree_map(lambda p, s: p - 1e-3 * (s + 0.1 * p), params, signs), momenta

    return Workload(step, [_tree(leaves, width) for _ in range(3)])


def clipped_sgd(leaves: int, width: int) -> Workload:
    def step(params: Any, grads: Any, velocities: Any) -> Any:
        norm = sum(g.square().sum() for g in optree.tree_leaves(grads)) ** 0.5
        scale = (1 / (norm + 1e-6)).clamp(max=1)
        velocities = optree.tree_map(lambda v, g: 0.9 * v + g * scale, velocities, grads)
        return optree.tree_map(lambda p, v: p - 0.1 * v, params, velocities), velocities, norm

    return Workload(step, [_tree(leaves, width) for _ in range(3)])


def adamw(leaves: int, width: int) -> Workload:
    params = [nn.Parameter(0.02 * leaf) for leaf in optree.tree_leaves(_tree(leaves, width))]
    for param in params:
        param.grad = torch.randn_like(param)
    optimizer = torch.optim.AdamW(params, foreach=True)
    optimizer.step()

    def step() -> None:
        nn.utils.clip_grad_norm_(params, 1.0, foreach=True)
        optimizer.step()

    return Workload(step, parameters=params)
