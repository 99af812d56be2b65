"""What Python 3.15 adds: `frozendict`, `sentinel`, lazy imports and unpacking in comprehensions."""

import collections
import dataclasses
import enum
import functools
import importlib
import math
import operator
import re
import sys
import textwrap
import types
import typing

import optree
import pytest
import torch

import tracer
from tests.tracer.support import Graphs, outcome, whole

NOT_GIVEN = sentinel("NOT_GIVEN")


def same(actual, expected):
    assert repr(actual) == repr(expected)


FROZEN = {
    "reading": lambda d, x: (d["a"] + x, d.get("c", 4), "b" in d, len(d), [*d], [*reversed(d)], bool(d)),
    "views": lambda d, x: (x + 1, [*d.items()], [*d.values()], d.keys() & {"a"}),
    "spreading": lambda d, x: ((lambda a, b: a * x + b)(**d), {**d, "c": x}, dict(d)),
    "making": lambda d, x: (frozendict(d, c=x + 1), frozendict([(1, x)]), frozendict.fromkeys("ab", x), frozendict()),
    "identity": lambda d, x: (x + 1, frozendict(d) is d, d.copy() is d, (d | {}) is d, (frozendict() | d) is d),
    "unions": lambda d, x: (d | {"b": x + 1}, {"z": 0} | d, collections.OrderedDict(z=0) | d, d | d),
    "equality": lambda d, x: (x + 1, d == dict(d), dict(d) == d, d != frozendict(b=0), d == 1),
    "as_a_key": lambda d, x: {frozendict(a=1, b=2): x + 1, frozendict(a=2): x}[frozendict(b=2, a=1)],
    "text": lambda d, x: (x + 1, repr(frozendict(n=d["b"])), f"{frozendict()}"),
    "no_alias": lambda d, x: (frozendict(source := {"a": x + 1}), source.clear()),
    "mapping": lambda d, x: optree.tree_map(lambda leaf: leaf * x, [d, frozendict(z=x, k=d)]),
    "paths": lambda d, x: (x + 1, optree.tree_paths(d), repr(optree.tree_structure(d))),
    "mixed_kinds": lambda d, x: optree.tree_map(lambda left, right: left * right * x, dict(d), d),
}


@pytest.mark.parametrize("function", FROZEN.values(), ids=FROZEN)
def test_a_frozendict_is_traced_and_guarded(function):
    compiled = whole(function)
    for given in (
        frozendict(b=2, a=torch.ones(2)),
        frozendict(b=3, a=torch.zeros(2)),
        frozendict(a=torch.ones(1), b=2),
    ):
        same(compiled(given, torch.ones(2)), function(given, torch.ones(2)))


def test_a_frozendict_with_other_tensors_needs_no_new_capture():
    graphs = Graphs()
    compiled = whole(lambda tree, view: optree.tree_map(torch.neg, tree)["a"] + sum(view), graphs)
    for number in (1.0, 2.0):
        tree = frozendict(a=torch.tensor(number))
        assert compiled(tree, frozendict(b=torch.tensor(number * 3)).values()) == number * 2
    assert len(graphs) == 1


def test_a_subclass_of_frozendict_keeps_its_overrides():
    class Defaults(frozendict):
        def __missing__(self, key):
            return 5

    assert tracer.compile(lambda d, x: x * d["k"], backend="eager")(Defaults(), torch.ones(1)) == 5


def test_a_sentinel_is_a_constant():
    def scale(x, by=NOT_GIVEN):
        return x + 1 if by is NOT_GIVEN else x * 3, by == NOT_GIVEN, repr(by), {NOT_GIVEN: 1}.get(by)

    compiled = whole(scale)
    for args in ((), (sentinel("NOT_GIVEN"),), ()):
        same(compiled(torch.ones(1), *args), scale(torch.ones(1), *args))


