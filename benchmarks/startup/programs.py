"""Each program is built for a size, and gives a function that takes a compiler and returns a step to run."""

import dataclasses
from collections.abc import Callable
from typing import Any

import optree
import torch
from torch import nn

Function = Callable[..., Any]


@dataclasses.dataclass
class Workload:
    function: Function
    run: Callable[[Function], Any]
    """Takes `function`, or a compiled form of it, and gives a tensor."""
    blocks: list[nn.Module] = dataclasses.field(default_factory=list)
    """What one would compile by hand, for regional compilation."""


def _tree(leaves: int, width: int) -> dict[str, Any]:
    """Layers of a matrix and two vectors, in 26 shapes."""

    def layer(index: int) -> dict[str, torch.Tensor]:
        rows = width + 4 * (index % 13)
        return {"weight": torch.randn(rows, width), "bias": torch.randn(rows), "gain": torch.randn(rows)}

    return {f"layer{index}": layer(index) for index in range(leaves // 3)}


def lion(leaves: int, width: int) -> Workload:
    def step(params: Any, grads: Any, momenta: Any) -> Any:
        signs = optree.tree_map(lambda g, m: (0.9 * m + 0.1 * g).sign(), grads, momenta)
        momenta = optree.tree_map(lambda g, m: 0.99 * m + 0.01 * g, grads, momenta)
        return optree.tree_map(lambda p, s: p - 1e-3 * (s + 0.1 * p), params, signs), momenta

    trees = [_tree(leaves, width) for _ in range(3)]
    return Workload(step, lambda step: step(*trees)[0]["layer1"]["weight"])


def clipped_sgd(leaves: int, width: int) -> Workload:
    def step(params: Any, grads: Any, velocities: Any) -> Any:
        norm = sum(g.square().sum() for g in optree.tree_leaves(grads)) ** 0.5
        scale = (1 / (norm + 1e-6)).clamp(max=1)
        velocities = optree.tree_map(lambda v, g: 0.9 * v + g * scale, velocities, grads)
        return optree.tree_map(lambda p, v: p - 0.1 * v, params, velocities), velocities

    trees = [_tree(leaves, width) for _ in range(3)]
    return Workload(step, lambda step: step(*trees)[0]["layer1"]["weight"])


def adamw(leaves: int, width: int) -> Workload:
    params = [nn.Parameter(leaf) for leaf in optree.tree_leaves(_tree(leaves, width))]
    for param in params:
        param.grad = torch.randn_like(param)
    optimizer = torch.optim.AdamW(params, foreach=True)
    optimizer.step()

    def step() -> torch.Tensor:
        nn.utils.clip_grad_norm_(params, 1.0, foreach=True)
        optimizer.step()
        return params[1].detach()

    return Workload(step, lambda step: step())


def _model(model: nn.Module, inputs: dict[str, Any], blocks: Any, trains: bool) -> Workload:
    def run(compiled: Function) -> torch.Tensor:
        with torch.set_grad_enabled(trains):
            output = compiled(**inputs)
        result: torch.Tensor = output if isinstance(output, torch.Tensor) else output[0]
        if trains:
            model.zero_grad()
            result.square().mean().backward()
        return result

    return Workload(model.train(trains), run, list(blocks))


def _transformer(kind: str, trains: bool) -> Callable[[int, int], Workload]:
    def build(layers: int, width: int) -> Workload:
        import transformers

        sizes = {"hidden_size": width, "intermediate_size": 2 * width, "num_hidden_layers": layers, "vocab_size": 1000}
        heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": width // 4}
        off = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0, "use_cache": False, "pad_token_id": 0}
        config = transformers.AutoConfig.for_model(kind, **sizes, **heads, **off)
        model = transformers.AutoModel.from_config(config)
        blocks = max((each for each in model.modules() if isinstance(each, nn.ModuleList)), key=len)
        return _model(model, {"input_ids": torch.randint(1, 1000, (2, max(16, width // 4)))}, blocks, trains)

    return build


def _convnext(layers: int, width: int) -> Workload:
    import timm

    sizes = {"depths": (2, 2, layers - 6, 2), "dims": tuple(width * scale // 4 for scale in (1, 2, 4, 8))}
    model = timm.create_model("convnext_tiny", **sizes)
    blocks = [block for stage in model.stages for block in stage.blocks]
    return _model(model, {"x": torch.randn(2, 3, 64, 64)}, blocks, False)


def _resnet(layers: int, width: int) -> Workload:
    from torchvision.models import resnet

    model = resnet.ResNet(resnet.Bottleneck, [2, 2, layers - 6, 2], width_per_group=width // 8)
    blocks = [block for stage in (model.layer1, model.layer2, model.layer3, model.layer4) for block in stage]
    return _model(model, {"x": torch.randn(2, 3, 64, 64)}, blocks, False)


PROGRAMS: dict[str, tuple[Callable[[int, int], Workload], int]] = {
    "lion": (lion, 300),
    "clipped_sgd": (clipped_sgd, 600),
    "adamw": (adamw, 300),
    "mistral": (_transformer("mistral", False), 32),
    "mistral_training": (_transformer("mistral", True), 24),
    "bert_training": (_transformer("bert", True), 24),
    "gemma2": (_transformer("gemma2", False), 26),
    "convnext": (_convnext, 32),
    "resnet": (_resnet, 32),
}
"""Each with its usual number of leaves or layers."""
