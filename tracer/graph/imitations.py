"""What to run on stand-ins in place of the few operations that torch's fake kernels lack or get wrong."""

import functools
from collections.abc import Callable
from typing import Any

import torch


def _pack(original: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[torch.Tensor, torch.Tensor]:
    data, batch_sizes = original(*args, **kwargs)
    return data, torch.empty(batch_sizes.shape, dtype=torch.int64, device="cpu")


def _pad(
    original: object, data: torch.Tensor, batch_sizes: torch.Tensor, batch_first: bool, fill: float, length: int
) -> Any:
    batch: Any = batch_sizes[0].item()
    lengths = batch_sizes.new_empty(batch)
    padded = data.sum(0).expand(length, batch, *data.shape[1:]).clone()
    return padded.transpose(0, 1) if batch_first else padded, lengths


def _recur(original: Callable[..., Any], data: torch.Tensor, second: Any, *args: Any) -> Any:
    """On a packed sequence, the results have these shapes, and depend on all the operands."""
    if not isinstance(second, torch.Tensor) or second.is_floating_point():
        return original(data, second, *args)
    hidden, weights, _, _, dropout, is_training, is_bidirectional = args
    states = hidden if isinstance(hidden, (tuple, list)) else [hidden]
    second[0].item()
    sums = torch.stack([each.sum() for each in (data, *states, *weights)])
    link = torch.nn.functional.dropout(sums, dropout, is_training).sum()
    output = link.expand(data.size(0), states[0].size(2) * (1 + is_bidirectional)).clone()
    return output, *[state + link for state in states]


def _margin_loss(original: Callable[..., Any], scores: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    loss = original(scores, *args, **kwargs)
    return loss if scores.dim() > 1 or not loss.dim() else loss.sum()


def _covariance(original: object, input: torch.Tensor, correction: int = 1, **weights: torch.Tensor | None) -> Any:
    rows = torch.atleast_2d(input)
    scale: Any = sum([each.sum() for each in weights.values() if each is not None], rows.new_ones(()))
    scale.item()
    return (rows @ rows.T * scale / 2).squeeze()


def _ctc_loss(original: object, log_probs: torch.Tensor, *others: Any, reduction: int = 1, **options: Any) -> Any:
    log_probs.sum().item()
    return log_probs.sum() if (*others[4:], reduction)[0] else log_probs.sum((0, -1))


def _restride(original: Callable[..., Any], tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    tensor.untyped_storage().resize_(1 << 48)  # a real one may be a part of more
    return original(tensor, *args, **kwargs)


_IMITATIONS: dict[str, Callable[..., Any]] = {
    **{"_pack_padded_sequence": _pack, "_pad_packed_sequence": _pad, "as_strided_": _restride},
    **{"multilabel_margin_loss": _margin_loss, "ctc_loss": _ctc_loss, "cov": _covariance, "corrcoef": _covariance},
    **dict.fromkeys(("lstm", "gru", "rnn_tanh", "rnn_relu"), _recur),
}


def for_stand_ins(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    return functools.partial(_IMITATIONS[name], function) if name in _IMITATIONS else function