def test_each_call_makes_its_own_sentinel():
    compiled = tracer.compile(lambda x: (x + 1, sentinel("FRESH")), backend="eager")
    assert compiled(torch.ones(1))[1] is not compiled(torch.ones(1))[1]


def test_comprehensions_unpack():
    def flatten(rows, x):
        return (
            [*row for row in rows],
            {**{key: x * key} for key in (1, 2)},
            sum(*row for row in rows),
            {*r for r in ["a"]},
        )

    args = [[torch.ones(1)], (2, 3)], torch.ones(1)
    same(whole(flatten)(*args), flatten(*args))


def generic(x):
    def double[T](value: T) -> T:
        return value * 2

    return double(x), double


def test_a_generic_function_is_defined_in_the_graph():
    result, double = whole(generic)(torch.ones(1))
    (parameter,) = double.__type_params__
    assert (result, repr(parameter), parameter.__module__) == (2, "T", "typing")
    assert double.__annotations__ == {"value": parameter, "return": parameter}


FROM_THE_RIGHT = functools.partial(torch.sub, functools.Placeholder, 3)
LIBRARY = {
    "placeholder": lambda x: functools.partial(torch.sub, functools.Placeholder, 1)(x) + FROM_THE_RIGHT(x),
    "nested placeholder": lambda x: (x + 1, functools.partial(FROM_THE_RIGHT, 5, alpha=2).args),
    "returned placeholder": lambda x: (x + 1, functools.partial(divmod, functools.Placeholder, 2)),
    "is_none": lambda x: (x + 1, operator.is_none(None), operator.is_none(x), operator.is_not_none(x)),
    "slice as a key": lambda x: x + {slice(1, 2): 3, slice(2): 4}[slice(1, 2)],
    "proxy": lambda x: x + types.MappingProxyType(frozendict(a=2))["a"],
}


@pytest.mark.parametrize("function", LIBRARY.values(), ids=LIBRARY)
def test_recent_parts_of_the_library(function):
    same(whole(function)(torch.ones(1)), function(torch.ones(1)))


def test_the_new_name_of_match_is_folded():
    assert whole(lambda x: x * len(re.prefixmatch("a+", "aab")[0]) + re.match("a", "a").end())(torch.ones(1)) == 3


@pytest.mark.parametrize("escapes", [False, True])
def test_a_generator_expression_asks_for_its_iterator_once_and_at_once(escapes):
    class Logged:
        def __init__(self, log):
            self.log, self.left = log, 2

        def __iter__(self):
            self.log.append("iter")
            return self

        def __next__(self):
            self.left -= 1
            if self.left < 0:
                raise StopIteration
            return self.left

    def make(x, log):
        items = (x * item for item in Logged(log))
        log.append("made")
        return x + 1, items if escapes else list(items)

    log = []
    assert [item.item() for item in whole(make)(torch.ones(1), log)[1]] == [1, 0]
    assert log == ["iter", "made"]


@pytest.fixture
def lazy(tmp_path, monkeypatch):
    """A module whose imports have not happened yet."""
    (tmp_path / "lazy_helper.py").write_text("import lazy_user\nlazy_user.log.append('imported')\nSCALE = 3\n")
    source = """
        lazy import lazy_helper
        lazy import lazy_absent
        lazy from lazy_helper import SCALE
        lazy from torch.nn import functional

        log = []

        def loaded(x):
            return functional.relu(x - 2)

        def by_module(x):
            log.append("before")
            return (x + 1) * lazy_helper.SCALE

        def by_name(x):
            log.append("before")
            return (x + 1) * SCALE

        def in_a_class(x):
            class Local:
                scale = SCALE

            return (x + 1) * Local.scale

        def absent(x):
            try:
                return x * lazy_absent.SCALE
            except ImportError:
                return x - 1
    """
    (tmp_path / "lazy_user.py").write_text(textwrap.dedent(source))
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("lazy_user")
    for name in ("lazy_user", "lazy_helper"):
        sys.modules.pop(name, None)


