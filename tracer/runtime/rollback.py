"""Undoes a graph that has raised, so that plain Python can raise in its place.

Nothing else is committed while a graph runs. What remains is modes, random state, and writes to
inputs. An error that follows from metadata shows in the first run, so all are saved for that one.
Later runs save only what is written before an operation that data can fail.
"""

from __future__ import annotations

import functools
import logging
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import torch

from tracer.graph import modes
from tracer.graph.prediction import is_out_of_memory
from tracer.graph.recorder import Recorder

_log = logging.getLogger("tracer")
_MAX_BYTES_FOR_FIRST_RUN = 1 << 28


class Saved(NamedTuple):
    copies: list[tuple[torch.Tensor, torch.Tensor]]
    random_states: list[tuple[Callable[..., None], torch.Tensor]]

    def restore(self) -> None:
        for tensor, copy in self.copies:
            tensor.data.copy_(copy)
        for set_state, state in self.random_states:
            set_state(state)


class _Undone(Exception):
    """The graph has raised, and all that it did has been put back."""


def _fail(*args: Any) -> NoReturn:
    raise _Undone


class Rollback:
    def __init__(self, graph: Recorder) -> None:
        self._recover_modes = functools.partial(modes.recover, graph.modes.initial, graph.modes.had_levels)
        written = {tensor.node for tensor in graph.inputs.written}
        self._written = [position for position, each in enumerate(graph.inputs.arguments) if each.node in written]
        self._can_fail = graph.can_fail
        self._is_possible = not graph.inputs.is_beyond_undoing
        self._is_random = bool(graph.random_operations)
        self._gpus = {meta.device for meta in set(graph.metas.values()) if meta.device.type == "cuda"}

    def save(self, *tensors: torch.Tensor) -> Saved:
        saved = Saved([(tensor, tensor.detach().clone()) for tensor in tensors], [])
        if self._is_random:
            saved.random_states.append((torch.set_rng_state, torch.get_rng_state()))
            for gpu in self._gpus:
                set_state = functools.partial(torch.cuda.set_rng_state, device=gpu)
                saved.random_states.append((set_state, torch.cuda.get_rng_state(gpu)))
        return saved

    def run_first(self, run: Callable[..., Any], namespace: dict[str, Any], name: str, *args: Any) -> Any:
        """Run the graph, and leave it in `namespace` under `name` for later calls."""
        namespace[name] = run
        written = [args[position] for position in self._written]
        if not self._is_possible or sum(tensor.nbytes for tensor in written) > _MAX_BYTES_FOR_FIRST_RUN:
            return run(*args)
        saved = self.save(*written)
        try:
            return run(*args)
        except Exception as error:
            saved.restore()
            again = functools.partial(self.run_first, run, namespace, name)
            namespace[name] = again if self._can_fail else _fail
            raise _Undone(error) from None

    def undo(self, saved: Saved | None = None) -> bool:
        """Whether all is as it was before the graph ran. Call this while handling its exception."""
        self._recover_modes()
        error = sys.exception()
        is_from_data = self._can_fail and self._is_possible and not is_out_of_memory(error)
        if not isinstance(error, Exception) or (self._written and not is_from_data and type(error) is not _Undone):
            return False
        _log.info("a graph raised %r, so its segment runs as plain Python", error)
        if saved is not None:
            saved.restore()
        return True
