import pytest
import torch

import polyfills

pytest.register_assert_rewrite("tests.bridge.harness")


@pytest.fixture
def bridge():
    try:
        installation = polyfills.install_into_dynamo()
    except polyfills.dynamo.UnsupportedTorchError as error:
        pytest.skip(str(error))
    with installation:
        yield installation
    torch._dynamo.reset()
