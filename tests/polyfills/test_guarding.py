"""What a frontend guards a spec with."""

import enum
import itertools
from collections import OrderedDict, defaultdict, deque

import pytest

from polyfills.optree_c.guarding import SameSpec, holds_only_constants
from polyfills.skeletons import Hole
from tests.polyfills.optree_examples import spec_of
from tests.polyfills.trees import NAMESPACE, OTHER_NAMESPACE, Box, Point, Scripted, Vector

ATOM_TYPES = {type(None), bool, int, float, complex, str}


class Text(str):
    pass


class Level(enum.IntEnum):
    ONE = 1


class Hostile:
    def __eq__(self, other):
        raise AssertionError("a guard ran the user's code")

    __ne__ = __repr__ = __eq__


NAMESAKES = [type("Namesake", (), {}) for _ in range(2)]


def distinct_specs():
    """Fresh specs, of which many are `==` and no two are the same."""
    trees = [
        *({key: 0} for key in (1, True, 1.0, Level.ONE, "1", (1,), (True,), ((1,), 2), (1, (2,)), 0.0, -0.0)),
        *(cls(dict.fromkeys(keys, 0)) for cls in (dict, OrderedDict) for keys in ("ab", "ba")),
        *(defaultdict(factory, a=0) for factory in (None, list, int)),
        *(Box([0], tag) for tag in (None, 0j, complex(0, -0.0), (), *NAMESAKES)),
        *(Scripted([], ([0], None, entries)) for entries in (None, [None], ["a"], [NAMESAKES[0]], [NAMESAKES[1]])),
        *([0, [0]], [[0], 0], (0, [0]), Point(0, 0), Vector(0, 0), deque([0]), deque([0], 1), 0),
    ]
    return [*map(spec_of, trees), spec_of(0, True), spec_of(Box([0]), namespace=OTHER_NAMESPACE)]


def test_a_spec_is_the_same_only_as_its_twin():
    for (i, pattern), (j, spec) in itertools.product(enumerate(distinct_specs()), enumerate(distinct_specs())):
        assert holds_only_constants(pattern.__getstate__(), ATOM_TYPES)
        assert SameSpec(pattern)(spec) == (i == j), (pattern, spec)


def test_a_subclass_does_not_pass_for_a_constant():
    assert not SameSpec(spec_of({"a": 0}))(spec_of({Text("a"): 0}))


def test_no_code_of_the_users_runs():
    assert not SameSpec(spec_of(Box([0], "tag")))(spec_of(Box([0], Hostile())))


def test_holes_match_any_objects_that_are_shared_alike():
    def boxes(*tags, wrap=list):
        return spec_of(wrap(Box([0], tag) for tag in tags), namespace=NAMESPACE)

    hole, first, second = Hole(None), Hostile(), Hostile()
    is_same = SameSpec(boxes(hole, hole, Hole(None), "tag"))
    assert is_same(boxes(first, first, second, "tag"))
    assert not is_same(boxes(first, second, second, "tag"))
    assert not is_same(boxes(first, first, first, "tag"))
    assert not is_same(boxes(first, first, second, "other"))
    assert not is_same(boxes(first, first, second, "tag", wrap=tuple))


@pytest.mark.parametrize(
    "tree",
    [
        {Text("a"): 0},
        {("a", object()): 0},
        defaultdict(lambda: 0),
        Box([0], []),
        Scripted([], ([0], None, [[]])),
        Scripted([], ([0, 0], None, Point("a", "b"))),
    ],
)
def test_an_object_anywhere_in_a_spec_is_found(tree):
    assert not holds_only_constants(spec_of(tree).__getstate__(), ATOM_TYPES)
