"""Registering and finding polyfills."""

import functools
import math
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from optree import PyTreeSpec

import polyfills
from polyfills import lookup, registry, substitute_in_graph


@pytest.fixture(autouse=True)
def scope():
    with polyfills.scoped_substitutions():
        yield


def scale(value, /, factor=2, *, offset=0):
    return value * factor + offset


def stand_in(other_name, /, factor=2, *, offset=0):
    return "stand-in"


def run_fresh(source):
    root = Path(polyfills.__file__).parent.parent
    subprocess.run([sys.executable, "-c", textwrap.dedent(source)], check=True, cwd=root)


def test_lookup_gives_the_stand_in_and_a_call_gives_the_original():
    decorated = substitute_in_graph(scale, can_constant_fold_through=True)(stand_in)
    found = lookup(scale)
    assert (found.original, found.traceable) == (scale, stand_in)
    assert found.can_constant_fold_through
    assert found in polyfills.substitutions()
    assert decorated(3, offset=1) == 7


def test_lookup_runs_no_code_of_the_object():
    class Hostile:
        def __hash__(self):
            raise AssertionError

        def __eq__(self, other):
            raise AssertionError

        def __getattribute__(self, name):
            raise AssertionError

    assert lookup(Hostile()) is None
    assert lookup([]) is None
    assert lookup([Hostile()].append) is None


def test_classmethods_are_found_though_bound_afresh():
    class Base:
        @classmethod
        def make(cls):
            return cls

    class Derived(Base):
        pass

    substitute_in_graph(Base.make)(lambda: Base)
    substitute_in_graph(float.fromhex, replace=True)(lambda string, /: 0.0)
    assert lookup(Base.make) is not None
    assert lookup(Derived.make) is None
    assert lookup(float.fromhex).traceable("1") == 0.0


def test_descriptors_and_their_functions_find_the_same_entry():
    assert lookup(PyTreeSpec.unflatten).original is PyTreeSpec.unflatten.__func__
    assert lookup(PyTreeSpec.unflatten.__func__) is lookup(PyTreeSpec.unflatten)
    assert lookup(PyTreeSpec.num_leaves).original is PyTreeSpec.num_leaves.fget


def test_a_class_stands_in_for_a_type():
    class Opaque:
        def __init__(self, size):
            pass

    class Clear:
        def __init__(self, size):
            pass

    assert substitute_in_graph(Opaque)(Clear) is Opaque
    assert registry.original_of(Clear) is Opaque
    assert registry.original_of(Opaque) is None


@pytest.mark.parametrize(
    "wrong",
    [
        lambda value, /, factor=2: 0,
        lambda value, /, factor=3, *, offset=0: 0,
        lambda value, /, times=2, *, offset=0: 0,
        lambda value, /, factor=2, offset=0: 0,
    ],
)
def test_a_signature_mismatch_shows_both(wrong):
    with pytest.raises(TypeError, match=r"original: \(value, /, factor=2, \*.*\n  polyfill: \("):
        substitute_in_graph(scale)(wrong)
    assert lookup(scale) is None
    substitute_in_graph(scale, skip_signature_check=True)(wrong)
    assert lookup(scale).traceable is wrong


def test_only_callables_are_accepted():
    with pytest.raises(TypeError, match="callable"):
        substitute_in_graph(math.pi)
    with pytest.raises(TypeError, match="callable"):
        substitute_in_graph(scale)(5)


def test_a_second_registration_says_where_the_first_is():
    substitute_in_graph(scale)(stand_in)
    line = sys._getframe().f_lineno - 1
    with pytest.raises(ValueError, match=rf"test_registry\.py:{line}; pass replace=True"):
        substitute_in_graph(scale)(stand_in)


def test_a_scope_restores_what_it_replaced_and_each_change_is_a_revision():
    revisions = [registry.revision]
    substitute_in_graph(scale)(stand_in)
    revisions.append(registry.revision)
    with pytest.raises(KeyError), polyfills.scoped_substitutions():
        substitute_in_graph(scale, replace=True)(functools.partial(stand_in))
        substitute_in_graph(run_fresh)(lambda source: None)
        assert lookup(scale).traceable is not stand_in
        revisions.append(registry.revision)
        raise KeyError
    assert lookup(scale).traceable is stand_in
    assert lookup(run_fresh) is None
    assert len({*revisions, registry.revision}) == 4


def test_built_ins_load_on_demand_outside_scopes_and_revisions():
    run_fresh("""
        import sys
        import polyfills
        assert "polyfills.stdlib" not in sys.modules
        polyfills.lookup(len)
        assert "polyfills.stdlib" in sys.modules
        assert not {"torch", "optree"} & set(sys.modules)
        import optree
        with polyfills.scoped_substitutions():
            assert polyfills.lookup(optree._C.flatten)
        assert polyfills.lookup(optree._C.flatten)
        assert polyfills.registry.revision == 0
    """)


def test_threads_that_race_to_load_all_find_the_built_ins():
    run_fresh("""
        import sys, threading
        from concurrent.futures import ThreadPoolExecutor
        import optree, polyfills
        sys.setswitchinterval(1e-5)
        barrier = threading.Barrier(8)
        def find(_):
            barrier.wait()
            return polyfills.lookup(optree.tree_unflatten)
        assert all(ThreadPoolExecutor(8).map(find, range(8)))
    """)
