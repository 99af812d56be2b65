"""Locks, which break the graph or are held while its writes are made."""

import threading

from tracer.errors import Unsupported
from tracer.heap.values import Obj, Value
from tracer.rules.defining import method
from tracer.space.rulebook import DECLINED
from tracer.space.space import RuleState, Space

_LOCKS = (threading.Lock, type(threading.RLock()))


class _Held(RuleState):
    def start(self) -> None:
        self.locks: list[Obj] = []

    def commit(self) -> None:
        if self.locks:
            raise Unsupported("a lock is still held when the function returns")


@method(_LOCKS, "acquire __enter__")
def _acquire(space: Space, lock: Obj, *options: Value) -> Value:
    """A graph reads before it runs and writes after, so only a break keeps a lock's promise."""
    if not space.fullgraph or options:
        raise Unsupported("a lock is taken", "With fullgraph=True the lock is held only while the writes are made.")
    space.state(_Held).locks.append(lock)
    space.journal.locks[lock] = None
    return True


@method(_LOCKS, "release __exit__")
def _release(space: Space, lock: Obj, *error: Value) -> Value:
    held = space.state(_Held).locks
    if lock not in held:
        return DECLINED
    held.remove(lock)
    return None
