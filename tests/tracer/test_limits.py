"""Past a limit, a call is plain Python or is refused. It never hangs, or fills the memory."""

import itertools

import optree
import pytest
import torch
import torch.utils._pytree as python_engine

import tracer
from tests.tracer.isolation import run_isolated
from tests.tracer.support import Graphs, whole


def capped(check, *args):
    run_isolated(check, *args, seconds=120, extra_bytes=2 * 2**30)


def long_loop(x):
    total = 0
    for index in range(10**12):
        total += index
    return x + total


def long_tensor_loop(x):
    for _ in range(10**12):
        x = x + 1
    return x


def endless_generator(x):
    def naturals():
        yield from itertools.count()

    return x + len(list(naturals()))


def long_list(x):
    return x + len(list(range(10**12)))


def endless_recursion(x):
    return endless_recursion(x + 1)


def check_refused(function):
    with pytest.raises(tracer.Unsupported) as caught:
        whole(function)(torch.ones(1))
    assert caught.value.location.filename == __file__


@pytest.mark.parametrize("function", [long_loop, long_tensor_loop, endless_generator, long_list])
def test_endless_work_is_refused_at_the_default_limits(function):
    capped(check_refused, function)


def check_recursion(fullgraph):
    expected = (RecursionError, tracer.Unsupported) if fullgraph else RecursionError
    with pytest.raises(expected):
        tracer.compile(endless_recursion, backend="eager", fullgraph=fullgraph)(torch.ones(1))


@pytest.mark.parametrize("fullgraph", [True, False])
def test_endless_recursion_ends(fullgraph):
    capped(check_recursion, fullgraph)


def check_cyclic_tree(module_name):
    tree_map = {"optree": optree, "torch": python_engine}[module_name].tree_map
    tree = [torch.ones(1)]
    tree.append(tree)
    with pytest.raises(RecursionError):
        tracer.compile(lambda tree: tree_map(torch.sin, tree), backend="eager")(tree)


@pytest.mark.parametrize("module_name", ["optree", "torch"])
def test_a_cyclic_tree_ends(module_name):
    capped(check_cyclic_tree, module_name)


def check_wide_tree():
    tree = {f"layer{i}": [torch.full((1,), 100.0 * i + j) for j in range(100)] for i in range(100)}
    graphs = Graphs()
    result = whole(lambda tree: optree.tree_map(torch.neg, tree), graphs)(tree)
    assert graphs.runs == 1
    assert torch.equal(torch.cat(optree.tree_leaves(result)), -torch.cat(optree.tree_leaves(tree)))


def test_ten_thousand_leaves_are_one_graph():
    capped(check_wide_tree)


def logged_loop(x, log):
    for index in range(100):
        log.append(index)
        x = x + 1
    return x


@pytest.mark.parametrize("limit", ["max_steps", "max_graph_nodes"])
def test_past_a_limit_the_call_is_plain_or_refused_by_name(limit, config):
    setattr(config, limit, 50)
    log = []
    with pytest.raises(tracer.Unsupported, match=limit):
        whole(logged_loop)(torch.zeros(1), log)
    assert log == []
    assert tracer.compile(logged_loop, backend="eager")(torch.zeros(1), log) == 100
    assert log == list(range(100))


def test_past_the_limit_on_breaks_the_rest_is_plain(config):
    def breaks_thrice(x):
        x = x + 1 if x.sum() > 0 else x
        x = x * 2 if x.sum() > 0 else x
        return x / 2 if x.sum() > 0 else x

    def count_runs():
        graphs = Graphs()
        assert tracer.compile(breaks_thrice, backend=graphs)(torch.ones(1)) == 2
        return graphs.runs

    unlimited = count_runs()
    config.max_breaks = 1
    assert count_runs() < unlimited


def test_a_misspelt_limit_is_an_error():
    with pytest.raises(AttributeError):
        tracer.config.max_step = 1
