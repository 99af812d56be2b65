"""The optree polyfills at their edges: depth, stale registrations, and where they step aside."""

import contextlib

import optree
import pytest
import torch
import torch.utils._pytree as python_pytree
from optree import _C, PyTreeSpec

import polyfills
from polyfills.optree_c import layout
from tests.polyfills.cyclic_specs import through_the_hash_of_a_key
from tests.polyfills.optree_examples import spec_of
from tests.polyfills.trees import GLOBAL_NAMESPACE, NAMESPACE, Box, Scripted, nested

FLATTENERS = [_C.flatten, _C.flatten_with_path, _C.PyTreeIter]


def traceable(original):
    return polyfills.lookup(original).traceable


class Crate(Box):
    pass


@contextlib.contextmanager
def crate_registered(namespace=NAMESPACE, unflatten=Crate.unflatten):
    optree.register_pytree_node(Crate, Crate.flatten, unflatten, namespace=namespace)
    try:
        yield
    finally:
        optree.unregister_pytree_node(Crate, namespace=namespace)


@pytest.mark.parametrize("original", FLATTENERS)
def test_depth_limit_is_optrees(original):
    cycle = []
    cycle.append(cycle)
    limit = _C.MAX_RECURSION_DEPTH
    polyfills.verify(original, [(nested(limit),), (nested(limit + 1),), (cycle,)])


@pytest.mark.parametrize("extra_depth", [0, 1])
def test_specs_at_and_past_the_depth_limit(extra_depth):
    spec = spec_of(nested(_C.MAX_RECURSION_DEPTH)).compose(spec_of(nested(extra_depth)))
    for original in (PyTreeSpec.paths, PyTreeSpec.accessors, PyTreeSpec.__repr__):
        polyfills.verify(original, [(spec,)])
    for original in (PyTreeSpec.broadcast_to_common_suffix, PyTreeSpec.is_prefix):
        polyfills.verify(original, [(spec, spec)])
    polyfills.verify(PyTreeSpec.unflatten, [(spec, [1])])


@pytest.mark.parametrize("original", [PyTreeSpec.child, PyTreeSpec.entry])
def test_an_index_is_read_past_the_overrides_of_its_class(original):
    class Misleading(int):
        def __int__(self):
            return 0

    polyfills.verify(original, [(spec_of([1, (2, 3)]), Misleading(1))])


def test_torch_return_types_are_structseqs():
    result = torch.ones(2, 2).max(dim=0)
    for original in (_C.is_structseq, _C.structseq_fields, _C.is_namedtuple, _C.flatten):
        polyfills.verify(original, [(result,), (type(result),)])
    polyfills.verify(PyTreeSpec.__repr__, [(spec_of(result),)])
    polyfills.verify(PyTreeSpec.unflatten, [(spec_of(result), list(result))])


def test_tensors_in_metadata_are_compared_as_c_compares_them():
    shared = torch.ones(2)
    spec = spec_of(Box([1], shared))
    others = [spec_of(Box([1], shared)), spec_of(Box([1], torch.ones(2)))]
    polyfills.verify(PyTreeSpec.__eq__, [lambda other=other: (spec, other) for other in others])
    assert layout.is_rebuildable(spec)


def test_a_spec_that_outlives_its_registration_is_left_to_c():
    with crate_registered():
        spec = spec_of(Crate([1]))
        assert traceable(PyTreeSpec.unflatten)(spec, [2]) == Crate([2])
    with pytest.raises(NotImplementedError, match="no longer registered"):
        traceable(PyTreeSpec.unflatten)(spec, [2])
    polyfills.verify(PyTreeSpec.__repr__, [lambda: (spec,)])

    with crate_registered(unflatten=lambda tag, items: "new"):
        assert spec.unflatten([2]) == Crate([2])
        with pytest.raises(NotImplementedError, match="no longer registered"):
            traceable(PyTreeSpec.unflatten)(spec, [2])


def test_a_type_that_a_namespace_shadows():
    with crate_registered(GLOBAL_NAMESPACE), crate_registered():
        plain, named = spec_of(Crate([1]), namespace=""), spec_of(Crate([1]))
        polyfills.verify(PyTreeSpec.__eq__, [(plain, named)])
        polyfills.verify(PyTreeSpec.is_prefix, [(plain, named)])
        for original, example in [
            (PyTreeSpec.compose, (plain, named)),
            (PyTreeSpec.broadcast_to_common_suffix, (named, plain)),
            (PyTreeSpec.transform, (plain, None, lambda leaf: named)),
            (_C.make_from_collection, ([plain, named],)),
            (_C.make_from_collection, (Crate([named]),)),
        ]:
            polyfills.verify(original, [example])


@pytest.mark.parametrize(
    ("original", "args"),
    [
        (_C.flatten, ([1], "not callable")),
        (_C.flatten, ([1], None, False, 5)),
        (_C.flatten, ([1], lambda node: [])),
        (_C.flatten, ([1], lambda node: torch.ones(2))),
        (_C.flatten, (Scripted([], (5, None)), None, False, NAMESPACE)),
        (PyTreeSpec.unflatten, (spec_of(1), 5)),
        (PyTreeSpec.compose, (spec_of(1), 5)),
        (PyTreeSpec.child, (spec_of([1]), "0")),
        (PyTreeSpec.child, (spec_of([1]), 2**70)),
    ],
)
def test_errors_in_the_words_of_pybind11_are_left_to_it(original, args):
    with pytest.raises((TypeError, RuntimeError)):
        original(*args)
    with pytest.raises(NotImplementedError):
        traceable(original)(*args)


def test_hash_is_refused_when_there_is_nothing_to_simplify():
    with pytest.raises(NotImplementedError, match="hash"):
        traceable(PyTreeSpec.__hash__)(spec_of([1]))


def test_hash_is_refused_when_a_key_could_lead_back_to_the_spec():
    with pytest.raises(NotImplementedError, match="hash of a key"):
        traceable(PyTreeSpec.__hash__)(through_the_hash_of_a_key())
    polyfills.verify(PyTreeSpec.__hash__, [(spec_of({("a", 1.5, None, int): Box([0], [])}),)])


def test_an_iterator_refuses_to_be_entered_from_its_own_predicate():
    iterator = traceable(_C.PyTreeIter)([1], lambda node: next(iterator))
    with pytest.raises(RuntimeError, match="already iterating"):
        next(iterator)


@pytest.mark.parametrize("structure", [optree.tree_structure, python_pytree.tree_structure])
def test_tree_unflatten_takes_either_order_and_either_engine(structure):
    unflatten, spec = traceable(optree.tree_unflatten), structure({"a": (0, 0)})
    assert unflatten(spec, [1, 2]) == unflatten([1, 2], spec) == {"a": (1, 2)}
    assert unflatten(leaves=[1, 2], treespec=spec) == {"a": (1, 2)}
    with pytest.raises(TypeError, match="PyTreeSpec"):
        unflatten([1], [2])
    assert not polyfills.lookup(optree.tree_unflatten).can_constant_fold_through
