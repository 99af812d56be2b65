import functools
import os
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import optree
import pytest
import torch
import torch.utils._pytree as python_engine

import tracer
from polyfills import pytree
from tests.polyfills.trees import nested
from tests.tracer.support import Graphs, whole

Pair = namedtuple("Pair", ["first", "second"])
pytestmark = pytest.mark.usefixtures("fold")


def sample():
    return {"b": [torch.ones(2), 3], "a": Pair(torch.zeros(1), (torch.arange(3.0),))}


def assert_same(actual, expected):
    assert repr(actual) == repr(expected)  # shows types and the order of keys


def test_structure_is_folded_unless_folding_is_off(fold):
    captured = tracer.capture(optree.tree_map, lambda leaf: leaf + 1, sample())
    routes = [captured.folded, captured.inlined]
    assert [optree._C.flatten in route for route in routes] == [fold, not fold]


@pytest.mark.parametrize("flatten", [optree.tree_flatten, python_engine.tree_flatten])
@pytest.mark.parametrize("spec_comes_first", [True, False])
@pytest.mark.parametrize("unflatten", [optree.tree_unflatten, pytree.unflatten])
def test_unflatten_takes_either_order_and_either_spec(unflatten, spec_comes_first, flatten):
    def double(tree):
        leaves, spec = flatten(tree)
        leaves = [leaf * 2 for leaf in leaves]
        return unflatten(spec, leaves) if spec_comes_first else unflatten(leaves, spec)

    assert_same(whole(double)(sample()), optree.tree_map(lambda leaf: leaf * 2, sample()))


def test_unflatten_of_constants_takes_either_order():
    spec = optree.tree_structure({"a": 0, "b": 0})

    def both(x):
        return x + 1, optree.tree_unflatten(spec, [1, 2]), optree.tree_unflatten([1, 2], spec)

    assert whole(both)(torch.ones(1))[1:] == ({"a": 1, "b": 2},) * 2


def test_unflatten_without_a_spec_is_a_type_error():
    with pytest.raises(TypeError, match="PyTreeSpec"):
        whole(lambda x: optree.tree_unflatten([x], [x]))(torch.ones(1))


USES = {
    "flatten": lambda tree: pytree.flatten(tree),
    "iter": lambda tree: list(pytree.iter(tree)),
    "leaves": lambda tree: pytree.leaves(tree, is_leaf=pytree.is_namedtuple),
    "structure": lambda tree: isinstance(pytree.structure(tree), pytree.PyTreeSpec),
    "unflatten": lambda tree: functools.partial(pytree.unflatten, pytree.structure(tree))("wxyz"),
    "tree_unflatten": lambda tree: pytree.tree_unflatten(*pytree.tree_flatten(tree)),
    "map": lambda tree: pytree.map(lambda a, b: a * b, tree, tree),
    "map_": lambda tree: pytree.map_(lambda leaf: leaf + 1, tree),
    "map_only": lambda tree: pytree.map_only(torch.Tensor, torch.sin, tree),
    "map_only_": lambda tree: pytree.map_only_(torch.Tensor, torch.Tensor.neg_, tree),
    "all": lambda tree: pytree.all(torch.is_tensor, tree),
    "any": lambda tree: pytree.any(torch.is_tensor, tree),
    "all_only": lambda tree: pytree.all_only(int, lambda leaf: leaf == 3, tree),
    "any_only": lambda tree: pytree.any_only(torch.Tensor, lambda leaf: leaf.ndim == 2, tree),
    "predicates": lambda tree: [
        (predicate(tree["a"]), predicate(Pair), predicate(tree["b"][0].max(0)))
        for predicate in (
            *(pytree.is_namedtuple, pytree.is_namedtuple_class, pytree.is_namedtuple_instance),
            *(pytree.is_structseq, pytree.is_structseq_class, pytree.is_structseq_instance),
        )
    ],
    "pprint": lambda tree: pytree.treespec_pprint(pytree.structure(tree)),
    "dumps": lambda tree: pytree.treespec_dumps(pytree.structure({"b": tree["b"]})),
    "loads": lambda tree: pytree.treespec_loads(pytree.treespec_dumps(pytree.structure(tree["b"]))),
}


def check_use(name):
    def use(x, tree):
        return x + 1, USES[name](tree), tree

    graphs = Graphs()
    assert_same(whole(use, graphs)(torch.ones(1), sample()), use(torch.ones(1), sample()))
    assert graphs.runs == 1, name


@pytest.mark.parametrize("name", USES)
def test_the_public_interface_is_the_same_compiled_and_plain(name):
    check_use(name)


def test_the_public_interface_on_the_cxx_engine(fold):
    program = f"""
import tracer, {__name__} as tests
assert tests.pytree.flatten.__module__ == "torch.utils._cxx_pytree"
tracer.config.fold = {fold}
for name in tests.USES:
    tests.check_use(name)
"""
    subprocess.run(
        [sys.executable, "-c", program],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "PYTORCH_USE_CXX_PYTREE": "1"},
        check=True,
    )


def cyclic():
    tree = [torch.ones(1)]
    tree.append({"again": tree})
    return tree


@pytest.mark.parametrize("fullgraph", [True, False])
@pytest.mark.parametrize("build", [cyclic, lambda: nested(optree.MAX_RECURSION_DEPTH + 2)])
def test_a_cyclic_or_too_deep_tree_raises_what_optree_raises(build, fullgraph):
    def count(x, tree):
        return x + len(optree.tree_leaves(tree))

    with pytest.raises(RecursionError) as expected:
        count(torch.ones(1), build())
    with pytest.raises(RecursionError) as actual:
        tracer.compile(count, backend="eager", fullgraph=fullgraph)(torch.ones(1), build())
    assert str(actual.value) == str(expected.value)
