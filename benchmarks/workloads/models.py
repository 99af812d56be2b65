"""Models, built for a number of layers and a width. Each imports its library, which takes seconds, when it is built."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.workloads import Workload

_VOCABULARY = 1000


def _first(output: Any) -> Tensor:
    return output if isinstance(output, Tensor) else output[0]


def _workload(model: nn.Module, x: Tensor, blocks: Iterable[nn.Module], trains: bool) -> Workload:
    model.train(trains).requires_grad_(trains)
    if not trains:
        return Workload(model, [x], blocks=list(blocks))
    return Workload(model, [x], lambda output: _first(output).sin().sum(), list(model.parameters()), list(blocks))


def language_model(kind: str, layers: int, width: int, has_head: bool = False, **settings: Any) -> nn.Module:
    import transformers

    sizes = {"hidden_size": width, "intermediate_size": 2 * width, "num_hidden_layers": layers}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": width // 4}
    off = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0, "use_cache": False, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(kind, vocab_size=_VOCABULARY, **sizes | heads | off | settings)
    return (transformers.AutoModelForCausalLM if has_head else transformers.AutoModel).from_config(config)


def tokens(width: int) -> Tensor:
    """Wider models get longer sequences."""
    return torch.randint(1, _VOCABULARY, (2, max(16, width // 4)))


def transformer(kind: str, layers: int, width: int, trains: bool = False) -> Workload:
    """The loss is of the last hidden state, so BERT's pooled output is unused."""
    model = language_model(kind, layers, width)
    blocks = max((each for each in model.modules() if isinstance(each, nn.ModuleList)), key=len)
    return _workload(model, tokens(width), blocks, trains)


def loss_logits_and_cache(layers: int, width: int) -> Workload:
    model = language_model("llama", layers, width, has_head=True, use_cache=True)

    def forward(ids: Tensor) -> Any:
        output = model(ids, labels=ids)
        return output.loss, output.logits, [(each.keys, each.values) for each in output.past_key_values.layers]

    return Workload(forward, [tokens(width)], _first, list(model.parameters()))


def checkpointed(layers: int, width: int) -> Workload:
    model = language_model("llama", layers, width)
    model.activation_checkpointing_enable()
    return _workload(model, tokens(width), (), True)


def _images(width: int) -> Tensor:
    side = max(64, width // 4)
    return torch.randn(2, 3, side, side)


def _depths(layers: int) -> list[int]:
    return [2, 2, max(2, layers - 6), 2]


def convnext(layers: int, width: int) -> Workload:
    import timm

    dims = [width * scale // 4 for scale in (1, 2, 4, 8)]
    model = timm.create_model("convnext_tiny", depths=_depths(layers), dims=dims, ls_init_value=0.1)
    return _workload(model, _images(width), (block for stage in model.stages for block in stage.blocks), False)


def resnet(layers: int, width: int) -> Workload:
    from torchvision.models.resnet import Bottleneck, ResNet

    model = ResNet(Bottleneck, _depths(layers), width_per_group=width // 8)
    blocks = [each for each in model.modules() if isinstance(each, Bottleneck)]
    for block in blocks:
        nn.init.constant_(block.bn3.weight, 0.1)  # or hundreds of untrained blocks overflow
    return _workload(model, _images(width), blocks, False)


def no_repeats(width: int) -> Workload:
    """No two of its layers are of one class."""
    model = nn.Sequential(
        *(nn.Conv2d(3, width // 4, 5, 2), nn.BatchNorm2d(width // 4), nn.SiLU(), nn.AvgPool2d(2)),
        *(nn.ConvTranspose2d(width // 4, width // 2, 2), nn.GroupNorm(4, width // 2), nn.Mish(), nn.PixelShuffle(2)),
        *(nn.AdaptiveAvgPool2d(8), nn.Flatten(2), nn.Conv1d(width // 8, width // 2, 3, padding=1), nn.Softplus()),
        *(nn.TransformerEncoderLayer(64, 4, width, 0.0, "gelu", batch_first=True), nn.GLU(), nn.RMSNorm(32)),
        *(nn.Linear(32, 10), nn.LogSoftmax(-1)),
    )
    return _workload(model, _images(width), (), True)
