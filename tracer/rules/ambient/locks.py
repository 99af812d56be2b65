"""Locks, which break the graph or are held while its writes are made."""

from __future__ import annotations

import functools
import threading

from tracer.errors import Unsupported
from tracer.heap.values import Obj, Value
from tracer.space.rulebook import DECLINED, method
from tracer.space.space import Space

_LOCKS = (type(threading.Lock()), type(threading.RLock()))


@method(_LOCKS, "acquire __enter__")
def _acquire(space: Space, lock: Obj, *options: Value) -> Value:
    """A graph reads before it runs and writes after, so only a break keeps a lock's promise."""
    if not space.fullgraph or options:
        raise Unsupported("a lock is taken", "With fullgraph=True the lock is held only while the writes are made.")
    held = space.notes.setdefault(_LOCKS, [])
    if not held:
        space.before_commit.append(functools.partial(_check_released, held))
    held.append(lock)
    space.locks[lock] = None
    return True


@method(_LOCKS, "release __exit__")
def _release(space: Space, lock: Obj, *error: Value) -> Value:
    if lock not in space.notes.get(_LOCKS, ()):
        return DECLINED
    space.notes[_LOCKS].remove(lock)
    return None


def _check_released(held: list[Obj]) -> None:
    if held:
        raise Unsupported("a lock is still held when the function returns")
