"""Flex attention, tensor subclasses and collectives, forward only."""

import functools

import torch
from torch import Tensor, distributed, nn
from torch.distributed import _functional_collectives as collectives
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.attention import flex_attention as flex
from torch.testing._internal.distributed.fake_pg import FakeStore

from benchmarks.workloads import Workload, models

_HEADS = 4


def flex_attention(length: int) -> Workload:
    """Causal in a sliding window, with ALiBi's slopes in a closure."""
    slopes = 2.0 ** -torch.arange(1, _HEADS + 1)
    mask = flex.create_block_mask(
        lambda b, h, q, k: (q >= k) & (q - k < 256), None, None, length, length, slopes.device
    )

    def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return flex.flex_attention(query, key, value, lambda score, b, h, q, k: score + slopes[h] * (k - q), mask)

    return Workload(attend, [torch.randn(1, _HEADS, length, 64) for _ in range(3)])


def flex_llama(layers: int, width: int) -> Workload:
    model = models.language_model("llama", layers, width, attn_implementation="flex_attention")
    return Workload(model.eval().requires_grad_(False), [models.tokens(width)])


def _feed_forward(layers: int, width: int) -> nn.Sequential:
    blocks = (
        nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        for _ in range(layers)
    )
    return nn.Sequential(*blocks).requires_grad_(False)


def _batch(width: int) -> Tensor:
    return torch.randn(width // 8, width)


def int8_weights(layers: int, width: int) -> Workload:
    from torchao import quantization

    model = _feed_forward(layers, width)
    quantization.quantize_(model, quantization.Int8WeightOnlyConfig())
    return Workload(model, [_batch(width)])


def jagged(layers: int, width: int) -> Workload:
    model = _feed_forward(layers, width)
    sequences = [torch.randn(2 + 7 * index % (width // 8), width) for index in range(8)]
    return Workload(lambda batch: model(batch).mean(1), [torch.nested.nested_tensor(sequences, layout=torch.jagged)])


@functools.cache
def _mesh() -> DeviceMesh:
    """One rank of two, in a group that sends nothing."""
    distributed.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    return init_device_mesh(torch.get_default_device().type, (2,))


def tensor_parallel(layers: int, width: int) -> Workload:
    model = _feed_forward(layers, width)
    for block in model:
        parallelize_module(block, _mesh(), {"1": ColwiseParallel(), "3": RowwiseParallel()}, src_data_rank=None)
    return Workload(lambda x: model(x).tanh(), [_batch(width)])


def functional_collectives(layers: int, width: int) -> Workload:
    model, mesh = _feed_forward(layers, width), _mesh()

    def forward(x: Tensor) -> Tensor:
        for block in model:
            x = x + collectives.all_reduce(block(x), "sum", mesh)
        return collectives.all_gather_tensor(x, 0, mesh).tanh()

    return Workload(forward, [_batch(width)])
