"""What is said of a C function that cannot be called in a capture."""

import datetime
import decimal
import random
import struct
import textwrap
import time
import zlib

import numpy as np
import optree
import pytest
import torch

import polyfills
import tracer
from polyfills.registry import scoped_substitutions
from tracer.space.refusals import no_way_to_call

SCHEMA = torch.ops.aten.add.Tensor._schema
ARRAY = np.ones(2)
BUFFER = bytearray()
NO_POLYFILL = {
    "`time.time` reads or changes the world": lambda: time.time(),
    "`datetime.now` reads or changes the world": lambda: datetime.datetime.now(),
    "`Random.seed` uses the state of a random generator": lambda: random.Random.seed(GENERATOR, 0),
    "`Generator.__new__` is a part of torch": lambda: torch.Generator(),
    "`FunctionSchema.name` is a part of torch": lambda: SCHEMA.name,
    "`ndarray.sum` runs in NumPy": lambda: ARRAY.sum(),
    "`Decimal.__new__` is written in C": lambda: decimal.Decimal(1),
    "`bytearray.append` is written in C": lambda: BUFFER.append(1),
}
GENERATOR = random.Random()


@pytest.mark.parametrize("reason", NO_POLYFILL)
def test_no_polyfill_is_proposed_where_none_could_be_right(reason):
    stop = tracer.explain(NO_POLYFILL[reason]).breaks[0]
    assert stop.reason.startswith(reason)
    assert "polyfill" not in stop.hint and "the compiled function" in stop.hint


@pytest.mark.parametrize(
    ("path", "function"), [("zlib.crc32", lambda: zlib.crc32(b"a")), ("struct.pack", lambda: struct.pack("b", 1))]
)
def test_a_stub_can_be_pasted_and_removes_the_break(path, function):
    (stop,) = tracer.explain(function).breaks
    assert f"({path})" in stop.hint
    with scoped_substitutions():
        namespace = {"__name__": "pasted", "polyfills": polyfills, "zlib": zlib, "struct": struct}
        exec(textwrap.dedent(stop.hint.partition("\n")[2]), namespace)
        assert not tracer.explain(function).breaks


def test_the_stub_for_a_pybind_property_names_it():
    stop = no_way_to_call("", optree.PyTreeSpec.num_leaves.fget, False)
    assert stop.reason.startswith("`PyTreeSpec.num_leaves`")
    assert "substitute_in_graph(optree.PyTreeSpec.num_leaves)\n    def num_leaves(" in stop.hint


def test_an_object_is_named_in_place_of_the_call_that_its_class_shares():
    function = np.random.RandomState.rand
    stop = no_way_to_call("shared.__call__", type(function).__call__, False, function)
    assert stop.reason.startswith("`RandomState.rand` uses the state of a random generator")
