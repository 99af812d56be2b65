"""The architectures, with random weights and configs as small as each allows."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import timm
import torch
import torchao.quantization
import torchvision
import transformers
from torch import nn

Built = tuple[nn.Module, dict[str, Any]]
"""A model, and the keyword arguments to call it with."""


@dataclasses.dataclass(frozen=True)
class Architecture:
    library: str
    name: str
    build: Callable[[], Built]

    def __str__(self) -> str:
        return f"{self.library}:{self.name}"


_LAYERS = dict(hidden_size=32, num_hidden_layers=2, num_attention_heads=4, intermediate_size=64)
_TOKENS = dict(vocab_size=64, pad_token_id=0, bos_token_id=1, eos_token_id=2)
_TEXT = _LAYERS | _TOKENS
_GROUPED = _TEXT | dict(num_key_value_heads=2, head_dim=8)
_GPT = _TOKENS | dict(n_embd=32, n_layer=2, n_head=4)
_BART = _TOKENS | dict(
    d_model=32,
    encoder_layers=2,
    decoder_layers=2,
    encoder_attention_heads=4,
    decoder_attention_heads=4,
    encoder_ffn_dim=64,
    decoder_ffn_dim=64,
)
_T5 = _TOKENS | dict(d_model=32, d_kv=8, d_ff=64, num_layers=2, num_heads=4)
_PATCHES = _LAYERS | dict(image_size=32, patch_size=8)

_ENCODERS = {
    "albert": _TEXT | dict(embedding_size=16),
    "bert": _TEXT,
    "deberta-v2": _TEXT,
    "distilbert": _TOKENS | dict(dim=32, n_layers=2, n_heads=4, hidden_dim=64),
    "electra": _TEXT | dict(embedding_size=16),
    "mpnet": _TEXT,
    "roberta": _TEXT,
}
_DECODERS = {
    "bloom": _TOKENS | dict(hidden_size=32, n_layer=2, n_head=4),
    "falcon": _TEXT,
    "gemma": _GROUPED,
    "gemma2": _GROUPED,
    "gpt2": _GPT,
    "gpt_neox": _TEXT,
    "gptj": _GPT | dict(rotary_dim=4),
    "jetmoe": _TEXT | dict(num_key_value_heads=2, kv_channels=8, num_local_experts=4, num_experts_per_tok=2),
    "llama": _GROUPED,
    "mistral": _GROUPED,
    "mixtral": _GROUPED | dict(num_local_experts=4),
    "olmo": _GROUPED,
    "opt": _TEXT | dict(ffn_dim=64, word_embed_proj_dim=32),
    "phi": _TEXT,
    "phi3": _GROUPED,
    "qwen2": _GROUPED,
    "qwen3": _GROUPED,
}
_TRANSLATORS = {"bart": _BART, "pegasus": _BART, "t5": _T5}
_IMAGE_ENCODERS = {
    "clip_vision_model": _PATCHES,
    "convnext": dict(num_stages=2, hidden_sizes=[8, 16], depths=[1, 1]),
    "dinov2": _PATCHES,
    "swin": dict(image_size=32, embed_dim=8, depths=[2, 2], num_heads=[2, 2], window_size=2),
    "vit": _PATCHES,
}

_SMALL_VIT = dict(img_size=64, embed_dim=32, depth=2, num_heads=4)
_TIMM: dict[str, dict[str, Any]] = {
    "beit_base_patch16_224": _SMALL_VIT,
    "convnext_atto": dict(depths=(1, 1, 1, 1), dims=(8, 16, 32, 64)),
    "deit_tiny_distilled_patch16_224": _SMALL_VIT,
    "eva02_tiny_patch14_224": _SMALL_VIT | dict(patch_size=16),
    "ghostnet_050": {},
    "mixer_s32_224": dict(img_size=64),
    "mobilenetv3_small_050": {},
    "mobilevit_xxs": {},
    "poolformer_s12": {},
    "regnety_002": {},
    "resnet10t": dict(channels=(8, 16, 32, 64)),
    "swin_tiny_patch4_window7_224": dict(img_size=64, embed_dim=8, depths=(2, 2), num_heads=(2, 2), window_size=4),
    "test_efficientnet": {},
    "test_nfnet": {},
    "vit_tiny_patch16_224": _SMALL_VIT,
}

_models = torchvision.models
_TORCHVISION: dict[str, Callable[..., nn.Module]] = {
    "densenet": functools.partial(_models.DenseNet, 4, (2, 2, 2), 8),
    "efficientnet_b0": _models.efficientnet_b0,
    "mnasnet0_5": _models.mnasnet0_5,
    "mobilenet_v2": functools.partial(_models.mobilenet_v2, width_mult=0.25),
    "resnet18": _models.resnet18,
    "shufflenet_v2_x0_5": _models.shufflenet_v2_x0_5,
    "squeezenet1_1": _models.squeezenet1_1,
    "swin": functools.partial(_models.SwinTransformer, [4, 4], 8, [2, 2], [2, 2], [4, 4]),
    "vit": functools.partial(_models.VisionTransformer, 64, 16, 2, 4, 32, 64),
}

_QUANTIZATIONS = {
    "llama_int8": torchao.quantization.Int8DynamicActivationInt8WeightConfig,
    "llama_int8_weight_only": torchao.quantization.Int8WeightOnlyConfig,
    "llama_int4_weight_only": functools.partial(torchao.quantization.IntxWeightOnlyConfig, torch.int4),
}


def _text() -> dict[str, Any]:
    mask = torch.ones(2, 8, dtype=torch.long)
    mask[1, 6:] = 0
    return {"input_ids": torch.randint(3, 64, (2, 8)), "attention_mask": mask}


def _text_pair() -> dict[str, Any]:
    return _text() | {"decoder_input_ids": torch.randint(3, 64, (2, 6))}


def _pixels() -> dict[str, Any]:
    return {"pixel_values": torch.randn(2, 3, 32, 32)}


def _from_config(auto: Any, name: str, settings: Any, inputs: Callable[[], Any]) -> Built:
    return auto.from_config(transformers.AutoConfig.for_model(name, **settings)), inputs()


def _classifier(make: Callable[..., nn.Module], *args: Any, **settings: Any) -> Built:
    return make(*args, num_classes=10, **settings), {"x": torch.randn(2, 3, 64, 64)}


def _frozen_llama(**settings: Any) -> Built:
    """Neither quantized weights nor flex attention on a CPU have a backward pass."""
    model, inputs = _from_config(transformers.AutoModelForCausalLM, "llama", _GROUPED | settings, _text)
    return model.requires_grad_(False), inputs


def _flex_llama() -> Built:
    """With no padding mask, on whose values transformers would branch."""
    model, inputs = _frozen_llama(attn_implementation="flex_attention")
    return model, {"input_ids": inputs["input_ids"]}


def _quantized_llama(config: Callable[[], Any]) -> Built:
    model, inputs = _frozen_llama()
    torchao.quantization.quantize_(model, config())
    return model, inputs


def architectures() -> Iterator[Architecture]:
    for auto, configs, inputs in (
        (transformers.AutoModelForMaskedLM, _ENCODERS, _text),
        (transformers.AutoModelForCausalLM, _DECODERS, _text),
        (transformers.AutoModelForSeq2SeqLM, _TRANSLATORS, _text_pair),
        (transformers.AutoModel, _IMAGE_ENCODERS, _pixels),
    ):
        for name, settings in configs.items():
            build = functools.partial(_from_config, auto, name, settings, inputs)
            yield Architecture("transformers", name, build)
    yield Architecture("transformers", "llama_flex_attention", _flex_llama)
    for name, config in _QUANTIZATIONS.items():
        yield Architecture("torchao", name, functools.partial(_quantized_llama, config))
    for name, settings in _TIMM.items():
        build = functools.partial(_classifier, timm.create_model, name, **settings)
        yield Architecture("timm", name, build)
    for name, make in _TORCHVISION.items():
        yield Architecture("torchvision", name, functools.partial(_classifier, make))
