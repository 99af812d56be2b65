"""Each example of each built-in polyfill is captured whole and agrees with plain Python, or is listed here."""

import copy
import functools
import itertools

import pytest
import torch

import polyfills
import tracer
from polyfills.naming import name_of
from polyfills.verification import split_keywords
from tests.polyfills import cyclic_specs, optree_examples, stdlib_examples
from tests.tracer.support import Graphs, whole

ITEMS_OF_AN_ITERATOR = 8

SET_ORDER = "a set whose order depends on its history"

# For each polyfill that has examples which are refused: words of the tracer's reason, and how many there are.
KNOWN_REFUSALS = {
    **{f"OrderedDict.{name}": ("cannot be hashed", 3) for name in ("__init__", "__ior__", "update")},
    "flatten_up_to": ("`stat_result.__repr__` is written in C", 1),  # the error prints one
    "namedtuple_fields": ("`struct_time.__repr__`", 1),
    "sorted": ("no polyfill for these arguments", 6),  # the key takes two, and only C can word the error
    "list.sort": ("no polyfill for these arguments", 7),
    "itertools.groupby": ("_grouper that was made in the graph", 5),  # these three return iterators in a container
    "itertools.tee": ("_tee that was made in the graph", 20),
    "OrderedDict.__reduce__": ("an iterator over a new set or a changed container", 2),
    "dict.__ror__": ("`dict.copy`", 2),  # of a subclass that has its own `__getitem__`
    "dict_keys.__contains__": ("cannot be hashed", 1),
    **dict.fromkeys(("set.__xor__", "set.symmetric_difference"), (SET_ORDER, 1)),
    **dict.fromkeys(("dict_items.__xor__", "dict_items.__rxor__"), (SET_ORDER, 2)),
}


class Refused(BaseException):
    """Gets past `verify`, which would compare an Exception."""


def call_and_consume(x, original, args, kwargs):
    """Hands an exception back, since a call that raises has no graph to count."""
    try:
        result = original(*args, **kwargs)
        if hasattr(type(result), "__next__"):
            result = list(itertools.islice(result, ITEMS_OF_AN_ITERATOR))
    except Exception as error:
        return x + 1, None, error
    return x + 1, result, None


def refusal_of(original, build_example):
    """Why an example is refused, or None if one graph ran. Raises if the compiled call differs from the plain one."""
    graphs = Graphs()

    def run(function, example):
        y, result, error = function(torch.ones(1), original, *split_keywords(example))
        if error is not None:
            raise error
        return y, result

    def plain(*example):
        return run(call_and_consume, example)

    def compiled(*example):
        try:
            return run(whole(call_and_consume, graphs), example)
        except tracer.Unsupported as refusal:
            raise Refused(refusal.reason) from None

    with polyfills.scoped_substitutions():
        polyfills.substitute_in_graph(plain)(compiled)  # lets `verify` compare the two
        try:
            polyfills.verify(plain, [lambda: wrapped_keywords(build_example())])
        except Refused as refusal:
            return str(refusal)
    assert graphs.runs == 1, f"{build_example()} ran as plain Python"
    return None


def wrapped_keywords(example):
    """Keeps `verify` from spreading the keywords, so that they reach `original` as they are."""
    args, kwargs = split_keywords(example)
    return *args, polyfills.Keywords(kwargs), polyfills.Keywords()


def check_examples(name, original, builders):
    reasons = [reason for builder in builders if (reason := refusal_of(original, builder))]
    words, count = KNOWN_REFUSALS.get(name, ("", 0))
    assert len(reasons) == count < len(builders), reasons
    assert [reason for reason in reasons if words not in reason] == []


def polyfill_name(original):
    return polyfills.lookup(original).traceable.__name__


@pytest.mark.filterwarnings("ignore:PyTreeSpec")
@pytest.mark.parametrize("original", optree_examples.EXAMPLES, ids=polyfill_name)
def test_optree(original, fold):
    build = optree_examples.EXAMPLES[original]
    builders = [lambda index=index: build()[index] for index in range(len(build()))]
    check_examples(polyfill_name(original), original, builders)


@pytest.mark.parametrize("original", stdlib_examples.EXAMPLES, ids=name_of)
def test_stdlib(original, fold):
    templates = stdlib_examples.TEMPLATES[original]
    check_examples(name_of(original), original, [functools.partial(copy.deepcopy, each) for each in templates])


def test_every_listed_name_is_tested():
    names = {*map(polyfill_name, optree_examples.EXAMPLES), *map(name_of, stdlib_examples.EXAMPLES)}
    assert {*KNOWN_REFUSALS} - names == set()


@pytest.mark.parametrize("build", cyclic_specs.CYCLIC_SPECS)
def test_a_spec_that_contains_itself_is_printed_as_c_prints_it(build):
    spec, graphs = build(), Graphs()
    _, texts, _ = whole(call_and_consume, graphs)(torch.ones(1), cyclic_specs.texts, (spec,), {})
    assert texts == cyclic_specs.texts(spec) and "..." in texts[0]
    assert graphs.runs == 1


@pytest.mark.parametrize("build", cyclic_specs.CYCLIC_SPECS)
def test_a_spec_that_contains_itself_is_hashed_as_c_hashes_it(build):
    spec, graphs = build(), Graphs()
    assert tracer.compile(lambda x: (x + 1, hash(spec)), backend=graphs)(torch.ones(1))[1] == hash(spec)
    assert graphs.runs == 1