def test_a_lazy_import_of_what_is_loaded_is_no_break(lazy):
    graphs = Graphs()
    assert tracer.compile(lazy.loaded, backend=graphs)(torch.ones(1)) == 0
    assert (len(graphs), graphs.runs) == (1, 1)


@pytest.mark.parametrize("name", ["by_module", "by_name"])
def test_a_lazy_import_runs_its_module_in_order(lazy, name):
    graphs = Graphs()
    compiled = tracer.compile(getattr(lazy, name), backend=graphs)
    assert compiled(torch.ones(1)) == 6
    assert lazy.log == ["before", "imported"]
    runs = graphs.runs
    assert compiled(torch.ones(1)) == 6
    assert graphs.runs == runs + 1


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_lazy_import_is_made_for_a_whole_graph(lazy):
    assert whole(lambda x: lazy.by_module(x) + lazy.SCALE)(torch.ones(1)) == 9


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_the_body_of_a_class_makes_a_lazy_import(lazy):
    assert tracer.compile(lazy.in_a_class, backend="eager")(torch.ones(1)) == 6


def test_annotations_that_cannot_be_evaluated_raise_as_they_would():
    def annotated(x: OnlyForTypeCheckers): ...  # noqa: F821

    def read(x):
        try:
            return x + len(annotated.__annotations__)
        except NameError:
            return x - 1

    assert tracer.compile(read, backend="eager")(torch.ones(1)) == 0


def test_a_lazy_import_that_fails_reaches_its_handler(lazy):
    assert tracer.compile(lazy.absent, backend="eager")(torch.ones(1)) == 0


@typing.runtime_checkable
class Shaped(collections.abc.Sized, typing.Protocol):
    width: int


class Strip:
    def __init__(self, has_width):
        if has_width:
            self.width = 2

    def __len__(self):
        return 1


@pytest.mark.parametrize("has_width", [False, True])
def test_a_protocol_with_data_is_asked_about_an_instance(has_width):
    def ask(x, thing):
        return x + 1, isinstance(thing, Shaped), isinstance(x.dtype, collections.abc.Sized)

    assert whole(ask)(torch.ones(1), Strip(has_width))[1:] == (has_width, False)


def test_a_class_that_a_factory_makes_belongs_to_the_caller_s_module():
    def make(x):
        return x + 1, collections.namedtuple("Pair", "a b"), dataclasses.make_dataclass("Record", ["a"])

    _, *classes = tracer.compile(make, backend="eager")(torch.ones(1))
    assert [cls.__module__ for cls in classes] == [__name__] * 2


class Binding:
    counted = functools.partial(lambda *args: len(args))
    chained = classmethod(functools.partial(lambda *args: len(args), 0))


def test_a_partial_in_a_class_binds_as_a_method_does():
    def count(x, instance):
        return x + 1, instance.counted(1), Binding.counted(1), instance.chained(1)

    assert whole(count)(torch.ones(1), Binding())[1:] == count(0, Binding())[1:] == (2, 1, 3)


class Overriding(frozendict):
    def keys(self):
        return ["a"]

    def __getitem__(self, key):
        return 99


class Converting(int):
    def __float__(self):
        return 9.0

    def __rdivmod__(self, other):
        return "reflected"


class Power(enum.IntEnum):
    FOUR = 4

    def __rpow__(self, other, modulus=None):
        return "reflected"


class Text(str):
    pass


class Unusual:
    def __index__(self):
        return 3

    def __round__(self, *digits):
        return digits

    def __len__(self):
        raise KeyError("asked for a length")

    def __iter__(self):
        return iter([1])

    @classmethod
    @property
    def chained(cls):
        return 1


class Buffer:
    def __buffer__(self, flags):
        return memoryview(b"12")


VIEW = frozendict(a=1).keys()
FAILED_IMPORT = ImportError("failed", name="absent")


