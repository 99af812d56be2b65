"""Skeletons, for a frontend whose values are the real objects."""

import time
from collections import OrderedDict, defaultdict, deque

import optree
import pytest

from polyfills.skeletons import Hole, NotStatic, skeleton_of
from tests.polyfills.trees import Point


class RealReader:
    children = staticmethod(iter)
    key_order = staticmethod(iter)
    entries = staticmethod(dict.items)
    setting = staticmethod(getattr)

    def __init__(self):
        self.originals = {}

    def node_type(self, value):
        return None if optree.tree_is_leaf(value) else type(value)

    def remember(self, copy, node):
        self.originals[id(copy)] = node


def test_a_skeleton_has_the_structure_of_its_tree():
    tree = {"z": [1, None, (2,)], "a": deque([Point(3, 4)], 2), 0: defaultdict(list, b=time.gmtime(0))}
    reader = RealReader()
    skeleton = skeleton_of(reader, tree)
    holes, spec = optree.tree_flatten(skeleton)
    assert spec.__getstate__() == optree.tree_structure(tree).__getstate__()
    assert {type(hole) for hole in holes} == {Hole}
    assert [hole.value for hole in holes] == optree.tree_leaves(tree)
    assert reader.originals[id(skeleton["z"])] is tree["z"]


def test_an_ordered_dict_keeps_both_of_its_orders():
    tree = OrderedDict(a=0, b=0)
    tree.move_to_end("a")
    skeleton = skeleton_of(RealReader(), tree)
    assert (list(skeleton), list(dict.keys(skeleton))) == (["b", "a"], ["a", "b"])


def test_no_constructor_of_the_users_runs():
    class Refusing(Point):
        def __new__(cls, *items):
            raise AssertionError

    assert type(skeleton_of(RealReader(), tuple.__new__(Refusing, (1, 2)))) is Refusing


def test_a_cycle_is_declined():
    cycle = []
    cycle.append(cycle)
    with pytest.raises(NotStatic):
        skeleton_of(RealReader(), cycle)
