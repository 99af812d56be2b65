"""The one place that decides how a graph reaches a backend.

One that runs graphs as they are gets the whole graph. One that fuses gets each distinct piece of it, once.
"""

import contextlib
import functools
import logging
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from tracer import exclusive, internals, progress
from tracer.backend import whole
from tracer.backend.annotations import is_static
from tracer.backend.inductor import Direct, Inductor
from tracer.backend.kernels import BlackBox, Kernel
from tracer.backend.linking import link
from tracer.backend.pieces import cut
from tracer.backend.printing import as_function
from tracer.backend.signatures import Signature, examples
from tracer.backend.sites import Shared, Variant, warn_unfused
from tracer.backend.store import Shelf
from tracer.backend.templates import Draft, Key, Template
from tracer.errors import BackendError, Location
from tracer.graph import modes
from tracer.graph.captured import Graph
from tracer.graph.checks import TracingBackend
from tracer.graph.isolation import Unheard
from tracer.graph.symbols import assumed_of

Compiler = Callable[..., Callable[..., Any]]
_BEYOND_FAKES = (*internals.NEED_VALUES, internals.fake_tensor.UnsupportedOperatorException)
_log = logging.getLogger("tracer")


class PieceReport(NamedTuple):
    operations: int
    kind: int | None
    """The same for pieces that share their kernels. None for one that is not fused."""
    why: str
    stack: tuple[Location, ...]
    """The frames that led to its first operation."""

    @property
    def location(self) -> Location | None:
        return self.stack[-1] if self.stack else None


class Executable(NamedTuple):
    run: Callable[..., Any]
    before_failure: set[fx.Node]
    """The operations that may have run when one that data can fail raises."""
    pieces: Sequence[PieceReport] = ()


def rehearsal(module: fx.GraphModule, examples: list[Any]) -> Callable[..., Any]:
    """As a backend, it has each graph cut as for Inductor, and then run as it is."""
    return module


