"""The user's code inside a pytree call: it is traced in its turn, and nothing else is traced."""

from collections import OrderedDict, defaultdict, deque

import optree
import pytest
import torch
import torch.utils._pytree as python_pytree
from torch._dynamo.symbolic_convert import InliningInstructionTranslator

from tests.bridge.harness import NAMESPACE, Box, Checked, Pair, describe, t
from tests.polyfills import trees

pytestmark = pytest.mark.usefixtures("bridge")


class Key:
    """Not a constant to Dynamo."""


KEY = Key()


def mixed():
    return {"z": [t(), None], "a": (Pair(t(), 1), deque([t()], 3)), "m": [OrderedDict(z=t()), defaultdict(list, z=t())]}


@pytest.fixture
def inlined(monkeypatch):
    """The name of each function that Dynamo interprets."""
    names, inline_call = [], InliningInstructionTranslator.inline_call

    def spy(parent, function, *args, **kwargs):
        names.append(function.get_name())
        return inline_call(parent, function, *args, **kwargs)

    monkeypatch.setattr(InliningInstructionTranslator, "inline_call", spy)
    return names


@pytest.mark.parametrize(
    "function",
    [
        lambda tree: optree.tree_map(lambda a, b: a + b, tree, tree),
        lambda tree: optree.tree_map(lambda node: node, tree, is_leaf=lambda node: isinstance(node, Pair)),
        lambda tree: optree.tree_map_with_path(lambda path, leaf: (path, leaf), tree),
        lambda tree: python_pytree.tree_map_with_path(lambda path, a, b: (str(len(path)), a, b), tree, tree),
    ],
    ids=["two trees", "is_leaf", "paths", "torch's paths"],
)
def test_no_walk_over_a_tree_is_interpreted(function, inlined):
    Checked(function)(mixed())
    assert "<lambda>" in inlined
    assert not {"walk", "fold", "subtrees_at_leaves", "open_built_in", "assemble", "tree_flatten"} & {*inlined}


def test_a_custom_node_does_not_slow_the_rest_of_its_tree(inlined):
    Checked(lambda tree: optree.tree_map(lambda a, b: a + b, tree, tree, namespace=NAMESPACE))([Box(t()), mixed()])
    assert inlined.count("assemble") == 1 and "open_built_in" not in inlined


def test_callbacks_run_once_and_in_optrees_order():
    def f(x):
        log = []
        tree = {"z": trees.Logged([x, {KEY: [x]}], log), "a": [trees.Logged([x], log), x]}

        def is_leaf(node):
            log.append(type(node).__name__)

        optree.tree_map(lambda a, b: log.append("leaf"), tree, tree, is_leaf=is_leaf, namespace=trees.NAMESPACE)
        return log

    Checked(f)(t())


def test_a_predicate_replaces_a_child_that_is_yet_to_come():
    def f(x):
        tree = {"a": [1, 2], "b": 3}

        def is_leaf(node):
            if type(node) is int and node == 1:
                tree["a"][1] = (x, x)
                tree["b"] = [x]
            return False

        return optree.tree_flatten(tree, is_leaf)

    assert len(Checked(f)(t())[0]) == 4


def test_what_a_predicate_takes_for_a_leaf_is_not_guarded():
    f = Checked(lambda tree: optree.tree_map(lambda a, b: 0, tree, tree, is_leaf=lambda node: type(node) is dict))
    for value in (t(), [t(), t()], "text"):
        f([{"a": value}])
    assert f.graphs == 1


def test_a_predicate_on_a_symbolic_size_is_guarded():
    def f(x):
        return x + len(optree.tree_leaves([x, x], lambda node: x.shape[0] > 3))

    compiled = torch.compile(f, backend="eager", fullgraph=True, dynamic=True)
    for size in (2, 5, 3):
        assert torch.equal(compiled(torch.ones(size)), f(torch.ones(size)))


@pytest.mark.parametrize("error", [KeyError, StopIteration])
def test_an_error_of_a_predicate_reaches_the_handler(error):
    def is_leaf(node):
        raise error("from the predicate")

    def f(tree):
        try:
            return optree.tree_leaves(tree, is_leaf)
        except error as caught:
            return caught.args

    Checked(f)([t()])


@pytest.mark.parametrize("nested_graph_breaks", [False, True])
def test_a_break_inside_a_predicate_repeats_nothing(nested_graph_breaks):
    def f(tree):
        seen = []

        def is_leaf(node):
            seen.append(type(node))
            if type(node) is tuple:
                torch._dynamo.graph_break()
            return False

        return optree.tree_map(torch.neg, tree, is_leaf=is_leaf), seen

    with torch._dynamo.config.patch(nested_graph_breaks=nested_graph_breaks):
        Checked(f, fullgraph=False)([t(), (t(),)])


@pytest.mark.parametrize("flatten", [optree.tree_flatten, optree.tree_flatten_with_path])
@pytest.mark.parametrize("entries", [["a"], ["a", "b", "c"]])
def test_a_wrong_number_of_entries_is_reported_in_optrees_words(flatten, entries):
    def f(x):
        try:
            return flatten(trees.Scripted([], ([x, x], None, entries)), namespace=trees.NAMESPACE)
        except RuntimeError as error:
            return str(error)

    assert "inconsistent" in Checked(f)(t())


def test_torchs_key_paths_are_real_and_guarded():
    f = Checked(lambda tree: python_pytree.tree_map_with_path(lambda path, leaf: (path, leaf), tree))
    for tree in (mixed(), {"a": t(), "b": t()}, {"b": t(), "a": t()}, {"b": [t()], "a": t()}):
        f(tree)


def test_torchs_key_paths_follow_move_to_end():
    def f(x):
        tree = OrderedDict(a=x, b=-x)
        tree.move_to_end("a")
        return python_pytree.tree_map_with_path(lambda path, leaf: (path[0].key, leaf), tree)

    assert list(Checked(f)(t())) == ["b", "a"]


def test_torchs_registry_is_guarded():
    class Late(Box):
        pass

    f = Checked(lambda tree: python_pytree.tree_map_with_path(lambda path, _: len(path), tree))
    assert f([Late(t())]) == [1]
    python_pytree.register_pytree_node(
        Late,
        lambda box: ([box.content], None),
        lambda children, _: Late(*children),
        flatten_with_keys_fn=lambda box: ([(python_pytree.GetAttrKey("content"), box.content)], None),
    )
    assert describe(f([Late(t())])) == describe([Late(2)])
