"""Tells a terminal what a long compilation is doing."""

import contextlib
import sys
import threading
from collections.abc import Iterator

_PATIENCE_SECONDS = 1.0
_ERASE_LINE = "\r\x1b[K"


@contextlib.contextmanager
def doing(what: str) -> Iterator[None]:
    terminal, is_watched = sys.stderr, False
    with contextlib.suppress(AttributeError, ValueError):  # it may be closed, or only stand in for a stream
        is_watched = terminal.isatty()
    if not is_watched:
        yield
        return
    is_shown = threading.Event()

    def show() -> None:
        is_shown.set()
        print(f"{_ERASE_LINE}polytrace: {repr(what)[1:-1]}...", end="", file=terminal, flush=True)

    timer = threading.Timer(_PATIENCE_SECONDS, show)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        if is_shown.is_set():
            print(_ERASE_LINE, end="", file=terminal, flush=True)
