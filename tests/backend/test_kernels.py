"""Programs for which a fused kernel needs special care."""

import pytest
import torch
from torch._inductor import config
from torch._inductor.utils import fresh_cache
from torch.nn import functional
from torch.nn.attention import flex_attention as flex

import tracer
from tests.backend.support import Fusing, blocks


def jagged(*lengths):
    return torch.nested.nested_tensor([torch.randn(length, 8) for length in lengths], layout=torch.jagged)


def test_jagged_batches_of_any_lengths_share_one_kernel():
    backend, model = Fusing(), blocks(4)
    compiled = tracer.compile(lambda x, y: model(x) * y, backend=backend, fullgraph=True)
    for lengths in ((2, 3, 5), (4, 2, 7), (9, 3, 3)):
        x = jagged(*lengths)
        got, want = compiled(x, x.cos()), model(x) * x.cos()
        assert got.shape == want.shape
        torch.testing.assert_close(got.values(), want.values())
        torch.testing.assert_close(*[torch.autograd.grad(it.values().sum(), model.parameters()) for it in (got, want)])
    assert (len(backend.forwards), backend.runs) == (1, 3)


def test_jagged_batches_with_other_rows_still_do_not_add_up():
    compiled = tracer.compile(lambda x, y: x.sin() + y, backend="aot_eager")
    x = jagged(2, 3)
    torch.testing.assert_close(compiled(x, x * 2).values(), (x.sin() + x * 2).values())
    with pytest.raises(RuntimeError, match="cannot call binary pointwise function"):
        compiled(x, jagged(3, 2))


@torch.no_grad()
@pytest.mark.filterwarnings("error:.*run unfused")
def test_flex_attention_with_narrow_heads_and_few_keys():
    mask = flex.create_block_mask(lambda batch, head, query, key: query >= key, None, None, 8, 8, "cpu")
    query, key, value = torch.randn(3, 2, 2, 8, 16)
    got = tracer.compile(flex.flex_attention, fullgraph=True)(query, key, value, block_mask=mask)
    torch.testing.assert_close(got, functional.scaled_dot_product_attention(query, key, value, is_causal=True))


def test_two_inputs_swap_their_values():
    def swap(first, second):
        old = first.clone()
        first.copy_(second)
        second.copy_(old)

    first, second = torch.zeros(3), torch.ones(3)
    tracer.compile(swap, fullgraph=True)(first, second)
    assert (first.tolist(), second.tolist()) == ([1, 1, 1], [0, 0, 0])


@pytest.mark.parametrize(("workers", "libraries"), [(1, 1), (2, 2)])
def test_the_kernels_of_a_piece_are_compiled_in_a_batch_for_each_worker(workers, libraries, tmp_path):
    def chain(x, weight):
        for step in (torch.sin, torch.tanh, torch.sigmoid, lambda x: x.softmax(-1)):
            x = step(x @ weight)
        return x

    inputs = torch.randn(2, 4, 4)
    tracer.reset()
    with fresh_cache(dir=tmp_path, delete=False), config.patch(compile_threads=workers, worker_start_method="fork"):
        torch.testing.assert_close(tracer.compile(chain, fullgraph=True)(*inputs), chain(*inputs))
    sources = [path.read_text() for path in tmp_path.rglob("*.main.cpp")]
    assert (
        sorted(text.count("PyInit_kernel") for text in sources if "PyInit_kernel" in text)
        == [4 // libraries] * libraries
    )


def test_a_backward_pass_with_no_operations():
    x, y = (torch.randn(3, requires_grad=True) for _ in range(2))
    tracer.compile(lambda x, y: x + y + 1, fullgraph=True)(x, y).backward(torch.arange(3.0))
    assert x.grad.tolist() == y.grad.tolist() == [0, 1, 2]
    assert x.grad.data_ptr() != y.grad.data_ptr()
