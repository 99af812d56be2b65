"""Operations on jagged tensors, which are predicted by trials where they can be."""

import pytest
import torch
from torch.nn import functional

from tests.tracer.support import whole
from tracer.graph import prediction


def jagged(*lengths):
    rows = [torch.randn(length, 4) for length in lengths]
    return torch.nested.nested_tensor(rows, layout=torch.jagged, requires_grad=True)


def dense(tensor):
    return tensor.values() if tensor.is_nested else tensor


OPERATIONS = {
    "linear": lambda batch: functional.linear(batch, torch.ones(6, 4)).relu(),
    "normalized": lambda batch: functional.layer_norm(batch, [4]) * batch,
    "pooled": lambda batch: batch.mean(1),
    "summed": lambda batch: batch.sum(-1, keepdim=True),
    "heads": lambda batch: batch.unflatten(-1, (2, 2)).transpose(1, 2),
    "values": lambda batch: batch.values().sum(0) * batch.values().size(0),
    "padded": lambda batch: batch.to_padded_tensor(0.0),
}


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_rows_of_any_lengths_give_what_plain_torch_does(operation):
    def look(batch):
        result = operation(batch)
        return result, result.dim(), result.size(-1), result.requires_grad, None if result.is_nested else result.shape

    compiled = whole(look)
    for lengths in ((2, 2, 2), (3, 3, 3), (1, 7, 4)):
        batch = jagged(*lengths)
        (got, *seen), (want, *expected) = compiled(batch), look(batch)
        assert seen == expected
        torch.testing.assert_close(dense(got), dense(want))


def test_a_small_layer_needs_no_symbols(monkeypatch):
    monkeypatch.delattr(prediction.Unknowns, "predict")
    batch = jagged(2, 5)
    torch.testing.assert_close(whole(OPERATIONS["pooled"])(batch), batch.mean(1))


def test_a_capture_takes_no_name_from_later_ragged_sizes():
    whole(OPERATIONS["linear"])(earlier := jagged(2, 5))
    assert jagged(2, 5).shape[1].node.nested_int() == earlier.shape[1].node.nested_int() + 1
