import gc
import sys
import weakref

import optree
import pytest
import torch

import tracer
from tests.tracer.isolation import run_isolated
from tests.tracer.support import small_model, whole


def straight(model, x):
    return model(x).sum()


def with_a_break(model, x):
    hidden = model[0](x)
    return model[2](hidden * hidden.sum().item())


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.parametrize("function", [straight, with_a_break])
def test_a_cache_keeps_no_model_or_tensor_alive(function, dynamic, backend):
    compiled = tracer.compile(function, backend=backend, dynamic=dynamic)
    model, x = small_model(), torch.randn(3, 4)
    result = compiled(model, x)
    watched = {"model": model, "layer": model[0], "weight": model[0].weight, "x": x, "out": result}
    watched = weakref.WeakValueDictionary(watched)
    del model, x, result
    gc.collect()
    assert list(watched) == []
    assert compiled(small_model(), torch.randn(3, 4)).requires_grad


def test_a_dropped_compiled_module_is_freed():
    compiled = whole(small_model())
    compiled(torch.randn(3, 4))
    weight = weakref.ref(compiled[0].weight)
    del compiled
    gc.collect()
    assert weight() is None


def blocks_kept_by(action, times):
    for index in range(300):  # fills the bounded caches of Python and torch
        action(index)
    gc.collect()
    before = sys.getallocatedblocks()
    for index in range(300, 300 + times):
        action(index)
    gc.collect()
    return sys.getallocatedblocks() - before


def check_calls(has_break):
    def function(tree, count):
        tree = optree.tree_map(lambda leaf: leaf + count, tree)
        return tree["a"].item() if has_break else tree

    compiled, x = tracer.compile(function, backend="eager"), torch.ones(1)
    kept = blocks_kept_by(lambda index: compiled({"a": x}, index), 100_000)
    assert kept < 1000, f"{kept} blocks"


@pytest.mark.parametrize("has_break", [False, True])
def test_memory_is_flat_over_100_000_calls(has_break):
    run_isolated(check_calls, has_break)


def check_dropped_functions():
    def compile_and_drop(index):
        function = eval(f"lambda x: x.sin() + {index}", {})
        whole(function)(torch.ones(1))

    kept = blocks_kept_by(compile_and_drop, 1000)
    assert kept < 1000, f"{kept} blocks"


def test_memory_is_flat_over_1_000_dropped_functions():
    run_isolated(check_dropped_functions)
