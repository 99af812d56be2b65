"""A capture makes many objects and frees few, so Python's cycle collector would only rescan them."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

_were_enabled: list[bool] = []  # for each pause. Captures hold a lock, so pauses nest.


def _switch(is_enabled: bool) -> None:
    (gc.enable if is_enabled else gc.disable)()


@contextlib.contextmanager
def paused() -> Iterator[None]:
    _were_enabled.append(gc.isenabled())
    try:
        gc.disable()
        yield
    finally:
        _switch(_were_enabled.pop())


@contextlib.contextmanager
def resumed() -> Iterator[None]:
    """Interrupt a pause for a backend, which may make any amount of garbage."""
    try:
        _switch(_were_enabled[-1])
        yield
    finally:
        gc.disable()
