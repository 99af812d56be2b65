"""Trees under torch.compile."""

import functools
from collections import OrderedDict, defaultdict, deque

import optree
import pytest
import torch
import torch.utils._pytree as python_pytree

from tests.bridge.harness import NAMESPACE, Box, Checked, Pair, assert_refused, register_box, t

pytestmark = pytest.mark.usefixtures("bridge")

# A predicate could change the tree, so with one each child is fetched through Dynamo.
both_routes = pytest.mark.parametrize("is_leaf", [None, lambda _: False], ids=["no predicate", "predicate"])


def numbered(tree, is_leaf=None, namespace=NAMESPACE):
    paths, leaves, spec = optree.tree_flatten_with_path(tree, is_leaf, namespace=namespace)
    return paths, spec, spec.unflatten([leaf + i for i, leaf in enumerate(leaves)])


class Doubling(Pair):
    def __new__(cls, left, right):
        return super().__new__(cls, left * 2, right)


TREES = {
    "built-in": lambda: {"z": [t(), None], "a": (Pair(t(), 1), deque([t()], 3), t().max(0))},
    "mappings": lambda: [OrderedDict(z=t(), a=t()), defaultdict(list, z=t(), a=t())],
    "mixed keys": lambda: {"b": t(), 2: t(), None: t(), (0, 1): t(), torch.int8: t()},
    "function as factory": lambda: defaultdict(t, z=t(), a=t()),
    "custom": lambda: [Box({"z": t(), "a": t()}, label=["mutable"])],
    "namedtuple with a constructor": lambda: Doubling(t(), t()),
}


@both_routes
@pytest.mark.parametrize("name", TREES)
def test_round_trip(name, is_leaf):
    f = Checked(lambda tree: numbered(tree, is_leaf))
    f(TREES[name]())
    f(TREES[name]())
    assert f.graphs == 1


@both_routes
def test_another_key_order_recompiles(is_leaf):
    f = Checked(lambda tree: numbered(tree, is_leaf))
    for keys in ([1, 2], [2, 1]):
        f({key: t() for key in keys})
        f(defaultdict(list, {key: t() for key in keys}))


@both_routes
def test_a_leaf_that_becomes_a_node_recompiles(is_leaf):
    f = Checked(lambda tree: optree.tree_structure(tree, is_leaf))
    for item in (1, None, "text", (1, 2), t()):
        f([item])


@both_routes
def test_optree_does_not_notice_move_to_end(is_leaf):
    tree = OrderedDict(a=t(), b=t())
    tree.move_to_end("a")
    Checked(lambda tree: numbered(tree, is_leaf))(tree)


def test_changes_made_in_the_trace_are_seen():
    def f(x):
        tree = OrderedDict(z=[x], a=x, b=x)
        tree["z"].append(-x)
        tree.move_to_end("z")
        del tree["b"]
        return numbered(tree)

    Checked(f)(t())


def test_tree_map_visits_sorted_keys_and_gives_plain_paths():
    def f(params, grads):
        visited = []

        def step(path, param, grad):
            visited.append(path)
            return param if "encoder" in path else param - grad[0]

        return optree.tree_map_with_path(step, params, grads), visited

    Checked(f)({"head": t(), "encoder": t()}, OrderedDict(encoder=[t()], head=(t(), t())))


def test_torch_key_paths_pass_through_custom_nodes():
    class Keyed(Box):
        pass

    python_pytree.register_pytree_node(
        Keyed,
        lambda box: ([box.content], None),
        lambda children, _: Keyed(*children),
        flatten_with_keys_fn=lambda box: ([(python_pytree.GetAttrKey("content"), box.content)], None),
    )
    f = Checked(lambda tree: python_pytree.tree_map_with_path(lambda path, _: len(path), tree))
    f([Keyed(t())])


@pytest.mark.parametrize(
    "mistake",
    [
        lambda spec: spec.unflatten([1]),
        lambda spec: spec.unflatten(n for n in range(5)),
        lambda spec: spec.flatten_up_to({"a": 1, "c": 2}),
        lambda spec: spec.child(2),
    ],
)
def test_errors_reach_handlers_in_optrees_words(mistake):
    def f(tree):
        try:
            return mistake(optree.tree_structure(tree))
        except (ValueError, IndexError) as error:
            return type(error), str(error)

    Checked(f)({"b": t(), "a": t()})


