import dataclasses
import os
import sys

import pytest

# The tensors are tiny, so pools of threads and compiler processes only fight the other workers.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

pytest.register_assert_rewrite("tests.tracer.support")


@pytest.fixture(autouse=True)
def _seeded():
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


@pytest.fixture
def config():
    """`tracer.config`, put back after the test."""
    from tracer import config

    before = dataclasses.asdict(config)
    yield config
    for name, value in before.items():
        setattr(config, name, value)


@pytest.fixture(params=[True, False], ids=["folded", "inlined"])
def fold(request, config):
    config.fold = request.param
    return request.param
