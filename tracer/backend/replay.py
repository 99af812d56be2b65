"""Runs a fused piece once more, unfused, so that its gradients have a history and can be differentiated in turn."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tracer.backend.saving import Keeper
from tracer.backend.templates import Template
from tracer.graph import modes


class Replay:
    def __init__(self, template: Template, can_redraw: bool) -> None:
        self._template, self._can_redraw, self._settings = template, can_redraw, modes.present()
        self.generators = [torch.default_generator] * template.is_random
        if template.is_random and torch.cuda.is_initialized():
            self.generators.append(torch.cuda.default_generators[torch.cuda.current_device()])

    def is_faithful(self, ctx: Any) -> bool:
        """Whether it would draw the same numbers, and the inputs that were too large to copy are as they were."""
        is_changed = any(version is not None and tensor._version != version for _, tensor, version in ctx.held)
        return not is_changed and (self._can_redraw or not self.generators)

    def run(
        self, ctx: Any, kept: dict[int, torch.Tensor], wanted: Callable[[int], bool], seeds: list[Any]
    ) -> list[Any]:
        keeper: Keeper = ctx.piece.keeper
        slots, inputs = self._template.key.slots, ctx.others[: keeper.first_output]
        known = kept | {position: tensor for position, tensor, _ in ctx.held}
        for at in keeper.inputs:
            tensor = known[at] if at in known else keeper.blank(at).requires_grad_(slots[at].requires_grad)
            # The gradient stops at this alias, and runs no hook of an input's. `view_as` would let two share a `grad`.
            inputs[at] = tensor[...] if slots[at].requires_grad else tensor.detach()
        starts = [position for position in keeper.inputs if inputs[position].requires_grad]
        real = {at - keeper.first_output: kept[at] for at in keeper.outputs if at in kept and kept[at].requires_grad}
        diverted = [None] * len(real)
        bridged = _Bridge.apply(diverted, *real.values(), *map(inputs.__getitem__, starts)) if real else ()
        for position, start in zip(starts, bridged, strict=False):
            inputs[position] = start
        outputs = self._forward(inputs, getattr(ctx, "random_states", ()))
        given = {end: seed for end, seed in zip(outputs, seeds, strict=True) if seed is not None and end.requires_grad}
        asked = {position: inputs[position] for position in starts if wanted(position)}
        grad = functools.partial(torch.autograd.grad, create_graph=True, allow_unused=True)
        gradients = grad([*given], [*asked.values()], [*given.values()]) if given and asked else ()
        for index, output in enumerate(map(outputs.__getitem__, real)):
            output.grad_fn.register_prehook(functools.partial(_divert, diverted, index, output.output_nr))
        return [*map(dict(zip(asked, gradients, strict=False)).get, range(len(inputs)))]

    def _forward(self, inputs: list[Any], random_states: Sequence[torch.Tensor]) -> Sequence[Any]:
        with modes.applied(self._settings), contextlib.ExitStack() as stack:
            for generator, state in zip(self.generators, random_states, strict=True):
                stack.callback(generator.set_state, generator.get_state())
                generator.set_state(state)
            return self._template.unfused(*inputs)


class _Bridge(torch.autograd.Function):
    """Before a replay. What a later pass brings to a recomputed output goes to the real one, with its hooks."""

    @staticmethod
    def forward(ctx: Any, diverted: list[Any], *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ctx.diverted = diverted
        ctx.set_materialize_grads(False)
        return tensors[len(diverted) :]

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        diverted, ctx.diverted[:] = [*ctx.diverted], [None] * len(ctx.diverted)
        return None, *diverted, *gradients


def _divert(diverted: list[Any], index: int, position: int, gradients: tuple[Any, ...]) -> tuple[Any, ...]:
    diverted[index] = gradients[position]
    return *gradients[:position], None, *gradients[position + 1 :]
