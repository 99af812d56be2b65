"""`verify` passes faithful polyfills, and names the way in which others differ."""

import itertools
import warnings

import pytest
import torch

import polyfills
from polyfills import Keywords


def compare(original, polyfill, *examples):
    with polyfills.scoped_substitutions():
        polyfills.substitute_in_graph(original, skip_signature_check=True)(polyfill)
        polyfills.verify(original, examples)


def fail(error):
    raise error


def count_up(items):
    yield from items


class Holder:
    def __init__(self, value):
        self.value = value


@pytest.mark.parametrize(
    ("original", "polyfill", "example", "aspect"),
    [
        (lambda: 1, lambda: 2, (), "result"),
        (lambda: [1], lambda: [True], (), "result"),
        (lambda: 0.0, lambda: -0.0, (), "result"),
        (lambda: {"a": 1, "b": 2}, lambda: {"b": 2, "a": 1}, (), "result"),
        (lambda: Holder(1), lambda: Holder(2), (), "result"),
        (lambda x: x, lambda x: list(x), ([1],), "result"),
        (lambda: [[]] * 2, lambda: [[], []], (), "result"),
        (lambda x: x + 1, lambda x: x + 2, (torch.ones(2),), "result"),
        (lambda x: x + 1, lambda x: (x + 1).double(), (torch.ones(2),), "result"),
        (lambda: (iter([1]),), lambda: (iter([2]),), (), "result"),
        (lambda: iter([1, 2]), lambda: iter([1, 3]), (), "result at item 1"),
        (lambda: iter([1]), lambda: iter([1, 2]), (), "exception at item 1"),
        (lambda: fail(KeyError("a")), lambda: None, (), "exception"),
        (lambda: fail(KeyError("a")), lambda: fail(IndexError("a")), (), "exception"),
        (lambda: fail(KeyError("a")), lambda: fail(KeyError("b")), (), "exception"),
        (lambda: warnings.warn("old", stacklevel=1), lambda: None, (), "warnings"),
        (lambda x: x.append(1), lambda x: None, ([],), "mutation"),
        (lambda x: x.add_(1), lambda x: x + 1, (torch.ones(2),), "mutation"),
        (lambda x: count_up(x), lambda x: iter(list(x)), (iter([1, 2]),), "mutation"),
        (lambda x: next(x), lambda x: min(x), (count_up([1, 2]),), "mutation"),
        (lambda *, key: key, lambda *, key: 0, (Keywords(key=1),), "result"),
    ],
)
def test_a_difference_is_found(original, polyfill, example, aspect):
    with pytest.raises(AssertionError, match=f"differs in its {aspect}"):
        compare(original, polyfill, example)


@pytest.mark.parametrize(
    ("original", "polyfill", "example"),
    [
        (lambda: float("nan"), lambda: float("nan"), ()),
        (lambda x: [x], lambda x: [x], (object(),)),
        (lambda x: fail(ValueError(repr(x))), lambda x: fail(ValueError(repr(x))), (object(),)),
        (lambda: itertools.count(), lambda: count_up(itertools.count()), ()),
        (lambda x: list(x), lambda x: [*x], (count_up([1, 2]),)),
        (lambda x: list(x), lambda x: [*x], ((1 / each for each in [1, 0]),)),
        (lambda x, y: x is y, lambda x, y: True, ([],) * 2),
        (lambda x: len(x), lambda x: 1, ({"uncopyable": 1}.keys(),)),
        (lambda x: x.pop(), lambda x: x.pop(-1), lambda: ([1, 2],)),
    ],
)
def test_a_faithful_polyfill_passes(original, polyfill, example):
    compare(original, polyfill, example)


def test_the_report_shows_the_example_and_both_answers():
    with pytest.raises(AssertionError, match=r"example 1: \(-2,\)\n  original: 2\n  polyfill: -2"):
        compare(lambda x: abs(x), lambda x: x, (1,), (-2,))


def test_examples_are_left_as_they_were():
    items = [1]
    compare(lambda x: x.clear(), lambda x: x.clear(), (items,))
    assert items == [1]


def test_misuse_is_not_taken_for_success():
    with pytest.raises(LookupError, match="fail has no polyfill"):
        polyfills.verify(fail, [])
    with pytest.raises(TypeError, match="must be a tuple"):
        compare(lambda x: x, lambda x: x, [1])
