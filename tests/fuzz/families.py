"""The kinds of program, by name."""

import dataclasses

from tests.fuzz import generator
from tests.fuzz.tensors import autograd, data, repeats, steps

TENSOR_FAMILIES = {"autograd": autograd, "repeats": repeats, "data": data, "steps": steps}
FAMILIES = {"python": generator, **TENSOR_FAMILIES}


def generate(family, backend, seed):
    return dataclasses.replace(FAMILIES[family].generate(seed), backend=backend)
