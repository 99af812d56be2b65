import itertools

import optree
import pytest
import torch
from torch import nn
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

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


@pytest.fixture
def recordings():
    """Gives how many CUDA graphs have been recorded. None may be skipped."""
    from torch._dynamo.utils import counters
    from torch._inductor.cudagraph_trees import get_manager

    def count(nodes):
        return sum(1 + count(itertools.chain(*node.children.values())) for node in nodes)

    def recorded():
        manager = get_manager(torch.cuda.current_device(), create_if_none_exists=False)
        return count(manager.get_roots()) if manager else 0

    tracer.reset()
    skips = counters["inductor"]["cudagraph_skips"]
    yield recorded
    assert counters["inductor"]["cudagraph_skips"] == skips
    tracer.reset()


def normed_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 2)).cuda()


def batches(count):
    return torch.randn(count, 16, 4, generator=torch.Generator().manual_seed(1)).cuda()


def unchanged(function):
    return function


@torch.no_grad()
def test_inference_is_recorded_once_while_the_last_output_lives(recordings):
    model = normed_model().eval()
    compiled = whole(model, "inductor", mode="reduce-overhead")
    for x in batches(6):
        output = compiled(x)
        torch.testing.assert_close(output, model(x))
        model[0].weight.mul_(0.9)
    assert recordings() == 1
    del output
    tracer.reset()
    assert recordings() == 0


@pytest.mark.parametrize("is_whole_step", [False, True])
def test_training_with_buffers_settles_on_its_cuda_graphs(is_whole_step, recordings):
    def train(jit):
        model, losses, counts = normed_model(), [], []
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        forward = model if is_whole_step else jit(model)

        def step(x):
            optimizer.zero_grad()
            loss = forward(x).square().mean()
            loss.backward()
            optimizer.step()
            return loss.detach()

        run = jit(step) if is_whole_step else step
        for x in batches(10):
            losses.append(run(x).item())
            counts.append(recordings())
        return (losses, model.state_dict()), counts

    actual, counts = train(lambda function: whole(function, "inductor", mode="reduce-overhead"))
    torch.testing.assert_close(actual, train(unchanged)[0], rtol=1e-4, atol=1e-4)
    assert 0 < counts[5] == counts[-1]


@pytest.mark.parametrize("backend", ["eager", "inductor"])
def test_foreach_adam_follows_a_scheduler_with_no_more_captures(backend):
    def train(jit):
        model = small_model().cuda()
        optimizer = torch.optim.Adam(model.parameters(), 0.1, foreach=True)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)
        step = jit(optimizer.step)
        for x in batches(8):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            step()
            scheduler.step()
        return model.state_dict(), optimizer.state_dict()["state"]

    compiled = train(lambda step: whole(step, backend, recompile_limit=3))
    torch.testing.assert_close(compiled, train(unchanged), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_changing_bound_clamps_with_no_more_captures(backend):
    def clamp(x, bound):
        return x.clamp(-bound, bound) * 2, x.detach().clamp_max(bound)

    compiled, x = whole(clamp, backend, recompile_limit=2), torch.randn(32, device="cuda", requires_grad=True)
    for bound in (0.1, 0.2, 0.4, 0.8):
        results = [compiled(x, bound), clamp(x, bound)]
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*[torch.autograd.grad(first.sum(), x) for first, _ in results])


@pytest.mark.parametrize("backend", ["eager", "inductor"])
def test_a_device_context_decides_where_tensors_are_made(backend):
    def make(x, index):
        with torch.cuda.device(index):
            made = torch.ones(2, device="cuda") * 2 + torch.cuda.current_device()
        return made, x + torch.ones(2, device=torch.cuda.current_device())

    compiled, x = whole(make, backend), torch.ones(2, device="cuda")
    for index in range(min(2, torch.cuda.device_count())):
        torch.testing.assert_close(compiled(x, index), make(x, index))
        assert torch.cuda.current_device() == x.device.index


def test_flex_attention_is_fused_in_both_passes():
    length = 2048
    slopes = torch.tensor([0.01, 0.02], device="cuda")
    offsets = torch.arange(length, device="cuda") - torch.arange(length, device="cuda")[:, None]
    mask = create_block_mask(lambda b, h, q, k: q >= k, None, None, length, length, device="cuda")

    def attend(query, key, value):
        return flex_attention(query, key, value, lambda score, b, h, q, k: score + slopes[h] * (k - q), mask)

    def by_hand(query, key, value):
        scores = query @ key.mT / 32**0.5 + slopes[:, None, None] * offsets
        return scores.masked_fill(offsets > 0, -torch.inf).softmax(-1) @ value

    def run(function):
        output = function(*inputs)
        return output.detach(), torch.autograd.grad(output.square().sum(), inputs)

    inputs = [torch.randn(1, 2, length, 32, device="cuda", requires_grad=True) for _ in range(3)]
    compiled = whole(attend, "inductor")
    torch.testing.assert_close(run(compiled), run(by_hand), rtol=1e-2, atol=1e-2)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    run(compiled)
    assert torch.cuda.max_memory_allocated() - before < length * length * 4


@pytest.mark.parametrize("backend", ["eager", "inductor"])
def test_a_whole_step_with_a_grad_scaler_skips_the_steps_that_overflow(backend):
    def train(jit):
        model, scaler = small_model().cuda(), torch.amp.GradScaler(init_scale=64.0, growth_interval=2)
        optimizer = torch.optim.AdamW(model.parameters(), 0.01, fused=True)

        @jit
        def step(x, factor):
            optimizer.zero_grad()
            with torch.autocast("cuda"):
                loss = model(x).square().mean()
            scaler.scale(loss * factor).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()

        scales = []
        for x, factor in zip(batches(6), torch.tensor([1, 1, 1, 1e30, 1, 1], device="cuda"), strict=True):
            step(x, factor)
            scales.append(scaler.get_scale())
        assert scales == [64, 128, 128, 64, 64, 128]
        return model.state_dict()

    torch.testing.assert_close(train(lambda step: whole(step, backend)), train(unchanged), rtol=1e-2, atol=2e-3)
