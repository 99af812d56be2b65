"""Which polyfills a capture used, and how."""

from collections.abc import Callable

from tracer.errors import Location

type Use = tuple[Callable[..., object], tuple[Location, ...]]
"""A polyfilled function, with the frames that called it if anything is listening."""


class PolyfillUsage:
    def __init__(self) -> None:
        self.locate: Callable[[], tuple[Location, ...]] = tuple
        self.folded: dict[Use, None] = {}
        self.inlined: dict[Use, None] = {}
        self.inlined_at: set[int] = set()  # steps

    def note_folded(self, original: Callable[..., object]) -> None:
        self.folded[original, self.locate()] = None

    def note_inlined(self, original: Callable[..., object], step: int) -> None:
        self.inlined[original, self.locate()] = None
        self.inlined_at.add(step)
