"""Whole training steps: forward, backward, clipping and AdamW in one function."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.programs.models import VOCABULARY, Transformer
from benchmarks.workloads import Workload


def _training(model: nn.Module, x: Tensor, labels: Tensor) -> Workload:
    optimizer = torch.optim.AdamW(model.parameters())

    def step(x: Tensor, labels: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(x).flatten(0, -2), labels.flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    return Workload(step, [x, labels], parameters=list(model.parameters()))


def mlp(layers: int, width: int) -> Workload:
    hidden = (nn.Sequential(nn.Linear(width, width), nn.GELU()) for _ in range(layers - 1))
    batch = max(32, width // 8)
    return _training(
        nn.Sequential(*hidden, nn.Linear(width, 10)), torch.randn(batch, width), torch.randint(10, [batch])
    )


def transformer(layers: int, width: int) -> Workload:
    text = torch.randint(VOCABULARY, (4, max(16, width // 4) + 1))
    return _training(Transformer(layers, width), text[:, :-1].contiguous(), text[:, 1:].contiguous())