class Backend:
    def __init__(self, backend: str | Compiler, mode: str | None, options: dict[str, Any] | None) -> None:
        if mode is not None and options is not None:
            raise ValueError("give either `mode` or `options`, not both")
        if not isinstance(backend, str) and not callable(backend):
            raise TypeError(f"a backend is a name or a callable, not {backend!r}")
        self.name = backend if isinstance(backend, str) else getattr(backend, "__name__", repr(backend))
        self.fuses = isinstance(backend, str) and backend != "eager"
        """Of a callable, that is learned when it first tries to."""
        self._compiler: Compiler | None = None
        if backend is rehearsal:
            self._compiler, self.fuses = backend, True
        elif backend == "inductor":
            self._compiler = Inductor(mode, options)
        elif not isinstance(backend, str):
            given = {"mode": mode, "options": options}
            self._compiler = functools.partial(backend, **{k: v for k, v in given.items() if v and v != "default"})
        elif self.fuses:
            self._compiler = internals.BackendWrapper(backend, mode, options, None)
        self._shared: weakref.WeakValueDictionary[Key, Shared] = weakref.WeakValueDictionary()
        self._wholes = whole.Memory()

    @property
    def draws_as_plain(self) -> bool:
        return not isinstance(self._compiler, Inductor) or self._compiler.is_on("fallback_random")

    def _is_on(self, option: str) -> bool:
        return isinstance(self._compiler, Inductor) and self._compiler.is_on(option)

    @property
    def uses_cuda_graphs(self) -> bool:
        return self._is_on("triton.cudagraphs") or self.name == "cudagraphs"

    def reset(self) -> None:
        if self.uses_cuda_graphs:
            internals.cudagraph_trees.reset_cudagraph_trees()
        getattr(getattr(self._compiler, "func", self._compiler), "reset", object)()
        self._shared.clear()
        self._wholes = whole.Memory()

    def compile(self, graph: Graph) -> Executable:
        """Raises TracingBackend if the graph must be captured anew, now that the backend is known to fuse."""
        if self.fuses and graph.unfused_whole is None:
            return self._in_pieces(graph)
        ops = [node for node in graph.notes.ops if node.graph is graph.module.graph]
        failing = [position for position, node in enumerate(ops) if graph.notes.ops[node].behaviour.can_fail]
        before_failure = set(ops[: max(failing, default=-1) + 1])
        if self.fuses or self._compiler is None:
            reports = [PieceReport(len(ops), None, str(graph.unfused_whole), ())] * self.fuses
            _log.info("a graph runs unfused, because %s", graph.unfused_whole) if self.fuses else None
            return Executable(as_function(graph.module), before_failure, reports)
        try:
            with self._reporting_failure():
                return Executable(self._checked(self._wholes.compile(self._compiler, graph)), before_failure)
        except TracingBackend:
            self.fuses = True
            raise
        except BackendError:
            if not graph.notes.unfused:
                raise
        self.fuses = True  # it may only have failed on what no backend could trace
        raise TracingBackend

    def _in_pieces(self, graph: Graph) -> Executable:
        compiler = self._compiler
        units, pieces = cut(graph, shares_repeats=not (isinstance(compiler, Inductor) and compiler.needs_wrapper))
        if self.uses_cuda_graphs or self._is_on("freezing"):
            units.static = {each.node for each in graph.arguments if is_static(each.source, each.example)}
            units.frozen = units.static - units.written.keys() if self._is_on("freezing") else set()
        run, kinds = link(units, pieces, self._share)
        run = as_function(graph.module) if self._compiler is rehearsal else run
        failing = [position for position, piece in enumerate(pieces) if any(unit.can_fail for unit in piece.units)]
        early = pieces[: max(failing, default=-1) + 1]
        reports = [
            PieceReport(sum(len(u.ops) for u in piece.units), None if kind < 0 else kind, piece.why, piece.stack)
            for piece, kind in zip(pieces, kinds, strict=True)
            if piece.is_fused or not all(unit.is_view for unit in piece.units)
        ]
        return Executable(run, {node for piece in early for unit in piece.units for node in unit.nodes}, reports)

    def _share(self, draft: Draft) -> Shared:
        shared = self._shared.get(draft.key)
        if shared is None:
            shared = self._shared[draft.key] = Shared(draft.build(), self)
        return shared

    def compile_piece(
        self, template: Template, signature: Signature, values: list[int], args: Sequence[Any]
    ) -> Variant:
        compiler, shelf = self._compiler, None
        if isinstance(compiler, Inductor) and not compiler.needs_wrapper and not template.has_wrappers:
            shelf = Shelf(template.key, signature, compiler.options)
            if (stored := shelf.find(values)) is not None:
                direct, assumed = stored
                if template.is_differentiable and direct.call_backward is None:
                    anew = functools.partial(self._compile_piece, template, signature, values, (), shelf)
                    direct.call_backward = functools.partial(_complete, direct, anew, modes.present())
                return Variant(direct, assumed)
        try:
            with (
                self._reporting_failure(),
                progress.doing(f"compiling operations from {template.location} with {self.name}"),
            ):
                return self._compile_piece(template, signature, values, args, shelf)
        except BackendError as error:
            is_beyond_torch = any(isinstance(each, _BEYOND_FAKES) for each in _causes(error))
            if is_beyond_torch or any(template.module.children()):  # backends take few of the subgraphs that can be run
                warn_unfused(template, str(error).partition("\n")[0])
            elif not _fails_by_itself(template, args):
                raise
        return Variant(None, "True")

    def _compile_piece(
        self, template: Template, signature: Signature, values: list[int], args: Sequence[Any], shelf: Shelf | None
    ) -> Variant:
        compiler, slots = self._compiler, template.key.slots
        assert compiler is not None
        shape_env = internals.ShapeEnv(duck_shape=False)
        mode = internals.fake_tensor.FakeTensorMode(
            shape_env=shape_env, static_shapes=True, allow_non_fake_inputs=bool(signature.frozen)
        )
        fakes, symbols = examples(slots, signature, values, mode)

        def assumed() -> str:
            return assumed_of(shape_env, symbols) if symbols else "True"

        # Plain torch has no autocast in the backward pass. The cache is keyed on less than a piece depends on.
        settings = {"backward_pass_autocast": "off", "enable_autograd_cache": False}
        kernel: Kernel | None = None
        with internals.tracing(internals.TracingContext(mode)), internals.functorch_config.patch(settings):
            if shelf is not None and isinstance(compiler, Inductor):
                module, is_simple = template.for_backend(len(fakes), {}), template.is_simple
                kernel = compiler.compile_direct(module, fakes, is_simple, lambda made: shelf.keep(made, assumed()))
            if kernel is None:
                frozen = {position: args[position] for position, slot in enumerate(slots) if slot.is_frozen}
                kept = [position for position in range(len(fakes)) if position not in frozen]
                module = template.for_backend(len(fakes), frozen)
                with internals.functorch_config.patch(donated_buffer=False):
                    compiled = self._checked(compiler(module, [fakes[position] for position in kept]))
                run = functools.partial(_with_some, compiled, kept) if frozen else compiled
                is_ours = not template.has_wrappers  # to differentiate
                kernel = BlackBox(run, [is_ours and getattr(fake, "requires_grad", False) for fake in fakes])
        return Variant(kernel, assumed())

    def _checked(self, compiled: object) -> Callable[..., Any]:
        if not callable(compiled):
            raise BackendError(f"the backend {self.name!r} returned {compiled!r}, which is not callable")
        return compiled

    @contextlib.contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        try:
            with torch.random.fork_rng(devices=[]), Unheard(only_from_tracing=True):
                yield
        except BackendError:
            raise
        except Exception as error:
            if any(type(cause).__name__ == "InvalidCxxCompiler" for cause in _causes(error)):
                problem = 'Inductor found no working C++ compiler. Install one, or use backend="eager".'
                raise BackendError(problem) from error
            raise BackendError(f"the backend {self.name!r} failed: {type(error).__name__}: {error}") from error


