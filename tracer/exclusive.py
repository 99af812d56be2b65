"""What a capture or a compilation takes for itself while it lasts."""

import contextlib
import gc
import signal
import threading
from collections.abc import Callable, Iterator

lock = threading.RLock()  # torch's compilers are not thread-safe
_OBJECTS_BETWEEN_COLLECTIONS = 500_000


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Compilers make many objects and free few, so Python's cycle collector would mostly rescan them."""
    with lock:
        thresholds = gc.get_threshold()
        try:
            gc.set_threshold(thresholds[0] and _OBJECTS_BETWEEN_COLLECTIONS, *thresholds[1:])
            yield
        finally:
            gc.set_threshold(*thresholds)


@contextlib.contextmanager
def unless_busy() -> Iterator[bool]:
    """Take the lock if it is free, for work that is not worth a wait."""
    is_free = lock.acquire(blocking=False)
    try:
        yield is_free
    finally:
        if is_free:
            lock.release()


@contextlib.contextmanager
def interrupts_deferred(hurry: Callable[[], None]) -> Iterator[None]:
    """Hold Ctrl-C back until the block ends, since torch's dispatcher can abort on one. A second one is not held."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    held = []

    def hold(*arguments: object) -> None:
        signal.signal(signal.SIGINT, handler)
        held.append(arguments)
        hurry()

    try:
        signal.signal(signal.SIGINT, hold)
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        for arguments in held:
            handler(*arguments)  # type: ignore[arg-type]
