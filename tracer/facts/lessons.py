"""What earlier captures of a segment found out, which later ones know from their start."""

from __future__ import annotations

from typing import Any

from tracer.facts.variation import Variation


class Lessons:
    def __init__(self, dynamic: bool | None) -> None:
        self.variation = Variation(dynamic)
        self.has_symbolic_sizes = dynamic is True
        self.ids_are_ints = False
        self.answers: dict[int, Any] = {}  # what real tensors said at the steps where stand-ins were wrong
        self.failed_speculations: set[object] = set()
