"""Polyfills that users register."""

import zlib

import pytest
import torch

import polyfills
import tracer
from tests.tracer.support import Graphs, whole


@pytest.fixture(autouse=True)
def _scope():
    with polyfills.scoped_substitutions():
        yield


def scale(x):
    return x * 2


def test_a_registration_after_a_capture_takes_effect_at_the_next_call():
    compiled = whole(lambda x: scale(x))
    x = torch.ones(1)
    assert compiled(x) == 2
    with polyfills.scoped_substitutions():
        polyfills.substitute_in_graph(scale)(lambda x: x * 3)
        assert compiled(x) == 3
        polyfills.substitute_in_graph(scale, replace=True)(lambda x: x * 4)
        assert compiled(x) == 4
    assert compiled(x) == 2


def test_a_registration_mends_a_break():
    def checksum(x, data):
        return (x + 1) * zlib.adler32(data)

    graphs = Graphs()
    compiled = tracer.compile(checksum, backend=graphs)
    compiled(torch.ones(1), b"")
    assert graphs.runs == 2
    polyfills.substitute_in_graph(zlib.adler32)(lambda data, value=1, /: value)
    assert compiled(torch.ones(1), b"") == 2
    assert graphs.runs == 3


def test_a_foldable_polyfill_is_folded_on_constants_and_inlined_on_tensors():
    polyfills.substitute_in_graph(scale, can_constant_fold_through=True)(lambda x: x + x)
    on_constant = tracer.capture(lambda x: x + scale(3), torch.ones(1))
    on_tensor = tracer.capture(lambda x: scale(x), torch.ones(1))
    assert (on_constant.folded, on_constant.inlined) == ([scale], [])
    assert (on_tensor.folded, on_tensor.inlined) == ([], [scale])


@pytest.mark.parametrize(("may_fold", "folding_is_on"), [(False, True), (True, False)])
def test_folding_needs_both_permissions(may_fold, folding_is_on, config):
    config.fold = folding_is_on
    polyfills.substitute_in_graph(scale, can_constant_fold_through=may_fold)(lambda x: x + x)
    captured = tracer.capture(lambda x: x + scale(3), torch.ones(1))
    assert (captured.folded, captured.inlined) == ([], [scale])
