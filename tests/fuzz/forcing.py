"""Forces graph breaks at chosen steps, where the tracer needs none."""

import contextlib
import dataclasses
from unittest import mock

import tracer
from tracer.runtime import segments
from tracer.runtime.positions import START

REASON = "forced"


@contextlib.contextmanager
def forced_breaks(first, *later):
    """Break each capture of a call at step `first`, and the segments after it at `later`.

    Gives a list that receives each of those steps when a capture reaches it.
    """
    capture, reached, waiting = segments.capture, [], []

    def capture_with_break(request):
        if request.position is START:
            waiting[:] = [first, *later]
        if waiting:
            space_type = _breaking(request.space_type, waiting.pop(0), reached)
            request = dataclasses.replace(request, space_type=space_type)
        return capture(request)

    with mock.patch.object(segments, "capture", capture_with_break):
        yield reached


def _breaking(space_type, step, reached):
    class BreakingSpace(space_type):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.last_step, self.planned_break = step, tracer.Unsupported(REASON)

        def reach_last_step(self):
            if self.last_step == step:
                reached.append(step)
            super().reach_last_step()

    return BreakingSpace
