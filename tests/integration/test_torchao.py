"""Weights that torchao has quantized are wrapper subclasses, which no code of ours names."""

import pytest
import torch

from tests.backend.support import Fusing, blocks, calls_in, name_of
from tests.tracer.support import Graphs, whole

quantization = pytest.importorskip("torchao.quantization")

pytestmark = pytest.mark.parametrize(
    "scheme", ["Int8WeightOnlyConfig", "Int8DynamicActivationInt8WeightConfig", "IntxWeightOnlyConfig"]
)


def quantized(model, scheme):
    config = getattr(quantization, scheme)()
    config.set_inductor_config = False  # or it would change the settings of the whole process
    quantization.quantize_(model.eval(), config)
    assert type(model[0].up.weight) is not torch.nn.Parameter
    return model


@torch.no_grad()
def test_a_model_is_one_graph_that_serves_other_weights_too(scheme):
    graphs, x = Graphs(), torch.randn(20, 32)
    compiled = whole(lambda model, x: model(x), graphs)
    first, second = blocks(2, 32), blocks(2, 32)
    second[1].up.weight.mul_(3)
    for model in (quantized(first, scheme), quantized(second, scheme)):
        torch.testing.assert_close(compiled(model, x), model(x))
    assert (len(graphs), graphs.runs) == (1, 2)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@torch.no_grad()
def test_a_fusing_backend_gets_the_integers(scheme):
    backend, model, x = Fusing(), quantized(blocks(1, 32), scheme), torch.randn(20, 32)
    torch.testing.assert_close(whole(model, backend)(x), model(x))
    (graph,) = backend.forwards
    inputs = [node.meta["val"] for node in graph.graph.find_nodes(op="placeholder")]
    assert not any(isinstance(each, torch.SymInt) for each in inputs)
    assert torch.int8 in {each.dtype for each in inputs}
    assert sum("mm" in name_of(node) for node in calls_in(graph)) == 2


@torch.no_grad()
def test_a_model_may_be_quantized_after_it_was_compiled(scheme):
    model, x = blocks(1, 32), torch.randn(20, 32)
    compiled = whole(model)
    before = compiled(x)
    after = quantized(compiled, scheme)(x)
    torch.testing.assert_close(after, model(x))
    assert not torch.equal(before, after)
