"""The `Trainer` of transformers, and its models with flex attention."""

import pytest
import torch

import tracer
from tests.backend.support import Fusing, name_of
from tests.tracer.support import Graphs, whole

transformers = pytest.importorskip("transformers")

STEPS = 4


def llama(attention="sdpa", layers=1):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=32,
        hidden_size=32,
        intermediate_size=16,
        num_hidden_layers=layers,
        num_attention_heads=2,
        num_key_value_heads=1,
        attn_implementation=attention,
    )
    return transformers.LlamaForCausalLM(config)


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_model_that_checkpoints_its_layers_is_one_graph(is_reentrant):
    def gradients(jit):
        model, tokens = llama(layers=2).train(), torch.arange(6)[None]
        model.activation_checkpointing_enable({"use_reentrant": is_reentrant})
        jit(model)(tokens, labels=tokens, use_cache=False).loss.backward()
        return [each.grad for each in model.parameters()]

    torch.testing.assert_close(gradients(lambda model: whole(model, "aot_eager")), gradients(lambda model: model))


def trainer_of(model, directory):
    pytest.importorskip("accelerate")
    tokens = torch.randint(32, (4 * STEPS, 6), generator=torch.Generator().manual_seed(1))
    rows = [{"input_ids": row, "labels": row, "source": "the model takes no such column"} for row in tokens]
    arguments = transformers.TrainingArguments(
        directory,
        max_steps=STEPS,
        save_steps=STEPS // 2,
        logging_steps=1,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        optim="sgd",
        learning_rate=0.5,
        use_cpu=True,
        report_to="none",
        disable_tqdm=True,
    )
    return transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows[:4])


def losses_of(trainer):
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


def test_the_trainer_trains_saves_and_resumes_a_compiled_model(tmp_path):
    plain = trainer_of(llama(), tmp_path / "plain")
    plain.train()

    backend = Fusing()
    compiled = trainer_of(whole(llama(), backend), tmp_path / "compiled")
    compiled.train()
    torch.testing.assert_close(losses_of(compiled), losses_of(plain), rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(compiled.model.state_dict(), plain.model.state_dict())
    assert backend.runs >= 2 * STEPS

    runs_before = backend.runs
    resumed = trainer_of(whole(llama(), backend), tmp_path / "resumed")
    resumed.train(resume_from_checkpoint=str(tmp_path / "compiled" / f"checkpoint-{STEPS // 2}"))
    torch.testing.assert_close(resumed.model.state_dict(), plain.model.state_dict())
    assert backend.runs - runs_before >= STEPS

    resumed.save_model(tmp_path / "final")
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "final")
    assert loaded.config.architectures == ["LlamaForCausalLM"]
    torch.testing.assert_close(loaded.state_dict(), plain.model.state_dict())


def test_the_trainer_evaluates_a_compiled_model_in_graphs(tmp_path):
    graphs = Graphs()
    losses = [trainer_of(model, tmp_path).evaluate()["eval_loss"] for model in (whole(llama(), graphs), llama())]
    assert losses[0] == pytest.approx(losses[1])
    assert (len(graphs), graphs.runs) == (1, 1)


def test_generate_on_a_compiled_model_runs_graphs():
    graphs, prompt = Graphs(), torch.tensor([[3, 4, 5]])
    settings = {"max_new_tokens": 6, "min_new_tokens": 6, "do_sample": False}
    tokens = tracer.compile(llama().eval(), backend=graphs).generate(prompt, **settings)
    assert torch.equal(tokens, llama().eval().generate(prompt, **settings))
    assert graphs.runs >= 6
    assert len(graphs) <= 3


@torch.no_grad()
def test_a_llama_with_flex_attention_is_one_graph():
    graphs, reference = Graphs(), llama("eager", layers=2).eval()
    compiled = whole(llama("flex_attention", layers=2).eval(), graphs)
    for tokens in torch.randint(32, (2, 2, 8)):
        torch.testing.assert_close(compiled(tokens).logits, reference(tokens).logits)
    (graph,) = graphs
    assert sum(name_of(node) == "flex_attention" for node in graph.graph.nodes) == 2
    assert graphs.runs == 2


@torch.no_grad()
def test_a_block_mask_follows_the_padding_with_no_new_capture():
    """transformers branches on whether there is any padding, which is one break."""
    graphs, reference, counts = Graphs(), llama("eager").eval(), []
    compiled = tracer.compile(llama("flex_attention").eval(), backend=graphs)
    for padding in (1, 3):
        tokens, mask = torch.randint(32, (2, 8)), torch.ones(2, 8, dtype=torch.long)
        mask[0, 1 : 1 + padding] = 0
        torch.testing.assert_close(compiled(tokens, mask).logits, reference(tokens, mask).logits)
        counts.append(len(graphs))
    assert counts == [2, 2]
    assert "flex_attention" in map(name_of, graphs[1].graph.nodes)


@torch.no_grad()
def test_flex_attention_in_a_llama_reaches_a_fusing_backend():
    backend, tokens = Fusing(), torch.randint(32, (2, 8))
    logits = whole(llama("flex_attention").eval(), backend)(tokens).logits
    torch.testing.assert_close(logits, llama("eager").eval()(tokens).logits)
    assert any(name_of(node) == "flex_attention" for graph in backend.forwards for node in graph.graph.nodes)
