"""One node of autograd for a compiled piece, which behaves as the piece's own operations would.

Its backward pass reads no tensor that the program may have changed, unless plain autograd would read it too. To be
differentiated again, it runs the piece once more, unfused.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from tracer import internals
from tracer.backend.kernels import Kernel
from tracer.backend.templates import Template
from tracer.graph import modes
from tracer.graph.behaviour import storage_of

_MOST_BYTES_TO_COPY = 1 << 16


@dataclasses.dataclass(eq=False)
class Differentiable:
    """A kernel at one place in a graph. What to copy is learned from its first run."""

    template: Template
    kernel: Kernel
    sizes: tuple[int, ...]
    unprotected: Collection[int]  # positions among the inputs, and then the outputs
    gives_gradient: Sequence[bool]
    saved_outputs: Sequence[int]
    can_redraw: bool

    def __post_init__(self) -> None:
        self.count, self.is_settled = len(self.gives_gradient), False
        self.constants = [position for position, gives in enumerate(self.gives_gradient) if not gives]
        self.generators = [torch.default_generator] * self.template.is_random
        if self.template.is_random and torch.cuda.is_initialized():
            self.generators.append(torch.cuda.default_generators[torch.cuda.current_device()])
        self.has_hooks = internals.top_saved_tensor_hooks(False) is not None
        self.shared_gradients: list[int] | None = None
        self.settings = modes.present()

    def __call__(self, *inputs: Any) -> Sequence[torch.Tensor]:
        return _apply(self, *inputs)

    def settle(self, inputs: Sequence[Any], results: Sequence[Any]) -> None:
        slots, ends = self.template.key.slots, [*inputs, *results[: self.count]]
        exposed = {storage_of(ends[position]) for position in self.unprotected}
        saved = range(self.count, len(results))
        self.saved_tensors = [position for position in saved if isinstance(results[position], torch.Tensor)]
        self.copied = [position for position in self.saved_tensors if storage_of(results[position]) in exposed]
        self.views = [position for position in range(self.count) if results[position]._is_view()]
        tensors = [position for position, slot in enumerate(slots) if slot.dims is not None]
        unused = [] if self.saved_tensors else tensors  # then no gradient depends on their values
        self.blanks = {at: inputs[at].detach().new_zeros(()).expand(inputs[at].shape) for at in unused}
        self.safe = [position for position in tensors if position not in (*self.unprotected, *unused)]
        unsafe = [position for position in tensors if position in self.unprotected and position not in unused]
        is_small = [type(each) is torch.Tensor and each.nbytes <= _MOST_BYTES_TO_COPY for each in inputs]
        self.cloned = [position for position in unsafe if is_small[position]]
        self.held = [position for position in unsafe if not is_small[position]]
        self.kinds = [(output.dtype, output.device) for output in results[: self.count]]
        self.is_settled = True


class FusedPiece(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, piece: Differentiable, *inputs: Any) -> tuple[torch.Tensor, ...]:
        if piece.generators:
            ctx.random_states = [(generator, generator.get_state()) for generator in piece.generators]
        results = list(piece.kernel.forward([*inputs, *piece.sizes]))
        if not piece.is_settled:
            piece.settle(inputs, results)
        for position in piece.copied:
            results[position] = _copy(results[position])
        for position in piece.views:  # autograd would not let the program write to a view that was made here
            results[position] = results[position].detach()
        outputs = results[: piece.count]
        if piece.constants:
            ctx.mark_non_differentiable(*[outputs[position] for position in piece.constants])

        # An input that the program may change cannot be saved. A copy is, with its history, or its version is noted.
        others = [each if type(each) is int else None for each in inputs]
        ctx.held = [(at, inputs[at], None if inputs[at].is_inference() else inputs[at]._version) for at in piece.held]
        kept = [*map(results.__getitem__, piece.saved_tensors), *map(inputs.__getitem__, piece.safe)]
        if piece.cloned:
            internals.set_grad_enabled(True)
            kept += [_copy(inputs[position]) for position in piece.cloned]
            internals.set_grad_enabled(False)
        ctx.save_for_backward(*kept, *map(outputs.__getitem__, piece.saved_outputs))
        for position in piece.saved_tensors:
            results[position] = None
        ctx.piece, ctx.other_inputs, ctx.other_results = piece, others, results[piece.count :]
        ctx.set_materialize_grads(False)
        if piece.count > 1:
            ctx.shapes = [output.shape for output in outputs]
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *given: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        piece: Differentiable = ctx.piece
        if all(each is None for each in given):
            return (None,) * (1 + len(ctx.other_inputs))
        return (None, *(_replay if torch.is_grad_enabled() else _run_backward)(ctx, piece, list(given)))


_apply: Callable[..., Sequence[torch.Tensor]] = super(torch.autograd.Function, FusedPiece).apply


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    """With the same strides, which a kernel relies on."""
    if tensor.is_contiguous() and 1 not in tensor.shape:
        return tensor.clone()
    extent = 1 + sum([(size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True)])
    return tensor.as_strided((extent if tensor.numel() else 0,), (1,)).clone().as_strided(tensor.shape, tensor.stride())


def _saved(ctx: Any) -> Sequence[Any]:
    """Operations that save nothing can go backward again and again."""
    return ctx.saved_tensors if ctx.piece.saved_tensors or ctx.piece.saved_outputs else ()


def _run_backward(ctx: Any, piece: Differentiable, gradients: list[torch.Tensor | None]) -> list[torch.Tensor | None]:
    saved = list(ctx.other_results)
    for position, tensor in zip(piece.saved_tensors, _saved(ctx), strict=False):
        saved[position - piece.count] = tensor
    tensor = None
    is_last = bool(piece.saved_tensors) and not internals.keeps_graph()
    if is_last:
        ctx.maybe_clear_saved_tensors()
        ctx.held = ()
    if piece.count > 1:
        for position, gradient in enumerate(gradients):
            if gradient is None and piece.gives_gradient[position]:
                dtype, device = piece.kinds[position]
                gradients[position] = torch.zeros(ctx.shapes[position], dtype=dtype, device=device)
    results = [*piece.kernel.backward(saved, gradients, is_last and not piece.has_hooks)[: len(ctx.other_inputs)]]
    if piece.shared_gradients is None:
        piece.shared_gradients = _sharing_memory(results)
    for position in piece.shared_gradients:  # or two leaves could end up with one `grad`
        results[position] = results[position].clone()
    return results


def _sharing_memory(gradients: list[torch.Tensor | None]) -> list[int]:
    first: dict[int, torch.Tensor] = {}
    found = [(position, each) for position, each in enumerate(gradients) if each is not None]
    return [position for position, each in found if first.setdefault(storage_of(each), each) is not each]


def _replay(ctx: Any, piece: Differentiable, gradients: list[torch.Tensor | None]) -> list[torch.Tensor | None]:
    is_changed = any(version is not None and tensor._version != version for _, tensor, version in ctx.held)
    if is_changed or (piece.template.is_random and not piece.can_redraw):
        cause = "an input has been written to since" if is_changed else "the backend drew its own random numbers"
        raise RuntimeError(f"`create_graph=True` runs a compiled forward pass again, and cannot, because {cause}")
    slots, inputs = piece.template.key.slots, list(ctx.other_inputs)
    saved = _saved(ctx)[len(piece.saved_tensors) :]
    for position, tensor in [*zip([*piece.safe, *piece.cloned], saved, strict=False), *[each[:2] for each in ctx.held]]:
        inputs[position] = tensor if slots[position].requires_grad else tensor.detach()
    for position, blank in piece.blanks.items():
        inputs[position] = blank.clone().requires_grad_(slots[position].requires_grad)
    wanted = [position for position, slot in enumerate(slots) if slot.requires_grad and inputs[position].requires_grad]
    real_outputs, diverted = saved[len(saved) - len(piece.saved_outputs) :], [None] * len(piece.saved_outputs)
    # The gradient stops at these, and so runs no hook of an input's.
    starts = [inputs[position].view_as(inputs[position]) for position in wanted]
    starts = _Bridge.apply(diverted, *real_outputs, *starts) if diverted else starts
    for position, start in zip(wanted, starts, strict=True):
        inputs[position] = start
    with modes.applied(piece.settings), contextlib.ExitStack() as stack:
        for generator, state in getattr(ctx, "random_states", ()):
            stack.callback(generator.set_state, generator.get_state())
            generator.set_state(state)
        outputs = piece.template.unfused(*inputs)
    pairs = [pair for pair in zip(outputs, gradients, strict=True) if pair[1] is not None and pair[0].requires_grad]
    results: list[torch.Tensor | None] = [None] * len(inputs)
    if pairs and wanted:
        roots, seeds = zip(*pairs, strict=True)
        found = torch.autograd.grad(roots, starts, seeds, create_graph=True, allow_unused=True)
        for position, gradient in zip(wanted, found, strict=True):
            results[position] = gradient
    for index, output in enumerate(map(outputs.__getitem__, piece.saved_outputs)):
        output.grad_fn.register_prehook(functools.partial(_divert, diverted, index, output.output_nr))
    return results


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
