"""Each built-in polyfill inside a whole graph. It may be refused, but never differ."""

import copy
import functools
import itertools
import random

import pytest
import torch

import polyfills
import tracer
from polyfills.naming import name_of
from polyfills.optree_c.layout import SINCE_0_20
from polyfills.verification import split_keywords
from tests.polyfills import cyclic_specs, optree_examples, stdlib_examples
from tests.tracer.support import Graphs, whole

SAMPLE_SIZE = 4
ITEMS_OF_AN_ITERATOR = 8

# All of the tables' examples for these end in an exception, and a call that raises has no graph.
EXAMPLES_THAT_RETURN = {
    itertools.starmap: [(stdlib_examples.MINUS, [(1, 2), (5, 1)])],
    vars(itertools.chain)["from_iterable"]: [(itertools.chain, ["ab", [], (1, 2)])],
}


class Refused(BaseException):
    """Gets past `verify`, which would compare an Exception."""


def call_and_consume(x, original, args, kwargs):
    result = original(*args, **kwargs)
    if hasattr(type(result), "__next__"):
        result = list(itertools.islice(result, ITEMS_OF_AN_ITERATOR))
    return x + 1, result


def is_captured(original, build_example):
    """Whether a graph ran. Raises if the compiled call differs from the plain one."""
    graphs = Graphs()

    def plain(*example):
        return unshared(call_and_consume(torch.ones(1), original, *split_keywords(example)))

    def unshared(result):
        """Before 0.20, specs share their private lists of keys with each other and with callbacks."""
        shares = not SINCE_0_20 and getattr(original, "__name__", "") in ("compose", "one_level", "transform", "walk")
        return repr(result) if shares else result

    def compiled(*example):
        try:
            function = whole(call_and_consume, graphs)
            return unshared(function(torch.ones(1), original, *split_keywords(example)))
        except tracer.Unsupported:
            raise Refused from None

    with polyfills.scoped_substitutions():
        polyfills.substitute_in_graph(plain)(compiled)  # lets `verify` compare the two
        try:
            polyfills.verify(plain, [lambda: wrapped_keywords(build_example())])
        except Refused:
            return False
    return graphs.runs > 0


def wrapped_keywords(example):
    """Keeps `verify` from spreading the keywords, so that they reach `original` as they are."""
    args, kwargs = split_keywords(example)
    return *args, polyfills.Keywords(kwargs), polyfills.Keywords()


def check_sample(original, builders):
    random.Random(0).shuffle(builders)
    outcomes = (is_captured(original, builder) for builder in builders)
    sample = list(itertools.islice(outcomes, SAMPLE_SIZE))
    assert any(sample) or any(outcomes), "no example was captured"


def polyfill_name(original):
    return polyfills.lookup(original).traceable.__name__


@pytest.mark.filterwarnings("ignore:PyTreeSpec")
@pytest.mark.parametrize("original", optree_examples.EXAMPLES, ids=polyfill_name)
def test_optree(original, fold):
    build = optree_examples.EXAMPLES[original]
    builders = [lambda index=index: build()[index] for index in range(len(build()))]
    check_sample(original, builders)


@pytest.mark.parametrize("original", stdlib_examples.EXAMPLES, ids=name_of)
def test_stdlib(original, fold):
    templates = stdlib_examples.TEMPLATES[original] + EXAMPLES_THAT_RETURN.get(original, [])
    check_sample(original, [functools.partial(copy.deepcopy, each) for each in templates])


@pytest.mark.parametrize("build", cyclic_specs.CYCLIC_SPECS)
def test_a_spec_that_contains_itself_is_printed_as_c_prints_it(build):
    spec, graphs = build(), Graphs()
    _, texts = whole(call_and_consume, graphs)(torch.ones(1), cyclic_specs.texts, (spec,), {})
    assert texts == cyclic_specs.texts(spec) and "..." in texts[0]
    assert graphs.runs == 1


@pytest.mark.parametrize("build", cyclic_specs.CYCLIC_SPECS)
def test_a_spec_that_contains_itself_is_hashed_as_c_hashes_it(build):
    spec, graphs = build(), Graphs()
    assert tracer.compile(lambda x: (x + 1, hash(spec)), backend=graphs)(torch.ones(1))[1] == hash(spec)
    assert graphs.runs == 1
