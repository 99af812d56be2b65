"""Each polyfill for the standard library behaves as its original does."""

import bisect
import copy
import functools
import heapq
import inspect
import itertools
import operator
import random
from collections import defaultdict
from types import MappingProxyType

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import polyfills
from polyfills import Keywords, verify
from polyfills.registry import name_of
from polyfills.stdlib import _support, reprs, sorting
from polyfills.verification import split_keywords
from tests.polyfills.stdlib_examples import EXAMPLES, MINUS, ORDERINGS, TEMPLATES
from tests.polyfills.stdlib_probes import Number, Padded, Safe, Spy, Stream, spies

KEY_WRAPPER = type(functools.cmp_to_key(operator.sub))
COMPARED_BY_THEIR_OWN_TESTS = [functools.cmp_to_key, KEY_WRAPPER, itertools._grouper]
POLYFILLED = [original for original in EXAMPLES if polyfills.lookup(original)]  # the others are for frontends
ITERATOR_TYPES = [original for original in EXAMPLES if isinstance(original, type)]

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def stand_in(original):
    return polyfills.lookup(original).traceable


def compare(original, *templates):
    verify(original, [functools.partial(copy.deepcopy, template) for template in templates])


def repr_as_traced(value):
    """Reach nested containers through their polyfills, so that a cycle is noticed in time."""
    entry = polyfills.lookup(type(value).__repr__)
    return repr(value) if entry is None else entry.traceable(value)


