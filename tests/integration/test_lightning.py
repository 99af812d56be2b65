"""Lightning trains, saves and resumes a compiled model."""

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import tracer
from tests.backend.support import Fusing, name_of
from tests.tracer.support import Graphs, small_model

lightning = pytest.importorskip("lightning.pytorch")

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:lightning")

BATCHES = 3


class Regressor(lightning.LightningModule):
    """It has no `forward`: each step calls the submodule."""

    def __init__(self, rate=0.05):
        super().__init__()
        self.save_hyperparameters()
        self.net = small_model()

    def loss(self, batch):
        x, y = batch
        return nn.functional.mse_loss(self.net(x), y)

    def training_step(self, batch, batch_idx):
        loss = self.loss(batch)
        self.log("train", loss, on_epoch=True)
        return loss

    def validation_step(self, batch, batch_idx):
        self.log("validation", self.loss(batch))

    def predict_step(self, batch):
        return self.net(batch[0])

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), self.hparams.rate)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]


class Manual(Regressor):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx):
        optimizer = self.optimizers()
        optimizer.zero_grad()
        self.manual_backward(self.loss(batch))
        optimizer.step()


def data(batches=BATCHES):
    generator = torch.Generator().manual_seed(1)
    return DataLoader(TensorDataset(*[torch.randn(4 * batches, n, generator=generator) for n in (4, 2)]), batch_size=4)


def trainer(directory, epochs):
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    return lightning.Trainer(
        accelerator="cpu", max_epochs=epochs, default_root_dir=directory, num_sanity_val_steps=0, **quiet
    )


def fitted(model, directory, epochs, checkpoint=None):
    fitter = trainer(directory, epochs)
    fitter.fit(model, data(), data(), ckpt_path=checkpoint)
    return fitter


def with_compiled_net(model, **settings):
    model.net = tracer.compile(model.net, **settings)
    return model


@pytest.mark.parametrize("jit", [tracer.compile, with_compiled_net])
def test_training_that_is_saved_and_resumed_matches_plain_training(jit, tmp_path):
    backend, checkpoint = Fusing(), tmp_path / "first.ckpt"
    fitted(jit(Regressor(), backend=backend), tmp_path, 1).save_checkpoint(checkpoint)
    resumed, plain = jit(Regressor(), backend=backend), Regressor()
    runs_before = backend.runs
    results = [fitted(resumed, tmp_path, 2, checkpoint).callback_metrics, fitted(plain, tmp_path, 2).callback_metrics]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(resumed.state_dict(), plain.state_dict())
    assert backend.runs - runs_before >= 2 * BATCHES
    assert backend.backwards


def test_a_checkpoint_of_a_compiled_module_loads_into_a_plain_one(tmp_path):
    compiled = tracer.compile(Regressor(rate=0.01), backend="eager")
    fitted(compiled, tmp_path, 1).save_checkpoint(tmp_path / "model.ckpt")
    loaded = Regressor.load_from_checkpoint(tmp_path / "model.ckpt")
    assert loaded.hparams.rate == 0.01
    torch.testing.assert_close(loaded.state_dict(), compiled.state_dict())


def linear_layers_in(graphs):
    return [sum(name_of(node) == "linear" for node in graph.graph.nodes) for graph in graphs]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("cls", [Regressor, Manual])
def test_every_step_of_a_long_run_is_served_by_a_few_captures(cls, tmp_path):
    layers_run, graphs = [], []

    def backend(graph_module, example_inputs):
        graphs.append(graph_module)
        return lambda *args: layers_run.extend(linear_layers_in([graph_module])) or graph_module(*args)

    compiled, plain = tracer.compile(cls(), backend=backend), cls()
    for model in (compiled, plain):
        trainer(tmp_path, 3).fit(model, data(12))
    torch.testing.assert_close(compiled.state_dict(), plain.state_dict())
    assert sum(layers_run) == 2 * 3 * 12
    assert sum(linear_layers_in(graphs)) <= 2 * 3


def test_prediction_runs_graphs(tmp_path):
    graphs = Graphs()
    results = [
        trainer(tmp_path, 1).predict(m, data()) for m in (tracer.compile(Regressor(), backend=graphs), Regressor())
    ]
    torch.testing.assert_close(*results)
    assert (len(graphs), graphs.runs) == (1, BATCHES)