def changed(owner, **attributes):
    for name, value in attributes.items():
        setattr(owner, name, value)
    return owner


def new_annotated():
    def annotated(a: int): ...

    return annotated


def new_property():
    class Local:
        size = property(len)

    return Local.size


def inside_itself():
    frozen = frozendict(a=[])
    frozen["a"].append(frozen)
    return frozen


def counting():
    yield 1


CAPTURED = {
    "tuple asks for no length": lambda: tuple(Unusual()),
    "annotations drop annotate": lambda: changed(new_annotated(), __annotations__={}).__annotate__,
    "property name": lambda: new_property().__name__,
    "copied property name": lambda: new_property().setter(print).__name__,
    "property keeps its getter": lambda: property(len).getter(None).fget,
    "mapping of a view": lambda: frozendict(a=1).items().mapping,
    "mapping of an outside view": lambda: VIEW.mapping,
    "frozendict inside itself": lambda: repr(inside_itself()),
    "repr of an ImportError": lambda: repr(ImportError("failed", name="absent", path="here")),
    "changed fields": lambda: str(changed(OSError("failed"), errno=2, strerror="absent")),
    "empty options": lambda: (list(map(max, "ab", "c", strict=[])), list(zip("ab", "c", strict=[]))),
    "empty last": lambda: collections.OrderedDict(a=1, b=2).popitem([]),
    "floor by index": lambda: (math.floor(Unusual()), math.ceil(Unusual())),
    "round to None": lambda: round(Unusual(), None),
    "empty format": lambda: object.__format__(1, Text()),
}
MAY_BREAK = {
    "annotate drops annotations": lambda: (
        changed(new_annotated(), __annotations__={}, __annotate__=lambda _: {"b": 1}).__annotations__
    ),
    "no annotations": lambda: changed(new_annotated(), __annotations__=None).__annotations__,
    "annotate is not callable": lambda: changed(new_annotated(), __annotate__=3) is None,
    "classmethod of a property": lambda: Unusual.chained,
    "method of None": lambda: types.MethodType(counting, None),
    "merging skips overrides": lambda: ({**Overriding(b=1)}, (lambda **named: named)(**Overriding(b=1))),
    "outside ImportError": lambda: repr(FAILED_IMPORT),
    "changed arguments": lambda: changed(StopIteration(1), args=(2,)).value,
    "stopping a new generator": lambda: counting().throw(StopIteration(3)),
    "own conversion": lambda: (math.sqrt(Converting(4)), float.from_number(Converting(4))),
    "own arithmetic": lambda: (divmod(1, Converting(4)), pow(2, Power.FOUR, 5)),
    "interning a subclass": lambda: sys.intern(Text("a")),
    "int of a buffer": lambda: int(Buffer()),
}


@pytest.mark.parametrize("name", [*CAPTURED, *MAY_BREAK])
def test_what_c_does_is_followed(name):
    case = (CAPTURED | MAY_BREAK)[name]

    def function(x):
        return x + 1, outcome(case)

    compiled = tracer.compile(function, backend="eager", fullgraph=name in CAPTURED)
    same(compiled(torch.ones(1)), function(torch.ones(1)))


def test_what_leaves_the_graph_keeps_what_c_gave_it():
    _, size, view = whole(lambda x: (x + 1, new_property(), frozendict(a=1).keys()))(torch.ones(1))
    assert (size.__name__, type(view.mapping.copy())) == ("size", frozendict)


@pytest.mark.parametrize("case", [lambda x: ~(x.dim() == 1), lambda x: counting().throw(KeyError, KeyError())])
def test_a_deprecated_step_warns_in_each_call(case):
    compiled = tracer.compile(lambda x: outcome(case, x + 1), backend="eager")
    for _ in range(2):
        with pytest.warns(DeprecationWarning):
            compiled(torch.ones(1))