def attempt(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return type(error), str(error)


@pytest.mark.parametrize("original", POLYFILLED, ids=name_of)
def test_polyfill_matches_its_original(original, monkeypatch):
    monkeypatch.setattr(reprs, "repr", repr_as_traced, raising=False)
    compare(original, *TEMPLATES[original])


def test_every_polyfill_is_compared():
    ours = [
        entry.original
        for entry in polyfills.substitutions()
        if entry.traceable.__module__.startswith("polyfills.stdlib")
        and entry.traceable not in (_support.needs_constants, sorting._no_constant_order)
    ]
    assert len(ours) > 200
    compared = [*COMPARED_BY_THEIR_OWN_TESTS, *(key for key in TEMPLATES if TEMPLATES[key])]
    assert [original for original in ours if original not in compared] == []


def keyword_forms(original):
    """Examples with their last argument given by name, where the polyfill would take that."""
    parameters = list(inspect.signature(stand_in(original)).parameters.values())
    for args, kwargs in map(split_keywords, TEMPLATES[original]):
        if 0 < len(args) <= len(parameters):
            last = parameters[len(args) - 1]
            if last.kind is last.POSITIONAL_OR_KEYWORD:
                yield *args[:-1], Keywords(kwargs, **{last.name: args[-1]})


def test_no_polyfill_takes_a_keyword_that_its_original_refuses():
    forms = [(original, form) for original in POLYFILLED for form in keyword_forms(original)]
    assert len(forms) > 100
    for original, form in forms:
        compare(original, form)


@pytest.mark.parametrize("original", [*ITERATOR_TYPES, vars(itertools.chain)["from_iterable"]])
def test_iterators_carry_on_alike_after_errors_and_ends(original):
    def history(make, example):
        args, kwargs = split_keywords(example)
        iterator = attempt(lambda: make(*args, **kwargs))
        if isinstance(iterator, tuple):
            return iterator
        steps = [attempt(next, iterator) for _ in range(9)]
        if original is itertools.groupby:
            steps = [step[0] for step in steps]
        return repr(steps), [argument.log for argument in args if isinstance(argument, Stream)]

    for first, second in zip(EXAMPLES[original](), EXAMPLES[original](), strict=True):
        assert history(stand_in(original), first) == history(original, second)


@quick
@given(st.lists(st.integers(0, 2), max_size=8), st.lists(st.integers(-1, 2), max_size=14))
def test_groups_can_be_read_in_any_order(items, moves):
    def history(groupby):
        (source,) = copy.deepcopy([Stream(*spies(*items))])
        parent, groups, seen = groupby(source), [], []
        for move in moves:
            if move < 0 or not groups:
                key, group = next(parent, (None, iter(())))
                groups.insert(0, group)
                seen.append(key)
            else:
                seen.append(next(groups[move % len(groups)], None))
        return repr(seen), source.log

    assert history(stand_in(itertools.groupby)) == history(itertools.groupby)


def test_a_tee_of_a_tee_shares_or_copies_as_in_c():
    def history(tee):
        outer, _ = tee(range(5))
        first, second = tee(outer)
        return first is outer, next(first), next(outer), list(second), list(copy.copy(first))

    assert history(stand_in(itertools.tee)) == history(itertools.tee)


@pytest.mark.parametrize("original", [itertools.count, itertools.repeat])
@pytest.mark.parametrize("args", [(1,), (True, 2), (0.5, 1), (3, True)])
def test_iterators_describe_themselves_alike(original, args):
    for describe in (repr, operator.length_hint):
        assert describe(stand_in(original)(*args)) == describe(original(*args))


def test_a_factory_that_shows_its_dict_is_shown_once():
    def text(show):
        class Factory:
            def __call__(self):
                return 0

            def __repr__(self):
                return f"<factory of {show(mapping)}>"

        mapping = defaultdict(Factory())
        return show(mapping)

    assert text(stand_in(defaultdict.__repr__)) == text(repr)


@pytest.mark.parametrize("name", ORDERINGS.split())
def test_comparison_keys_match(name):
    def history(cmp_to_key):
        callback = copy.deepcopy(MINUS)
        key, holds = cmp_to_key(callback), getattr(operator, name)
        answers = [attempt(holds, key(2), other) for other in (key(1), key(obj=2), key("a"), 2)]
        return answers, key(5).obj, callback.log

    assert history(stand_in(functools.cmp_to_key)) == history(functools.cmp_to_key)


@quick
@given(st.lists(st.integers(0, 5) | st.just("a"), max_size=12), st.booleans())
def test_sorts_compare_and_fail_alike(values, reverse):
    compare(list.sort, (spies(*values), Keywords(reverse=reverse)))


def test_a_sort_long_enough_to_merge_compares_alike():
    values = random.Random(0).choices(range(40), k=100)
    compare(sorted, (spies(*values),))


def test_sorting_needs_no_constant_keys(monkeypatch):
    monkeypatch.setattr(sorting, "_constant_order", stand_in(sorting._constant_order))
    compare(sorted, *TEMPLATES[sorted])


@quick
@given(st.lists(st.floats() | st.integers() | st.sampled_from([1e100, -1e100, 0.1, True, 2**63])))
def test_sums_round_alike(numbers):
    compare(sum, (numbers,), (numbers, 0.0))


@pytest.mark.parametrize("name", ["update", "intersection_update", "difference_update", "intersection", "difference"])
@pytest.mark.parametrize("kinds", [(list,), (list, list), (set, set), (list, frozenset)])
def test_sets_of_ints_end_in_the_same_order(name, kinds):
    def order(method, seed):
        generator = random.Random(seed)
        pool = generator.sample(range(500), 30)
        members, *others = (kind(generator.sample(pool, generator.randint(2, 29))) for kind in (set, *kinds))
        result = method(members, *others)
        return list(members if result is None else result)

    original = getattr(set, name)
    for seed in range(200):
        assert order(stand_in(original), seed) == order(original, seed)


@pytest.mark.parametrize(
    ("original", "args"),
    [
        (sorted, ([Spy(0)] * 1000,)),
        (str.format, ("{", 1)),
        (str.format, ("{!x}", 1)),
        (str.__mod__, ("%*d", (1, 2))),
        (str.__mod__, ("%(a)s %s", {"a": 1})),
        (str.__mod__, ("%d", [Number(1)])),
        (str.__mod__, ("%s", Safe("a"))),
        (str.__mod__, (Safe("a"), ())),
        (str.format, ("{}{}", "", Safe("a"))),
        (str.format, (Safe("a"),)),
        (set.__repr__, (Padded([1]),)),
        (defaultdict.__repr__, (defaultdict(functools.partial(int)),)),
        (set.isdisjoint, ({1}, [{1}])),
        (heapq.heappush, ((), 1)),
        (heapq.heapify, ([0] * 3000,)),
        (operator.concat, ({}, {})),
        (sorting._replay, (1, False, "")),
        (bisect.bisect_left, (MappingProxyType({}), 1)),
        (bisect.bisect_left, ([], 1, 2**70)),
        (operator.length_hint, ([], 2**70)),
        (itertools.repeat, (1, 2**70)),
        (itertools.tee, ([], 2**70)),
        (itertools.combinations, ([], -(2**70))),
    ],
)
def test_what_cannot_be_exact_is_left_to_the_original(original, args):
    with pytest.raises(NotImplementedError):
        stand_in(original)(*args)
