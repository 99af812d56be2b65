import optree
import pytest
import torch

import tracer
from tests.tracer.support import Graphs, gradients, small_model, whole

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_outputs_and_gradients_match_eager(backend):
    plain, compiled = small_model().cuda(), whole(small_model().cuda(), backend)
    for rows in (3, 5, 8):
        x = torch.randn(rows, 4, device="cuda")
        outputs = [model(x) for model in (compiled, plain)]
        torch.testing.assert_close(*outputs)
        sum(outputs).sum().backward()
    torch.testing.assert_close(gradients(compiled), gradients(plain))


def test_the_device_is_guarded():
    graphs = Graphs()
    compiled = whole(lambda x: x + torch.ones(2, device=x.device), graphs)
    for device in ("cpu", "cuda", "cpu"):
        assert compiled(torch.ones(2, device=device)).device.type == device
    assert len(graphs) == 2


def test_a_tree_moves_between_devices():
    compiled = whole(lambda tree: optree.tree_map(lambda leaf: leaf.cuda() * 2, tree))
    expected = {"a": [torch.full((2,), 2.0, device="cuda")]}
    torch.testing.assert_close(compiled({"a": [torch.ones(2)]}), expected)


def test_autocast_is_guarded():
    compiled, x = whole(small_model().cuda(), "aot_eager"), torch.randn(3, 4, device="cuda")
    assert compiled(x).dtype == torch.float32
    with torch.autocast("cuda"):
        assert compiled(x).dtype == torch.float16


def test_the_random_stream_is_eager_s_across_a_break():
    def noisy(x):
        x = x + torch.rand_like(x)
        return torch.nn.functional.dropout(x * x.sum().item())

    def draw(function):
        torch.manual_seed(0)
        return function(torch.ones(8, device="cuda")), torch.rand(1, device="cuda")

    torch.testing.assert_close(draw(tracer.compile(noisy, backend="eager")), draw(noisy))
