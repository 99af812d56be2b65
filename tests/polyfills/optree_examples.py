"""Example arguments for every optree polyfill.

`EXAMPLES` maps each original, as `Substitution.original` holds it, to a function that builds fresh
example tuples. An example may end with `polyfills.Keywords`. Many are meant to raise.
"""

import os
import time
from collections import OrderedDict, defaultdict, deque
from typing import NamedTuple

import optree
from optree import _C, PyTreeSpec

import polyfills
from polyfills import Keywords
from tests.polyfills.trees import NAMESPACE, OTHER_NAMESPACE, Box, Logged, Point, Scripted, Shelf, Vector


class Typed(NamedTuple):
    value: int


class Masked(Point):
    """Hides its items from Python, but not from C."""

    def __iter__(self):
        return iter(())

    def __getitem__(self, index):
        return "masked"


class FakeStructSequence(tuple):
    n_fields = n_sequence_fields = 2
    n_unnamed_fields = 0


class FakeNamedTuple(tuple):
    _fields = ("x", "y")


class Recorder:
    """A callback that notes each call in a list, and passes it on."""

    def __init__(self, log, function):
        self.log = log
        self.function = function

    def __call__(self, *args):
        self.log.append(tuple([type(arg) for arg in args]))
        return self.function(*args)


def spec_of(tree, none_is_leaf=False, namespace=NAMESPACE):
    return optree.tree_structure(tree, none_is_leaf=none_is_leaf, namespace=namespace)


def sample_trees():
    return [
        1,
        None,
        (),
        (1,),
        [1, (2, None), []],
        {"b": 1, "a": [2, 3]},
        {"b": 1, 2: 2, None: 3, 1: 4},
        {2j: 1, 1j: 2},
        OrderedDict(b=1, a=2),
        OrderedDict(),
        defaultdict(list, b=1, a=2),
        deque([1, [2]], maxlen=3),
        deque(),
        Point(1, Vector(2, 3)),
        time.struct_time(range(9)),
        os.stat_result(range(10)),
        Box([1, {"k": 2}], ["unhashable"]),
        Shelf([1, None, Box([2])], "tag"),
    ]


def logged_tree(log):
    return [Logged([1, Logged([2], log)], log), {"b": Logged([], log), "a": 3}]


def _flatten_examples():
    log = []
    moved = OrderedDict(a=1, b=2)
    moved.move_to_end("a")
    rewritten = {"a": 1, "b": 2}

    def rewrite_sibling(node):
        if node == 1:
            rewritten["b"] = [3, 4]

    malformed = [
        ([1],),
        ([1], None, None, None),
        [(1, 2), "tag", None],
        ([1, 2], None, ["only"]),
        ([1], None, ("one", "two")),
        ([1, 2], None, Point("a", "b")),
        5,
    ]
    return [
        *[(tree, None, False, NAMESPACE) for tree in sample_trees()],
        *[(Scripted([], result), None, False, NAMESPACE) for result in malformed],
        ([None, Box([1]), Shelf([2])],),
        (None, Keywords(none_is_leaf=True)),
        ([1], Keywords(namespace=NAMESPACE)),
        ([[1], (2,)], lambda node: type(node) is tuple),
        ([[1], 0], lambda node: 1 if node == [1] else None),
        ([1], lambda node: 1 / 0),
        (logged_tree(log), Recorder(log, lambda node: False), False, NAMESPACE),
        (moved,),
        (Masked(1, 2),),
        (rewritten, rewrite_sibling),
    ]


def _class_examples():
    classes = [Point, Vector, Typed, tuple, list, FakeNamedTuple, FakeStructSequence]
    instances = [Point(1, 2), Vector(1, 2), (1, 2), None, FakeNamedTuple(), FakeStructSequence()]
    structseqs = [time.struct_time, os.stat_result, time.struct_time(range(9))]
    return [(obj,) for obj in classes + instances + structseqs]


def _mode_examples():
    return [(), (True,), (False, NAMESPACE), (Keywords(none_is_leaf=True, namespace=NAMESPACE),)]


