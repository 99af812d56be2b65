"""Nothing in optree is left without a polyfill, and no polyfill without a comparison."""

import inspect
from types import FunctionType

import optree
import pytest
from optree import _C, PyTreeSpec

import polyfills
from tests.polyfills.optree_examples import EXAMPLES

_PRIMITIVE = "a frontend provides it, and the polyfills are written on top of it"
_INTERPRETERS = "reports on subinterpreters, and optree's Python never calls it"

EXCLUDED = {
    "__getstate__": _PRIMITIVE,
    "__setstate__": _PRIMITIVE,
    "is_dict_insertion_ordered": _PRIMITIVE,
    "set_dict_insertion_ordered": _PRIMITIVE,
    "register_node": "changes the C registry, which only C can do",
    "unregister_node": "changes the C registry, which only C can do",
    "get_registry_size": "a debugging aid that optree's Python never calls",
    "get_alive_interpreter_ids": _INTERPRETERS,
    "get_current_interpreter_id": _INTERPRETERS,
    "get_main_interpreter_id": _INTERPRETERS,
    "get_num_interpreters_alive": _INTERPRETERS,
    "get_num_interpreters_seen": _INTERPRETERS,
    "is_current_interpreter_main": _INTERPRETERS,
    "PyTreeSpec": "specs stay real, and the members are covered one by one",
    "__init__": "always raises: a spec has no constructor",
    "PyTreeDef": "another name for PyTreeSpec",
    "_pybind11_conduit_v1_": "for other C++ extensions only",
}


def is_python(obj):
    """Whether a tracer can follow a callable as it is."""
    if not isinstance(obj, type):
        return isinstance(inspect.unwrap(obj), FunctionType)
    return type(obj) is not type(PyTreeSpec)  # pybind11 gives its classes their own metaclass


def uncovered(members):
    return [
        name
        for name, member in members
        if (callable(member) or isinstance(member, property))
        and not is_python(member)
        and polyfills.lookup(member) is None
        and name not in EXCLUDED
    ]


def test_the_c_module_is_covered():
    assert uncovered(vars(_C).items()) == []


def test_every_member_of_a_spec_is_covered():
    members = [(name, getattr(PyTreeSpec, name)) for name in dir(PyTreeSpec)]
    own = [(name, member) for name, member in members if name in vars(PyTreeSpec)]
    assert len(own) > 30
    assert uncovered(own) == []


def test_the_public_api_is_python_or_covered():
    members = [(name, getattr(optree, name)) for name in optree.__all__]
    type_aliases = {name for name, member in members if type(member).__module__ == "typing"}
    assert uncovered(each for each in members if each[0] not in type_aliases) == []


@pytest.mark.parametrize("name", EXCLUDED)
def test_an_exclusion_names_something_without_a_polyfill(name):
    members = {**vars(optree), **vars(_C), **vars(PyTreeSpec)}
    assert polyfills.lookup(members[name]) is None


def test_every_optree_polyfill_has_a_comparison():
    missing = [
        substitution.registered_at
        for substitution in polyfills.substitutions()
        if substitution.traceable.__module__.startswith("polyfills.optree_c")
        and not EXAMPLES.get(substitution.original, list)()
    ]
    assert missing == []
