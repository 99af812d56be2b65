"""What earlier captures of a segment found out, which later ones know from their start."""

import enum
from typing import Any

from tracer.errors import Retry
from tracer.facts.variation import Variation


class Overrides(enum.IntEnum):
    """What a capture must do about `__torch_function__`."""

    NONE = enum.auto()
    TRACED = enum.auto()  # all that have one are made by the capture
    HIDDEN = enum.auto()  # some are real, so the guard and the graph must run with them disabled


class Lessons:
    def __init__(self, dynamic: bool | None) -> None:
        self.variation = Variation(dynamic)
        self.has_symbolic_sizes = dynamic is True
        self.ids_are_ints = False
        self.traces_backward = False  # of each autograd.Function, whatever the backend
        self.answers: dict[object, Any] = {}  # what real tensors said at the steps where stand-ins were wrong
        self.failed_speculations: set[object] = set()
        self.overrides = Overrides.NONE  # like the next, this holds for one call
        self.enabled_overrides = (True, True)  # those of classes, and those of modes

    def expect_overrides(self, overrides: Overrides) -> None:
        if self.overrides < overrides:
            self.overrides = overrides
            raise Retry