def _collection_examples():
    leaf, pair, boxed = spec_of(1), spec_of((1, 2)), spec_of(Box([1]))
    foreign = spec_of(Box([1]), namespace=OTHER_NAMESPACE)
    return [
        (None, False, NAMESPACE),
        (1, False, NAMESPACE),
        ([leaf, pair], False, NAMESPACE),
        ({"b": leaf, "a": boxed},),
        (defaultdict(list, b=leaf, a=pair),),
        (deque([leaf], maxlen=2),),
        (Point(leaf, pair),),
        (Box([leaf, pair], "tag"), False, NAMESPACE),
        (Shelf([boxed]),),
        (Scripted([], ([leaf], None, ())), False, NAMESPACE),
        ([leaf, 1],),
        (Point(leaf, 1),),
        (Shelf([1]),),
        ([leaf], True),
        ([boxed, foreign],),
        ([foreign], False, NAMESPACE),
    ]


def _spec_examples():
    specs = [spec_of(tree) for tree in sample_trees()]
    return [(spec,) for spec in [*specs, spec_of([None], none_is_leaf=True)]]


def _strict_examples():
    return [*_spec_examples(), *[(*each, Keywords(strict=False)) for each in _spec_examples()]]


def _index_examples():
    trees = [1, [1, (2, 3)], {"b": 1, "a": [2]}, defaultdict(int, b=1, a=2), Shelf([1, [2]])]
    return [(spec_of(tree), index) for tree in trees for index in (-3, -1, 0, 1, 2)]


def _hash_examples():
    return [(spec_of(Box([1], ["unhashable"])),), (spec_of({"a": Shelf([1], "tag")}),)]


def _tree_pairs():
    return [
        *zip(sample_trees(), sample_trees(), strict=True),
        (1, [1, 2]),
        ([1, [2, 3]], [(1, 2), 3]),
        ([1, 2], [(1, 2), {"a": 3}]),
        (None, 1),
        (None, []),
        ([1], (1,)),
        ((1,), [1]),
        (deque([1]), [1]),
        ([1], [1, 2]),
        ([(1,), [2]], [(1, 1), [2, 2]]),
        (deque([1], maxlen=1), deque([[1]], maxlen=2)),
        (deque([1]), deque([1, 2])),
        ({"a": 1}, [1]),
        ({"a": 1, "b": [2]}, OrderedDict(b=[(1, 2)], a=[3, 4])),
        ({"a": 1, "b": 2}, {"c": 1, "b": 2}),
        (defaultdict(int, a=1), {}),
        ({1: 1}, {True: 1}),
        (Point(1, 2), (1, 2)),
        (Point(1, 2), Vector(1, 2)),
        (Point(1, 2), Typed(1)),
        (time.struct_time(range(9)), Point(1, 2)),
        (time.struct_time(range(9)), os.stat_result(range(10))),
        (os.terminal_size((1, 2)), os.terminal_size(([1], 2))),
        (Box([1]), Shelf([1])),
        (Box([1]), Box([1, 2])),
        (Box([1], ["a"]), Box([1], ["b"])),
        (Shelf([1], ["a"]), Shelf([[1, 2]], ["a"])),
    ]


def _spec_pair_examples():
    return [
        *[(spec_of(left), spec_of(right)) for left, right in _tree_pairs()],
        (spec_of([1]), spec_of([1], none_is_leaf=True)),
        (spec_of(Box([1])), spec_of(Box([1]), namespace=OTHER_NAMESPACE)),
        (spec_of(Shelf([1]), namespace=""), spec_of(Shelf([1]))),
    ]


def _order_examples():
    pairs = _spec_pair_examples()
    return [*pairs, *[(right, left) for left, right in pairs]]


def _operator_examples():
    return [*_order_examples(), (spec_of(1), None), (spec_of(1), 1)]


def _prefix_examples():
    return [*_order_examples(), *[(*pair, Keywords(strict=True)) for pair in _order_examples()]]


