import dis

import pytest
import torch

import tracer
from tests.tracer.support import whole
from tracer.lowering.opcodes import LOWERINGS, REFUSED

FIRST_PSEUDO_OPCODE = 256


def test_every_opcode_is_lowered_or_refused_by_name():
    real = {
        name
        for name, number in dis.opmap.items()
        if number < FIRST_PSEUDO_OPCODE and not name.startswith("INSTRUMENTED_")
    }
    assert sorted(real - LOWERINGS.keys() - REFUSED.keys()) == []


def test_no_opcode_is_both_lowered_and_refused():
    assert LOWERINGS.keys() & REFUSED.keys() == set()


def test_a_refused_opcode_is_named_as_the_user_wrote_it():
    def grouped(x):
        try:
            raise ExceptionGroup("several", [KeyError()])
        except* KeyError:
            x = x + 1
        return x

    with pytest.raises(tracer.Unsupported, match=r"except\*"):
        whole(grouped)(torch.ones(1))
    assert tracer.compile(grouped, backend="eager")(torch.ones(1)) == 2
