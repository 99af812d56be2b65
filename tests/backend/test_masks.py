"""Indexing by a mask, on a backend that fuses."""

import pytest
import torch

import tracer
from tests.tracer.support import outcome, whole


def masked_loss(hidden, labels):
    mask = labels >= 0
    return torch.nn.functional.cross_entropy(hidden[mask].tanh(), labels[mask], reduction="sum")


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_masked_loss_at_any_count(backend):
    compiled = whole(masked_loss, backend)
    for count in (5, 3, 1, 0, 6):
        hidden = torch.randn(2, 3, 4, requires_grad=True)
        labels = torch.tensor([2] * count + [-1] * (6 - count))[torch.randperm(6)].view(2, 3)
        results = [each(hidden, labels) for each in (compiled, masked_loss)]
        torch.testing.assert_close(*[(each, torch.autograd.grad(each, hidden)) for each in results])


def test_only_finding_the_positions_cuts_a_masked_loss():
    hidden, labels = torch.randn(6, 4, requires_grad=True), torch.tensor([0, 1, -1, 2, -1, 3])
    (segment,) = tracer.explain(masked_loss, hidden, labels).segments
    assert [piece.operations for piece in segment.pieces if piece.kind is None] == [1, 1]


def test_a_mask_that_is_written_to_is_read_anew():
    def pick(x, mask):
        before = x[mask]
        mask[1:].logical_not_()
        return before, x[mask]

    x, mask = torch.arange(5.0), torch.tensor([True, True, False, False, True])
    torch.testing.assert_close(whole(pick, "aot_eager")(x, mask.clone()), pick(x, mask.clone()))


def test_a_mask_of_another_shape_raises_torch_s_error():
    def pick(x, mask):
        return x[mask] + 1

    args = torch.ones(3), torch.ones(2, dtype=torch.bool)
    assert outcome(tracer.compile(pick, backend="aot_eager"), *args) == outcome(pick, *args)


@pytest.mark.parametrize("reduce", [torch.max, torch.argmin, lambda x: x.amax(0)])
def test_a_reduction_raises_if_the_data_leaves_it_nothing(reduce):
    def largest(x, bounds):
        start, stop = bounds.tolist()
        return reduce(x[start:stop] + 1) * 2

    compiled = whole(largest, "inductor")
    for bounds in ([1, 5], [3, 3]):
        args = torch.arange(6.0), torch.tensor(bounds)
        assert outcome(compiled, *args) == outcome(largest, *args)


def filled_through_out(x, count):
    room = x.new_empty(0)
    torch.add(x[:count], 1, out=room)
    return (room.sin() + 1).cos().sum()


def cut_to_size(x, count):
    return ((x + 1).resize_(count.item()).sin() + 1).cos().sum()


@pytest.mark.parametrize("function", [filled_through_out, cut_to_size])
def test_a_tensor_that_the_data_resizes(function):
    compiled = tracer.compile(function, backend="inductor")
    for count in (4, 6, 3):
        args = torch.arange(8.0), torch.tensor(count)
        torch.testing.assert_close(compiled(*args), function(*args))
