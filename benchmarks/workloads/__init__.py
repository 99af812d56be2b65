"""Programs that are timed whole, on Inductor, each in a new process. Importing one imports no compiler."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from benchmarks.measuring import Function


@dataclasses.dataclass(frozen=True)
class Workload:
    function: Function
    args: Sequence[Any] = ()
    loss: Callable[[Any], torch.Tensor] | None = None
    """If given, each call is followed by a backward pass from this function of its result."""
    parameters: Sequence[torch.Tensor] = ()
    """What a step changes, or gives gradients to."""
    blocks: Sequence[nn.Module] = ()
    """What one would compile by hand, for regional compilation."""
    is_one_graph: bool = True

    def step(self, function: Function) -> Any:
        """`function` is `self.function`, or a compiled form of it."""
        if self.loss is None:
            return function(*self.args)
        for parameter in self.parameters:
            parameter.grad = None
        result = function(*self.args)
        self.loss(result).backward()
        return result

    def state(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """No gradient counts as zeros, which torch.compile gives in its place."""
        return [(each, torch.zeros_like(each) if each.grad is None else each.grad) for each in self.parameters]