def _flatten_up_to_examples():
    log = []
    return [*[(spec_of(prefix), tree) for prefix, tree in _tree_pairs()], (spec_of(logged_tree(log)), logged_tree(log))]


def _unflatten_examples():
    log = []
    return [
        *[(spec, list(range(spec.num_leaves))) for (spec,) in _spec_examples()],
        (spec_of([1, 2]), [1]),
        (spec_of([1, 2]), (1, 2, 3)),
        (spec_of([]), [1]),
        (spec_of([1, 2]), iter([1, 2, 3, 4])),
        (spec_of([1, 2]), "ab"),
        (spec_of(logged_tree(log)), map(Recorder(log, abs), [-1, -2, -3])),
    ]


def _visit_examples():
    log = []
    on_node, on_leaf = Recorder(log, lambda *args: args), Recorder(log, abs)
    return [
        *_unflatten_examples(),
        *[(spec, range(spec.num_leaves), lambda *args: args) for (spec,) in _spec_examples()],
        (spec_of(logged_tree(log)), map(Recorder(log, float), [-1, -2, -3]), on_node, on_leaf),
        (spec_of({"a": 1}), [-1], Keywords(f_leaf=abs)),
    ]


def _transform_examples():
    log = []
    spec = spec_of({"b": [1, 2], "a": (3, None)})

    def to_list(node):
        return optree.treespec_list(node.children())

    return [
        (spec,),
        (spec, Recorder(log, to_list), Recorder(log, lambda leaf: spec_of((1, Box([2]))))),
        (spec, Keywords(f_leaf=lambda leaf: spec_of(None))),
        (spec, lambda node: 1),
        (spec, lambda node: spec_of(1, none_is_leaf=True)),
        (spec, lambda node: spec_of([1, 2, 3])),
        (spec_of([1]), lambda node: spec_of([[1]])),
        (spec_of(Box([1])), None, lambda leaf: spec_of(Box([1]), namespace=OTHER_NAMESPACE)),
    ]


def _named(owner, names):
    return [getattr(owner, name) for name in names.split()]


_GROUPS = [
    (_named(_C, "flatten flatten_with_path is_leaf PyTreeIter"), _flatten_examples),
    (_named(_C, "is_namedtuple is_namedtuple_class is_namedtuple_instance"), _class_examples),
    (_named(_C, "is_structseq is_structseq_class is_structseq_instance"), _class_examples),
    (_named(_C, "namedtuple_fields structseq_fields"), _class_examples),
    (_named(_C, "make_leaf make_none"), _mode_examples),
    ([_C.make_from_collection], _collection_examples),
    (_named(PyTreeSpec, "num_leaves num_nodes num_children __len__ __repr__"), _spec_examples),
    (_named(PyTreeSpec, "none_is_leaf namespace type kind is_one_level"), _spec_examples),
    (_named(PyTreeSpec, "paths accessors entries children one_level"), _spec_examples),
    ([PyTreeSpec.__reduce__] if "__reduce__" in vars(PyTreeSpec) else [], _spec_examples),
    ([PyTreeSpec.is_leaf], _strict_examples),
    (_named(PyTreeSpec, "entry child"), _index_examples),
    ([PyTreeSpec.__hash__], _hash_examples),
    (_named(PyTreeSpec, "__eq__ __ne__ __lt__ __le__ __gt__ __ge__"), _operator_examples),
    (_named(PyTreeSpec, "is_prefix is_suffix"), _prefix_examples),
    (_named(PyTreeSpec, "compose broadcast_to_common_suffix"), _spec_pair_examples),
    ([PyTreeSpec.flatten_up_to], _flatten_up_to_examples),
    ([PyTreeSpec.unflatten, optree.tree_unflatten], _unflatten_examples),
    (_named(PyTreeSpec, "walk traverse"), _visit_examples),
    ([PyTreeSpec.transform], _transform_examples),
]

EXAMPLES = {polyfills.lookup(original).original: build for group, build in _GROUPS for original in group}
