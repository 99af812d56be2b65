"""Users' polyfills reach torch.compile. Each differs from its original, to show which one ran."""

import binascii
import math
import zlib

import pytest
import torch

import polyfills
from polyfills import substitute_in_graph
from tests.bridge.harness import t


@pytest.fixture(autouse=True)
def scope(bridge):
    with polyfills.scoped_substitutions():
        yield


def compiled(function):
    f = torch.compile(lambda x: (x + 1, function(x)), backend="eager", fullgraph=True)
    return lambda: f(t())[1]


def test_registered_before_installing(bridge):
    bridge.remove()
    substitute_in_graph(zlib.crc32)(lambda data, value=0, /: "polyfill")
    with polyfills.install_into_dynamo():
        assert compiled(lambda x: zlib.crc32(b""))() == "polyfill"


def test_registered_and_withdrawn_after_compiling():
    def original():
        return "original"

    f = compiled(lambda x: original())
    assert f() == "original"
    with polyfills.scoped_substitutions():
        substitute_in_graph(original)(lambda: "polyfill")
        assert f() == "polyfill"
    assert f() == "original"


def test_the_decorated_name_is_traced_too():
    @substitute_in_graph(zlib.adler32)
    def adler32(data, value=1, /):
        return "polyfill"

    assert compiled(lambda x: adler32(b""))() == "polyfill"


def test_folding_needs_constants():
    substitute_in_graph(zlib.crc32, can_constant_fold_through=True)(lambda *args, **kwargs: -1)
    assert compiled(lambda x: (zlib.crc32(b"a"), zlib.crc32(x)))() == (zlib.crc32(b"a"), -1)


def test_a_polyfill_takes_the_place_of_dynamos_own_rule():
    substitute_in_graph(math.fabs, replace=True)(lambda x, /: "polyfill")
    assert compiled(lambda x: math.fabs(-1))() == "polyfill"


def test_what_a_polyfill_closes_over_is_guarded():
    answer = "first"
    substitute_in_graph(binascii.crc_hqx)(lambda data, crc, /: answer)
    f = compiled(lambda x: binascii.crc_hqx(b"", 0))
    assert f() == "first"
    answer = "second"
    assert f() == "second"


def test_methods_and_properties():
    class Thing:
        def method(self):
            return "original"

        @classmethod
        def create(cls):
            return "original"

        @property
        def size(self):
            return "original"

    substitute_in_graph(Thing.method)(lambda self: "method")
    substitute_in_graph(Thing.create)(lambda: "create")
    substitute_in_graph(Thing.size)(lambda self: "size")
    thing = Thing()
    f = compiled(lambda x: (thing.method(), Thing.create(), thing.size))
    assert f() == ("method", "create", "size")


def test_a_method_of_a_pybind_class():
    graph = torch._C.Graph()
    substitute_in_graph(torch._C.Graph.str)(lambda self: "polyfill")
    assert compiled(lambda x: graph.str())() == "polyfill"


def test_a_stand_in_class():
    class Original:
        def __len__(self):
            return 0

    @substitute_in_graph(Original, skip_signature_check=True)
    class StandIn:
        def __init__(self, size):
            self.size = size

        def __len__(self):
            return self.size

    def f(x):
        made = Original(3)
        return len(made), made.size, type(made) is Original, isinstance(made, Original)

    assert compiled(f)() == (3, 3, True, True)
