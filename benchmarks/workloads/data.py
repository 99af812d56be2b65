"""Programs whose shapes, failures or length only the data decides."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.workloads import Workload


def masked_loss(batch: int, width: int) -> Workload:
    head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))

    def loss(hidden: Tensor, labels: Tensor) -> Tensor:
        mask = labels >= 0
        return functional.cross_entropy(head(hidden[mask]), labels[mask], reduction="sum")

    labels = torch.randint(-width, width, [batch])
    return Workload(loss, [torch.randn(batch, width), labels], lambda loss: loss, list(head.parameters()))


def experts(batch: int, width: int) -> Workload:
    """Each token goes to two of eight, in a loop like Mixtral's."""
    router = nn.Linear(width, 8)
    pool = nn.ModuleList(
        nn.Sequential(nn.Linear(width, 2 * width), nn.SiLU(), nn.Linear(2 * width, width)) for _ in range(8)
    )

    @torch.no_grad()
    def mix(x: Tensor) -> Tensor:
        weights, chosen = router(x).softmax(-1).topk(2)
        mixed = torch.zeros_like(x)
        for index, expert in enumerate(pool):
            rows, ranks = torch.where(chosen == index)
            mixed.index_add_(0, rows, expert(x[rows]) * weights[rows, ranks, None])
        return mixed

    return Workload(mix, [torch.randn(batch, width)])


def table_update(megabytes: int) -> Workload:
    """The lookup can fail after the write, which must then be undone: without a copy of the table."""

    def update(table: Tensor, rows: Tensor, values: Tensor, wanted: Tensor) -> Tensor:
        table.index_add_(0, rows, values)
        return table[wanted]

    table = torch.zeros(megabytes << 12, 64)
    rows = torch.randint(len(table), [256])
    return Workload(update, [table, rows, torch.randn(256, 64), rows.flip(0)])


def loop_after_give_up(trips: int) -> Workload:
    """At 300,000 trips its loop passes `max_steps`, so plain Python finishes a frame that a break left open."""

    def checksum(x: Tensor) -> Tensor:
        x = x + 1
        torch._dynamo.graph_break()
        total = 0
        for trip in range(trips):
            total = (31 * total + trip * trip) % 1009 + (trip & 7) - (trip >> 3) % 5
        return x * total

    return Workload(checksum, [torch.randn(4)], is_one_graph=False)
