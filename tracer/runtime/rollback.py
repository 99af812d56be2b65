"""Undoes a graph that has raised, so that plain Python can raise in its place.

Nothing else is committed while a graph runs. What remains is modes, random state, and writes to
inputs. An error that follows from metadata shows in the first run, so all are saved for that one.
Later runs save only what is written before an operation that data can fail.
"""

import contextlib
import enum
import functools
import logging
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any, Final

import torch

from tracer import internals
from tracer.backend.backends import Executable
from tracer.errors import BackendError
from tracer.graph import modes, undo
from tracer.graph.captured import Graph
from tracer.graph.checks import Mispredicted, TracingBackend
from tracer.graph.operation import is_out_of_memory

_log = logging.getLogger("tracer")
_MOST_BYTES_FOR_FIRST_RUN = 1 << 26


class Signal(enum.Enum):
    """What a generated function returns in place of a result."""

    MISS = enum.auto()  # a fact no longer holds
    PLAIN = enum.auto()  # nothing has changed, and the segment must run as plain Python


MISS: Final = Signal.MISS
PLAIN: Final = Signal.PLAIN


class Undone(Exception):
    """The graph has raised `error`, and all that it did has been put back."""

    def __init__(self, error: BaseException, is_first_run: bool, may_be_caught: bool) -> None:
        self.error = error
        self.is_first_run = is_first_run
        self.may_be_caught = may_be_caught


class Rollback:
    NAME = "graph"
    """What generated code calls to run the graph."""

    def __init__(self, graph: Graph, executable: Executable, namespace: dict[str, Any]) -> None:
        risks = graph.risks
        self._run = executable.run
        self._namespace = namespace
        self._recover_modes = functools.partial(modes.recover, graph.initial, graph.had_levels)
        positions = {argument.node: position for position, argument in enumerate(graph.arguments)}
        self._written = [positions[node] for node in risks.written]
        at_risk = executable.before_failure - risks.undone_otherwise
        self._at_risk = [positions[node] for node, ops in risks.written.items() if not at_risk.isdisjoint(ops)]
        at_risk |= risks.before_check
        self._at_first = [positions[node] for node, ops in risks.written.items() if not at_risk.isdisjoint(ops)]
        self._logs = risks.logs
        self._may_be_caught = risks.has_handlers
        self._has_irreversible_op = risks.point_of_no_return is not None
        behaviours = {op.behaviour for op in graph.notes.ops.values()}
        self._can_fail = any(each.can_fail for each in behaviours)
        self._generators: list[Any] = []
        if any(each.is_random for each in behaviours):
            self._generators = [torch.default_generator, *(torch.cuda.default_generators[g.index] for g in graph.gpus)]
        self._needs_care = bool(self._written or self._generators or self._has_irreversible_op)
        namespace[self.NAME] = self._run_first

    def _run_first(self, *args: Any) -> Any:
        can_copy_all = sum(args[position].nbytes for position in self._written) <= _MOST_BYTES_FOR_FIRST_RUN
        copied = self._written if can_copy_all else self._at_first
        results = self._run_carefully(copied, can_copy_all, True, *args)
        is_careful = self._needs_care and self._can_fail
        later = functools.partial(self._run_carefully, self._at_risk, False, False) if is_careful else self._run
        self._namespace[self.NAME] = later
        return results

    def _run_carefully(self, copied: Sequence[int], has_all: bool, is_first_run: bool, *args: Any) -> Any:
        copies = [args[position].data.clone() for position in copied]
        states = [generator.get_state() for generator in self._generators]
        log = undo.Log()
        token = undo.current.set(log) if self._logs else None
        try:
            return self._run(*args)
        except BaseException as error:
            is_final = log.is_final if self._logs and self._has_irreversible_op else self._has_irreversible_op
            is_foreseen = self._can_fail and isinstance(error, Exception) and not is_out_of_memory(error)
            is_foreseen |= is_first_run and isinstance(error, Mispredicted)
            is_before_effects = isinstance(error, (BackendError, TracingBackend))
            if (is_final and not is_before_effects) or not (has_all or is_foreseen) or _comes_from_hook(error):
                raise
            with torch.inference_mode(False), torch.no_grad():
                for step in reversed(log.steps):
                    step()
            for position, copy in zip(copied, copies, strict=True):
                with torch.inference_mode(args[position].is_inference()):
                    args[position].data.copy_(copy)
            for generator, state in zip(self._generators, states, strict=True):
                generator.set_state(state)
            raise Undone(error, is_first_run, self._may_be_caught) from None
        finally:
            if token is not None:
                undo.current.reset(token)

    def give_up(self) -> Any:
        """Call this while handling the graph's exception. It raises `Undone` if nothing is left of the run."""
        self._recover_modes()
        error = sys.exception()
        assert error is not None
        if not isinstance(error, Undone) and not self._needs_care and not _comes_from_hook(error):
            error = Undone(error, False, self._may_be_caught)
        if not isinstance(error, Undone):
            raise
        if isinstance(error.error, BackendError) or not isinstance(error.error, (Exception, TracingBackend)):
            raise error.error from error.error.__cause__
        if not isinstance(error.error, Mispredicted):
            _log.info("a graph raised %r, so its segment runs as plain Python", error.error)
        return error


def _comes_from_hook(error: BaseException) -> bool:
    """A hook for saved tensors may raise on purpose, as checkpointing's does to end its recomputation."""
    hooks = internals.top_saved_tensor_hooks(False)
    pack: Callable[..., object] | None = hooks and hooks[0]
    with contextlib.suppress(AttributeError):
        code = getattr(pack, "__code__", None) or type(getattr(pack, "func", pack)).__call__.__code__
        return any(frame.f_code is code for frame, _ in traceback.walk_tb(error.__traceback__))
    return False