@pytest.mark.parametrize(
    "handle", [None, str, lambda e: f"{e}", lambda e: "tensor" in e.args[0], lambda e: "!" + e.args[0]]
)
def test_a_message_that_prints_a_tensor_breaks_the_graph_only_if_it_is_read(handle):
    def f(left, right):
        try:
            return optree.tree_map(torch.add, left, right)
        except ValueError as error:
            return "unread" if handle is None else handle(error)

    Checked(f, fullgraph=handle is None)([t()], (t(),))


def test_what_a_polyfill_cannot_match_never_reaches_a_handler():
    def f(tree):
        try:
            return optree.tree_leaves(tree, is_leaf="not callable")
        except NotImplementedError:
            return "leaked"
        except TypeError:
            return "optree's own error"

    assert_refused(f, [t()], match="needs a function or None")
    Checked(f, fullgraph=False)([t()])


def test_a_deep_tree_needs_no_deep_stack():
    def f(x):
        for _ in range(80):
            x = [x]
        return numbered(x)[2]

    Checked(f)(t())


@both_routes
def test_registry_is_guarded(is_leaf):
    f = Checked(lambda tree: optree.tree_structure(tree, is_leaf, namespace="brief"))
    tree = [Box([t(), t()])]
    f(tree)
    register_box("brief")
    try:
        f(tree)
    finally:
        optree.unregister_pytree_node(Box, namespace="brief")
    f(tree)
    assert f.graphs == 2


@both_routes
def test_dict_order_is_guarded(is_leaf):
    f = Checked(lambda tree: numbered(tree, is_leaf))
    tree = {"z": t(), "a": t()}
    f(tree)
    with optree.dict_insertion_ordered(True, namespace=NAMESPACE):
        f(tree)


@pytest.mark.parametrize("breaks", [False, True])
def test_dict_order_set_inside(breaks):
    def f(tree):
        with optree.dict_insertion_ordered(True, namespace=NAMESPACE):
            before = numbered(tree)
            if breaks:
                torch._dynamo.graph_break()
            after = numbered(tree)
        return before, after, numbered(tree)

    Checked(f, fullgraph=not breaks)({"z": t(), "a": t()})
    assert not optree._C.is_dict_insertion_ordered(NAMESPACE)


def test_dict_order_set_by_hand_outlasts_the_call():
    def f(x):
        block = optree.dict_insertion_ordered(True, namespace=NAMESPACE)
        block.__enter__()
        return x + 1, block

    _, block = torch.compile(f, backend="eager")(t())
    assert optree._C.is_dict_insertion_ordered(NAMESPACE)
    block.__exit__(None, None, None)


def test_a_break_inside_a_callback_runs_it_once_for_each_leaf():
    def f(tree):
        seen = []

        def visit(leaf):
            seen.append(leaf)
            torch._dynamo.graph_break()
            return -leaf

        return optree.tree_map(visit, tree), seen

    Checked(f, fullgraph=False)({"z": t(), "a": [t()]})


def test_tree_iter_is_lazy_and_its_stand_in_stays_inside():
    def first(tree):
        seen = []
        leaves = optree.tree_iter(tree, lambda node: bool(seen.append(type(node))))
        return next(leaves), seen, isinstance(leaves, optree._C.PyTreeIter), iter(leaves) is leaves

    tree = {"z": t(), "a": [t()]}
    Checked(first)(tree)
    leaves = torch.compile(lambda x: optree.tree_iter([x + 1]), backend="eager")(t())
    assert type(leaves) is optree._C.PyTreeIter


def test_classes_that_flatten_themselves():
    @optree.register_pytree_node_class(namespace=NAMESPACE)
    class Own(Box):
        def __tree_flatten__(self):
            return (self.content,), None, ("content",)

        @classmethod
        def __tree_unflatten__(cls, metadata, children):
            return cls(*children)

    Checked(numbered)(Own(t()))


def test_optrees_partial_is_a_node():
    negate = Checked(lambda partial: optree.tree_map(torch.neg, partial))
    for func in (torch.add, functools.partial(torch.add, alpha=2)):
        negate(optree.functools.partial(func, t(), other=t()))


@both_routes
def test_a_node_that_dynamo_takes_for_another_class_is_refused(is_leaf):
    class Bound(functools.partial):
        pass

    optree.register_pytree_node(Bound, lambda p: (p.args, None), lambda *_: 0, namespace=NAMESPACE)

    def f(tree):
        return optree.tree_leaves(tree, is_leaf, namespace=NAMESPACE)

    assert_refused(f, [Bound(torch.neg, t())], match="takes a Bound")
    Checked(f, fullgraph=False)([Bound(torch.neg, t())])
