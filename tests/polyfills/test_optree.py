"""Each optree polyfill against its C original, on chosen examples and on generated trees."""

import optree
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from optree import _C, PyTreeSpec

import polyfills
from polyfills import Keywords
from tests.polyfills.optree_examples import EXAMPLES, Recorder, spec_of
from tests.polyfills.trees import (
    GLOBAL_NAMESPACE,
    NAMESPACE,
    containers,
    namespaces,
    none_is_leaf_flags,
    relatives,
    trees,
)

seeded = settings(
    max_examples=200, derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
specs = st.builds(spec_of, trees(max_leaves=3), st.just(False), namespaces)
ordered_namespaces = st.sampled_from([NAMESPACE, GLOBAL_NAMESPACE, "unrelated"])


def agree(original, *example):
    polyfills.verify(original, [example])


@pytest.mark.parametrize("original", EXAMPLES, ids=lambda original: polyfills.lookup(original).traceable.__name__)
def test_examples(original):
    build = EXAMPLES[original]
    # Built twice, not copied: a copy of an OrderedDict loses the order that C sees.
    polyfills.verify(original, [iter(pair).__next__ for pair in zip(build(), build(), strict=True)])


@seeded
@given(trees(), st.sampled_from([(), list, dict]), none_is_leaf_flags, namespaces, ordered_namespaces)
def test_flattening(tree, leaf_types, none_is_leaf, namespace, ordered_namespace):
    predicate = Recorder([], lambda node: isinstance(node, leaf_types)) if leaf_types else None
    with optree.dict_insertion_ordered(True, namespace=ordered_namespace):
        for original in (_C.flatten, _C.flatten_with_path, _C.is_leaf, _C.PyTreeIter):
            agree(original, tree, predicate, none_is_leaf, namespace)


@seeded
@given(trees(), none_is_leaf_flags, namespaces, st.integers(-3, 3))
def test_reading_a_spec(tree, none_is_leaf, namespace, index):
    spec = spec_of(tree, none_is_leaf, namespace)
    for name in (
        *("num_leaves", "num_nodes", "num_children", "none_is_leaf", "namespace", "type", "kind"),
        *("paths", "accessors", "entries", "children", "one_level", "is_leaf", "is_one_level"),
        *("__len__", "__repr__"),
    ):
        agree(getattr(PyTreeSpec, name), spec)
    agree(PyTreeSpec.entry, spec, index)
    agree(PyTreeSpec.child, spec, index)


@seeded
@given(trees(), none_is_leaf_flags, st.sampled_from([0, 0, 0, -1, 1]))
def test_rebuilding(tree, none_is_leaf, surplus):
    spec = spec_of(tree, none_is_leaf)
    leaves = list(range(spec.num_leaves + surplus))
    log = []
    agree(PyTreeSpec.unflatten, spec, leaves)
    for original in (PyTreeSpec.walk, PyTreeSpec.traverse):
        agree(original, spec, leaves, Recorder(log, lambda *args: args), Recorder(log, str))


@seeded
@given(st.data(), containers(trees(max_leaves=4)), none_is_leaf_flags, namespaces)
def test_two_related_trees(data, tree, none_is_leaf, namespace):
    relative = data.draw(relatives(tree))
    spec, other = spec_of(tree, none_is_leaf, namespace), spec_of(relative, none_is_leaf)
    agree(PyTreeSpec.flatten_up_to, spec, relative)
    for name in ("__eq__", "__ne__", "__lt__", "__le__", "broadcast_to_common_suffix", "compose"):
        agree(getattr(PyTreeSpec, name), spec, other)
    for name in ("__gt__", "__ge__", "is_suffix", "broadcast_to_common_suffix"):
        agree(getattr(PyTreeSpec, name), other, spec)
    agree(PyTreeSpec.is_prefix, spec, other, Keywords(strict=True))


@seeded
@given(specs, specs)
def test_transform(spec, replacement):
    def to_tuple(node):
        return optree.treespec_tuple(node.children())

    agree(PyTreeSpec.transform, spec, to_tuple, lambda leaf: replacement)
    agree(PyTreeSpec.transform, spec, lambda node: replacement)


@seeded
@pytest.mark.filterwarnings("ignore:.*is called on a leaf")
@given(containers(specs), namespaces, ordered_namespaces)
def test_make_from_collection(collection, namespace, ordered_namespace):
    with optree.dict_insertion_ordered(True, namespace=ordered_namespace):
        agree(_C.make_from_collection, collection, False, namespace)
