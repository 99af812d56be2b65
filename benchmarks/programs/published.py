"""Architectures from model libraries, as the sweep builds them, in eval mode."""

import functools
from typing import Any

from torch import Tensor

from benchmarks.programs.catalog import Case, Kind, Program

SAMPLE = (
    *(f"transformers:{name}" for name in ("roberta", "gpt_neox", "qwen3", "mixtral", "bart", "dinov2")),
    *(f"timm:{name}" for name in ("beit_base_patch16_224", "ghostnet_050", "poolformer_s12")),
    *(f"torchvision:{name}" for name in ("densenet", "mobilenet_v2", "squeezenet1_1")),
)


def program(name: str) -> Program:
    return Program(name, 1, Kind.PUBLISHED, functools.partial(_build, name))


def _build(name: str, _: int) -> Case:
    from benchmarks.sweep.architectures import architectures  # the libraries take seconds to import

    model, inputs = next(each for each in architectures() if str(each) == name).build()
    model.eval()

    def predict(inputs: dict[str, Any]) -> Tensor:
        outputs = model(**inputs)
        return outputs if isinstance(outputs, Tensor) else outputs[0]

    predict(inputs)  # so that neither compiler pays for the libraries' lazy imports
    return Case(predict, [(inputs,)])
