import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import tracer
from tests.tracer.support import Graphs, gradients, small_model, whole


@pytest.mark.parametrize(
    "backend", ["inductor", "aot_eager", "eager", "aot_eager_decomp_partition", lambda graph, _: graph]
)
def test_a_training_step_matches_eager(backend):
    def loss_of(model, batch):
        return (model(batch["x"]) - batch["y"]).square().mean()

    def train(loss_of):
        model = small_model()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        losses = []
        for _ in range(3):
            optimizer.zero_grad()
            losses.append(loss_of(model, {"x": torch.randn(5, 4), "y": torch.randn(5, 2)}))
            losses[-1].backward()
            optimizer.step()
        return losses, gradients(model), model.state_dict()

    actual = train(whole(loss_of, backend))
    torch.testing.assert_close(actual, train(loss_of))
    is_fused = backend != "eager" and isinstance(backend, str)
    assert ("FusedPiece" in actual[0][0].grad_fn.name()) == is_fused


def test_a_callable_gets_a_graph_and_inputs_for_it_and_its_result_is_what_runs():
    def negating(graph_module, example_inputs):
        assert len(graph_module.graph.find_nodes(op="placeholder")) == len(example_inputs) == 2
        return lambda *args: [-each for each in graph_module(*args)]

    assert whole(lambda a, b: a + b, negating)(torch.ones(1), torch.ones(1)) == -2


@pytest.mark.parametrize("settings", [{"mode": "fast"}, {"options": {"unroll": 2}}])
def test_a_callable_gets_the_mode_or_the_options(settings):
    received = {}

    def backend(graph_module, example_inputs, **kwargs):
        received.update(kwargs)
        return graph_module

    whole(lambda x: x + 1, backend, **settings)(torch.ones(1))
    assert received == settings


def test_no_graph_is_made_of_pure_python():
    graphs = Graphs()
    assert whole(lambda words: sorted(words), graphs)(["b", "a"]) == ["a", "b"]
    assert graphs == []


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"backend": "indutcor"}, RuntimeError, "indutcor"),
        ({"backend": 3}, TypeError, "name or a callable"),
        ({"mode": "fastest"}, RuntimeError, "fastest"),
        ({"options": {"no_such_option": 1}}, RuntimeError, "no_such_option"),
        ({"mode": "max-autotune", "options": {}}, ValueError, "not both"),
    ],
)
def test_bad_settings_are_rejected_before_any_call(settings, error, message):
    with pytest.raises(error, match=message):
        tracer.compile(torch.sin, **settings)


def test_a_backend_must_return_a_callable():
    with pytest.raises(tracer.BackendError, match="not callable"):
        whole(lambda x: x + 1, lambda graph, inputs: None)(torch.ones(1))


def test_without_a_cxx_compiler_the_default_backend_names_the_way_out(tmp_path):
    program = "import torch, tracer; tracer.compile(lambda x: x.sin() + 1)(torch.ones(2))"
    environment = {"CXX": str(tmp_path / "absent"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    finished = subprocess.run(
        [sys.executable, "-c", program],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    last_line = finished.stderr.splitlines()[-1]
    assert last_line.startswith("tracer.errors.BackendError")
    assert "C++ compiler" in last_line
    assert 'backend="eager"' in last_line


def test_an_operation_that_changes_nothing_still_gives_a_new_tensor():
    def copies(x):
        total = torch.zeros_like(x)
        total += x
        return x + 0, x * 1, sum([x]), total, x.clone(), torch.cat([x]), x.double().float(), x**1, x.repeat(1)

    x = torch.ones(3)
    tensors = [x, *whole(copies, "inductor")(x)]
    assert len({tensor.data_ptr() for tensor in tensors}) == len(tensors)


def test_an_operation_with_no_fake_kernel_runs_unfused():
    x = torch.randn(3, 3)
    torch.testing.assert_close(whole(torch.geqrf, "aot_eager")(x), torch.geqrf(x))
