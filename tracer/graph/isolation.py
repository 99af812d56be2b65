"""Keeps what a capture runs on stand-ins from the program's hooks, warning filters, profiler and modes."""

import contextlib
import logging
import re
import threading
import warnings
from collections.abc import Iterator
from typing import cast

import torch

from tracer import internals
from tracer.graph.behaviour import Observer
from tracer.graph.fakes import static_mode

_TRACING_MODULES = re.compile(r"torch\.(?!_inductor)|<")
_fake_log = logging.getLogger(internals.fake_tensor.__name__)


class _OnThisThread:
    """Takes the place of the pattern in a warning filter."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()
        self.has_matched = False

    def match(self, text: str) -> bool:
        is_ours = threading.get_ident() == self._thread
        self.has_matched |= is_ours
        return is_ours


class Unheard:
    """A block whose warnings are dropped, and are not counted against those that are only given once."""

    __slots__ = ("_filter", "_filters", "_modules", "_warned_always", "_was_disabled")

    def __init__(self, only_from_tracing: bool = False) -> None:
        self._modules = _TRACING_MODULES if only_from_tracing else None

    def __enter__(self) -> None:
        # `catch_warnings` would silence other threads too, and make Python forget what it has already shown.
        self._filter = ("ignore", _OnThisThread(), Warning, self._modules, 0)
        self._filters = cast(list[object], warnings.filters)
        self._filters.insert(0, self._filter)
        self._warned_always = torch.is_warn_always_enabled()
        torch.set_warn_always(True)
        self._was_disabled, _fake_log.disabled = _fake_log.disabled, True

    def __exit__(self, *error: object) -> None:
        _fake_log.disabled = self._was_disabled
        torch.set_warn_always(self._warned_always)
        if self._filter in self._filters:
            self._filters.remove(self._filter)


class Isolated(Unheard):
    """A block that runs on stand-ins. What autograd saves goes to `observer`, and to no hook of the program's."""

    __slots__ = ("_has_hooks", "_observer")

    def __init__(self, observer: Observer) -> None:
        super().__init__()
        self._observer = observer

    def __enter__(self) -> None:
        super().__enter__()
        self._has_hooks = internals.allows_saved_tensor_hooks() and not internals.are_transforms_active()
        if self._has_hooks:
            internals.push_saved_tensor_hooks(self._observer.pack, _cannot_unpack)

    def __exit__(self, *error: object) -> None:
        if self._has_hooks:
            internals.pop_saved_tensor_hooks()
        self._observer.behaviour.warns |= self._filter[1].has_matched
        super().__exit__(*error)


def _cannot_unpack(packed: object) -> torch.Tensor:
    raise NotImplementedError("a stand-in has no backward")


@contextlib.contextmanager
def leaving_no_trace() -> Iterator[None]:
    """For a whole capture. An exception can come between any two instructions, so this trusts no inner cleanup."""
    is_profiling, hooks = internals.is_profiling(), internals.top_saved_tensor_hooks(True)
    depth, warns_always = internals.dispatch_depth(), torch.is_warn_always_enabled()
    try:
        if is_profiling:
            internals.enable_profiler_ranges(False)
        with internals.PreserveDispatchKeys():
            try:
                yield
            except BaseException:
                static_mode.cache_clear()
                while internals.dispatch_depth() > depth:
                    internals.pop_dispatch_mode(None)
                while internals.top_saved_tensor_hooks(True) not in (hooks, None):
                    internals.pop_saved_tensor_hooks()
                torch.set_warn_always(warns_always)
                raise
    finally:
        if is_profiling:
            internals.enable_profiler_ranges(True)