def _with_some(compiled: Callable[..., Any], positions: list[int], *args: Any) -> Any:
    return compiled(*map(args.__getitem__, positions))


def _complete(direct: Direct, compile_anew: Callable[[], Variant], settings: modes.Settings, inputs: list[Any]) -> Any:
    """The first backward pass of a kernel that was stored before it had one."""
    with exclusive.compiling(), modes.applied(settings):
        twin = compile_anew().kernel
    if not isinstance(twin, Direct) or twin.saved_names != direct.saved_names or twin.call_backward is None:
        raise BackendError("Inductor no longer saves what a kernel in its cache does. Clear that cache.")
    direct.call_backward = twin.call_backward
    return twin.call_backward(inputs)


def _fails_by_itself(template: Template, args: Sequence[Any]) -> bool:
    """Whether plain torch raises for a piece too, in either pass. Then it must get its turn to."""
    slots = template.key.slots
    if template.has_effects:
        return False
    try:
        with torch.random.fork_rng(devices=[]), Unheard():
            copies = [
                a if s.dims is None else a.detach().clone().requires_grad_(s.requires_grad)
                for s, a in zip(slots, args, strict=True)
            ]
            outputs = [each for each in template.unfused(*copies) if each.requires_grad]
            if outputs:
                torch.autograd.backward(outputs, [*map(torch.ones_like, outputs)])
    except Exception:
        return True
    return False


def _causes(error: BaseException | None) -> list[BaseException]:
    causes: list[BaseException] = []
    while error is not None and error not in causes:
        causes.append(error)
        error = error.__cause__ or getattr(error, "inner_exception", None) or error.__context__
    return causes
