"""The places at which a graph calls its pieces. Each is compiled when it is first reached, for the real inputs."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import torch

from tracer import exclusive, internals
from tracer.backend.autograd import Differentiable, apply_piece
from tracer.backend.kernels import Kernel
from tracer.backend.replay import Replay
from tracer.backend.saving import Saving
from tracer.backend.signatures import Signature, frozen_state, signature_of
from tracer.backend.templates import Template
from tracer.errors import BackendError
from tracer.graph.symbols import check_of

_warned: dict[Any, Any] = {}
_MOST_VARIANTS = 4  # for one signature, each under other assumptions about its sizes
_MOST_SIZES_TO_REMEMBER = 4096

Run = Callable[..., Sequence[Any]]


class Variant(NamedTuple):
    kernel: Kernel | None  # None if the backend cannot fuse the template
    assumed: str


class PieceCompiler(Protocol):
    @property
    def draws_as_plain(self) -> bool: ...

    def compile_piece(
        self, template: Template, signature: Signature, values: list[int], args: Sequence[Any]
    ) -> Variant: ...


@dataclasses.dataclass(eq=False)
class Shared:
    """A template with all that has been compiled from it, for every site that has it."""

    template: Template
    compiler: PieceCompiler
    variants: dict[Signature, list[Variant]] = dataclasses.field(default_factory=dict)

    def kernel_for(self, args: Sequence[Any], by_size: bool) -> tuple[Kernel | None, tuple[int, ...]]:
        """Also gives the sizes that the kernel takes after the template's inputs."""
        slots = self.template.key.slots
        signature, values = signature_of(slots, args, by_size)
        sizes = tuple(values[sum(slot.dims is None for slot in slots) :])
        variants = self.variants.setdefault(signature, [])
        for kernel, assumed in variants:
            if not values or check_of(assumed, len(values))(*values):
                return kernel, sizes
        if len(variants) >= _MOST_VARIANTS:
            warn_unfused(self.template, "its sizes keep asking for new kernels")
            return None, ()
        with exclusive.compiling():
            variants.append(self.compiler.compile_piece(self.template, signature, values, args))
        return variants[-1].kernel, sizes


@dataclasses.dataclass(eq=False)
class Site:
    shared: Shared
    saving: Saving
    gives_gradient: Sequence[bool]
    unsure: Sequence[int]  # the inputs whose sizes or strides may differ between calls
    by_size: bool
    needs_plain_errors: bool

    def __post_init__(self) -> None:
        self._runs: dict[object, Run] = {}  # by sizes
        self.run: Run = self._run_by_sizes if self.unsure else self._run_once
        if any(slot.is_frozen for slot in self.shared.template.key.slots):
            self._frozen: object = None
            self.run = self._run_frozen

    def _run_once(self, *args: Any) -> Sequence[Any]:
        run, results = self._bind(args)
        self.run = run
        return results

    def _run_frozen(self, *args: Any) -> Sequence[Any]:
        if (state := frozen_state(self.shared.template.key.slots, args)) != self._frozen:
            self._frozen, self._runs = state, {}
        return self._run_by_sizes(*args)

    def _run_by_sizes(self, *args: Any) -> Sequence[Any]:
        key = tuple([_sizes_of(args[position]) for position in self.unsure])
        run = self._runs.get(key)
        if run is not None:
            return run(*args)
        if len(self._runs) >= _MOST_SIZES_TO_REMEMBER:
            self._runs.clear()
        self._runs[key], results = self._bind(args)
        return results

    def _bind(self, args: Sequence[Any]) -> tuple[Run, Sequence[Any]]:
        """How to run the piece on inputs like these, and its results for them."""
        template = self.shared.template
        is_too_odd = _is_not_worth_a_kernel(template, args)
        kernel, sizes = (None, ()) if is_too_odd else self.shared.kernel_for(args, self.by_size)
        run = self._caller(kernel, sizes)
        state = torch.get_rng_state() if template.is_random else None
        try:
            results = run(*args)
        except Exception as error:
            if kernel is None or template.mutates or template.has_effects or internals.top_saved_tensor_hooks(False):
                raise
            if state is not None:
                torch.set_rng_state(state)
            run = self._caller(None, ())
            results = run(*args)
            warn_unfused(template, f"its kernel raised {error!r} where plain torch does not")
        return run, results

    def _caller(self, kernel: Kernel | None, sizes: tuple[int, ...]) -> Run:
        template = self.shared.template
        if kernel is None:
            return template.unfused
        if template.is_differentiable and not template.has_wrappers:
            replay = Replay(template, self.shared.compiler.draws_as_plain)
            piece = Differentiable(kernel, sizes, self.saving, self.gives_gradient, replay)
            run = functools.partial(apply_piece, piece)
        else:
            run = functools.partial(_run_kernel, kernel.forward, sizes)
        can_repeat = self.needs_plain_errors and not (template.mutates or template.has_effects)
        return functools.partial(_with_plain_errors, run, template) if can_repeat else run


def _sizes_of(arg: Any) -> object:
    if type(arg) is int:
        return arg
    if arg.is_nested:
        return arg.shape, *[(name, _sizes_of(getattr(arg, name))) for name in arg.__tensor_flatten__()[0]]
    return arg.shape, arg.stride()


def warn_unfused(template: Template, cause: str) -> None:
    filename, line, function = template.location or ("<unknown>", 0, "")
    message = f"operations of `{function}` run unfused, since {cause}"
    warnings.warn_explicit(message, RuntimeWarning, filename, line, registry=_warned)


def _is_not_worth_a_kernel(template: Template, args: Sequence[Any]) -> bool:
    """Sizes of 0 and 1 would each need their own, and are quick as they are. No backend takes a huge int."""
    for slot, arg in zip(template.key.slots, args, strict=True):
        if slot.dims is None and arg.bit_length() > 61:
            return True
        may_be_tiny = template.has_data_sizes and slot.dims and not arg.is_nested
        sizes = zip(slot.dims or (), arg.shape, strict=True) if may_be_tiny else ()
        if any(type(dim) is int and size < 2 for dim, size in sizes):
            return True
    return False


def _run_kernel(forward: Callable[[list[Any]], Sequence[Any]], sizes: tuple[int, ...], *args: Any) -> Sequence[Any]:
    return forward([*args, *sizes])


def _with_plain_errors(run: Run, template: Template, *args: Any) -> Sequence[Any]:
    """For a graph that plain Python cannot run again, to raise the error in ATen's words."""
    try:
        return run(*args)
    except BackendError:
        raise
    except Exception:
        if internals.top_saved_tensor_hooks(False):
            raise
    return template.unfused(*args)
