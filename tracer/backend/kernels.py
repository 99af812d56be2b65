"""The two forms that a compiled piece has. Both take their inputs in a list, which they may empty."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch.autograd.graph import get_gradient_edge, saved_tensors_hooks

from tracer import internals


class Kernel(Protocol):
    def forward(self, inputs: list[Any]) -> Sequence[Any]:
        """The outputs, and then all that `backward` needs."""

    def backward(self, saved: list[Any], gradients: list[torch.Tensor | None], is_last: bool) -> Sequence[Any]:
        """A gradient or None for each input. `is_last` tells that nothing else will read what was saved."""


class BlackBox:
    """Whatever a backend returned. Its own autograd history is kept apart, and what that saves is taken out of it."""

    def __init__(self, compiled: Callable[..., Any], requires_grad: Sequence[bool]) -> None:
        self.compiled = compiled
        self._positions = [position for position, is_needed in enumerate(requires_grad) if is_needed]
        self._count = len(requires_grad)

    def forward(self, inputs: list[Any]) -> Sequence[Any]:
        if not self._positions:
            outputs: Sequence[Any] = self.compiled(*inputs)
            return outputs
        inputs = [each.detach() if isinstance(each, torch.Tensor) else each for each in inputs]
        leaves = [inputs[position].requires_grad_() for position in self._positions]
        saved: list[torch.Tensor] = []

        def pack(tensor: torch.Tensor) -> int:
            saved.append(tensor.detach())
            return len(saved) - 1

        with torch.enable_grad(), saved_tensors_hooks(pack, saved.__getitem__):
            outputs = self.compiled(*inputs)
            ends = [get_gradient_edge(each) if each.requires_grad else None for each in outputs]
            starts = [*map(get_gradient_edge, leaves)]
        results = [*(each.detach() for each in outputs), (ends, starts, saved), *saved]
        saved.clear()
        for leaf in leaves:  # which the history holds on to
            leaf.data = leaf.new_empty(0)
        return results

    def backward(self, saved: list[Any], gradients: list[torch.Tensor | None], is_last: bool) -> Sequence[Any]:
        (ends, starts, unpacked), *unpacked[:] = saved
        given = [(end, each) for end, each in zip(ends, gradients, strict=True) if end is not None and each is not None]
        results: list[torch.Tensor | None] = [None] * self._count
        try:
            if given:  # the history holds no tensor, and is retained for any later pass that needs none
                roots, seeds = zip(*given, strict=True)
                with internals.functorch_config.patch(donated_buffer=False):
                    found = torch.autograd.grad(roots, starts, seeds, retain_graph=True, allow_unused=True)
                for position, each in zip(self._positions, found, strict=True):
                    results[position] = each
        finally:
            unpacked.clear()
        return results
