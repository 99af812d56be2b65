"""Specs that go into, come out of and live inside compiled code."""

import copy

import optree
import pytest
import torch
from torch.utils._cxx_pytree import LeafSpec
from torch.utils.checkpoint import checkpoint

from tests.bridge.harness import NAMESPACE, Box, Checked, assert_refused, register_box, t
from tests.polyfills import cyclic_specs

pytestmark = pytest.mark.usefixtures("bridge")


def structure(tree):
    return optree.tree_structure(tree, namespace=NAMESPACE)


def fill(spec, x):
    return spec.unflatten([x + i for i in range(spec.num_leaves)])


class Key:
    """Neither a constant to Dynamo, nor ordered."""


def test_alike_specs_share_a_graph():
    f = Checked(fill)
    for _ in range(2):
        f(structure({"z": 0, "a": Box(0, "label")}), t())
    assert f.graphs == 1


@pytest.mark.parametrize(
    "trees",
    [
        [{"a": 0, "b": 0}, {"b": 0, "a": 0}],
        [{1: 0}, {True: 0}, {1.0: 0}],
        [Box(0, 0.0), Box(0, -0.0), Box(0, (0,)), Box(0, (False,))],
    ],
    ids=["key order", "key type", "metadata"],
)
def test_equal_specs_are_told_apart(trees):
    f = Checked(fill)
    for tree in trees:
        f(structure(tree), t())


def test_each_call_gets_its_own_metadata_back():
    from_spec = Checked(lambda spec, x: fill(spec.child(0), x))
    for label in (["same"], ["same"]):
        assert from_spec(structure([Box(0, label)]), t()).label is label
    assert from_spec.graphs == 1


def test_a_returned_spec_holds_the_objects_of_its_own_call():
    f = Checked(lambda label, x: structure(Box(x, label)))
    for label in (["same"], ["same"], t(), t()):
        assert fill(f(label, t()), 0).label is label


def test_keys_that_are_not_constants():
    f = Checked(lambda tree, x: fill(structure(tree), x))
    g = Checked(fill)
    for _ in range(2):
        tree = {Key(): t()}
        f(tree, t())
        g(structure(tree), t())


def test_metadata_is_compared_at_each_call():
    f = Checked(lambda left, right: (left == right, left <= right, repr(left), hash(left)))
    for labels in ([[1], [1]], [[1], [2]]):
        f(*[structure(Box(0, label)) for label in labels])


def test_a_spec_keeps_its_identity():
    f = Checked(lambda a, b: (a, a is b, copy.copy(a) is a, optree.PyTreeSpec.is_leaf(a)))
    spec = structure([0])
    assert f(spec, spec)[0] is spec
    f(spec, structure([0]))


def test_a_spec_crosses_a_graph_break():
    def f(tree):
        leaves, spec = optree.tree_flatten(tree, namespace=NAMESPACE)
        unflatten = spec.unflatten
        torch._dynamo.graph_break()
        return unflatten([-leaf for leaf in leaves]), spec

    Checked(f, fullgraph=False)({"z": t(), "a": Box(t(), ["label"])})


def test_a_spec_outlives_the_registration_of_its_class():
    register_box("gone")
    spec = optree.tree_structure(Box(0), namespace="gone")
    f = Checked(fill, fullgraph=False)
    f(spec, t())
    optree.unregister_pytree_node(Box, namespace="gone")
    f(spec, t())
    torch._dynamo.reset()
    assert_refused(fill, spec, t(), match="no longer registered")


def test_tree_unflatten_takes_either_order():
    f = torch.compile(lambda x, s: optree.tree_unflatten([-x], s), backend="eager", fullgraph=True)
    x = t()
    assert torch.equal(f(x, structure({"a": 0}))["a"], -x)


def test_a_leaf_spec_is_an_instance_of_torchs_class_for_it():
    f = Checked(lambda spec: isinstance(spec, LeafSpec))
    assert f(structure(0)) and not f(structure([0]))


@pytest.mark.parametrize("build", cyclic_specs.CYCLIC_SPECS)
def test_a_spec_that_contains_itself(build):
    assert "..." in Checked(repr)(build())
    Checked(cyclic_specs.texts)(build())
    Checked(hash, fullgraph=False)(build())


def test_a_spec_is_printed_where_dynamo_allows_no_side_effects():
    def scale(x, label):
        return x * len(repr(structure(Box(x, label))))

    Checked(lambda x, label: checkpoint(lambda x: scale(x, label), x, use_reentrant=False))(t(), ["label"])
