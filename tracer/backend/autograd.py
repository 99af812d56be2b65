"""One node of autograd for a compiled piece, which behaves as the piece's own operations would."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tracer import internals
from tracer.backend.kernels import Kernel
from tracer.backend.replay import Replay
from tracer.backend.saving import Keeper, Saving
from tracer.graph.behaviour import storage_of

type Gradients = list[torch.Tensor | None]


@dataclasses.dataclass(eq=False)
class Differentiable:
    """A kernel at one place in a graph, for inputs of one size."""

    kernel: Kernel
    sizes: tuple[int, ...]
    saving: Saving
    gives_gradient: Sequence[bool]
    replay: Replay

    def __post_init__(self) -> None:
        self.count, self.is_settled = len(self.gives_gradient), False
        self.constants = [position for position, gives in enumerate(self.gives_gradient) if not gives]
        self.shared_gradients: list[int] | None = None

    def settle(self, inputs: Sequence[Any], results: Sequence[Any]) -> None:
        self.keeper = Keeper(self.saving, inputs, results, self.count)
        self.views = [position for position in range(self.count) if results[position]._is_view()]
        self.is_settled = True

    def go_back(self, saved: list[Any], gradients: Gradients, is_last: bool) -> Gradients:
        for position, gradient in enumerate(gradients):
            if gradient is None and self.gives_gradient[position]:
                gradients[position] = self.keeper.blank(self.keeper.first_output + position)
        results = [*self.kernel.backward(saved, gradients, is_last)[: self.keeper.first_output]]
        if self.shared_gradients is None:
            self.shared_gradients = _sharing_memory(results)
        for position in self.shared_gradients:  # or two leaves could end up with one `grad`
            results[position] = results[position].clone()
        return results


class FusedPiece(torch.autograd.Function):
    boxed_grads_call = True

    @staticmethod
    def forward(ctx: Any, piece: Differentiable, *inputs: Any) -> tuple[torch.Tensor, ...]:
        if piece.replay.generators:
            ctx.random_states = [generator.get_state() for generator in piece.replay.generators]
        results = list(piece.kernel.forward([*inputs, *piece.sizes]))
        if not piece.is_settled:
            piece.settle(inputs, results)
        for position in piece.views:  # autograd would not let the program write to a view that was made here
            results[position] = results[position].detach()
        outputs = results[: piece.count]
        if piece.constants:
            ctx.mark_non_differentiable(*[outputs[position] for position in piece.constants])
        ctx.piece = piece
        piece.keeper.keep(ctx, [*inputs, *results])
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, gradients: Gradients) -> tuple[torch.Tensor | None, ...]:
        piece: Differentiable = ctx.piece
        keeper = piece.keeper
        if all([each is None for each in gradients]):
            return (None,) * (1 + keeper.first_output)
        if torch.is_grad_enabled() or ctx.spared or not internals.is_whole_pass():
            return None, *_go_part_way(ctx, piece, gradients)
        saved = keeper.for_backward(ctx, ctx.saved_tensors if keeper.kept else ())
        return None, *piece.go_back(saved, gradients, keeper.release(ctx))


apply_piece: Callable[..., Sequence[torch.Tensor]] = super(torch.autograd.Function, FusedPiece).apply


def _go_part_way(ctx: Any, piece: Differentiable, gradients: Gradients) -> Gradients:
    """A pass that is after some gradients only, or that is to be differentiated itself."""
    keeper = piece.keeper
    wanted = keeper.wanted(ctx)
    kept, has_changed = keeper.for_part(ctx, wanted)
    saved = keeper.for_backward(ctx, [*kept.values()])
    if not torch.is_grad_enabled():
        del kept
        return piece.go_back(saved, gradients, keeper.release(ctx))
    with torch.no_grad():
        values = piece.go_back(saved, [*gradients], False)
    is_faithful = not has_changed and piece.replay.is_faithful(ctx)
    replayed = piece.replay.run(ctx, kept, wanted, gradients)
    return [*map(functools.partial(_with_history, is_faithful), values, replayed, strict=True)]


def _with_history(is_faithful: bool, value: Any, replayed: torch.Tensor | None) -> torch.Tensor | None:
    """The kernel's gradient, which is right even if the replay's inputs are no longer those of the call."""
    if replayed is None:
        return None
    gradient = replayed.clone()
    gradient.data = value
    if gradient.requires_grad and not is_faithful:
        gradient.register_hook(_refuse_second_derivative)
    return gradient


def _refuse_second_derivative(gradient: torch.Tensor) -> None:
    cause = "an input has been written to since, or the backend drew its own random numbers"
    raise RuntimeError(f"a second derivative runs a compiled forward pass again, and cannot, because {cause}")


def _sharing_memory(gradients: Gradients) -> list[int]:
    first: dict[int, torch.Tensor] = {}
    found = [(position, each) for position, each in enumerate(gradients) if each is not None]
    return [position for position, each in found if first.setdefault(storage_of(each), each) is not each]
