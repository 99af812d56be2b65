import pytest
import torch

import polyfills

pytest.register_assert_rewrite("tests.bridge.harness")


@pytest.fixture
def bridge():
    with polyfills.install_into_dynamo() as installation:
        yield installation
    torch._dynamo.reset()
