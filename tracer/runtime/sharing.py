"""What like functions share: their captures, and their backend with its kernels.

Each capture has a guard, so any function may try any. A pool only narrows the search.
"""

import collections
import dataclasses
import functools
import gc
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from tracer.backend.backends import Backend, Compiler
from tracer.facts.inputs import Facts
from tracer.machine.positions import Position
from tracer.program import ExpectedError, Pause
from tracer.settings import config

_MOST_CAPTURES_AT_A_POSITION = 32
_MOST_RECENT_POOLS = 8


class Capture(NamedTuple):
    """A program, ready to run."""

    run: Callable[..., Any]
    facts: Facts
    pause: Pause | None
    error: ExpectedError | None
    revision: int  # of the registry of polyfills
    is_under_hooks: bool  # for saved tensors


@dataclasses.dataclass(frozen=True)
class Options:
    backend: str | Compiler
    fullgraph: bool
    dynamic: bool | None
    mode: str | None
    options: dict[str, Any] | None
    name: str | None = None
    recompile_limit: int | None = None
    is_isolated: bool = False

    @property
    def of_backend(self) -> tuple[object, ...]:
        backend = self.backend
        return (backend if isinstance(backend, str) else id(backend), self.mode, repr(self.options))


class Pool:
    def __init__(self, options: Options, key: object = None) -> None:
        self._key = key  # so that the addresses in it stay its objects'
        backend = _backends.get(options.of_backend)
        if backend is None:
            backend = _backends[options.of_backend] = Backend(options.backend, options.mode, options.options)
        self.backend = backend
        self.captures: dict[Position, collections.deque[Capture]] = collections.defaultdict(
            functools.partial(collections.deque, maxlen=_MOST_CAPTURES_AT_A_POSITION)
        )


_backends: weakref.WeakValueDictionary[object, Backend] = weakref.WeakValueDictionary()
_pools: weakref.WeakValueDictionary[object, Pool] = weakref.WeakValueDictionary()
_kept_for: dict[int, Pool] = {}  # by the id of a function, for as long as that lives
_recent: collections.deque[Pool] = collections.deque(maxlen=_MOST_RECENT_POOLS)  # until a full collection


def pool_for(function: Callable[..., Any], options: Options) -> Pool:
    """A pool outlives its compiled functions for a while, since `compile(f)(x)` may stand in a loop."""
    if options.is_isolated:
        return Pool(options)
    kind = function.__code__ if isinstance(function, types.FunctionType) else type(function)
    key = (id(kind), options.of_backend, options.fullgraph, options.dynamic, dataclasses.astuple(config))
    pool = _pools.get(key)
    if pool is None:
        pool = _pools[key] = Pool(options, kind)
    _recent.append(pool)
    if _drop_recent not in gc.callbacks:
        gc.callbacks.append(_drop_recent)
    # A guard holds globals and classes. Those of a module are never freed anyway.
    is_safe = not isinstance(function, types.FunctionType) or function.__globals__ is getattr(
        sys.modules.get(function.__module__), "__dict__", None
    )
    if is_safe and type(function).__weakrefoffset__:
        if id(function) not in _kept_for:
            weakref.finalize(function, _kept_for.pop, id(function), None)
        _kept_for[id(function)] = pool
    return pool


def _drop_recent(phase: str, info: dict[str, int]) -> None:
    if info["generation"] == 2 and phase == "start":
        _recent.clear()


def forget_all() -> None:
    for pool in list(_pools.values()):
        pool.captures.clear()
    for backend in list(_backends.values()):
        backend.reset()
