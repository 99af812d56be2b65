"""Forces on small programs what only other programs need: graph breaks, and the guards of large inputs."""

import contextlib
import dataclasses
from unittest import mock

import torch._dynamo  # noqa: F401 - without which no snapshot is taken

import tracer
from tracer.guards import gate, printing, snapshots, watching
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


@contextlib.contextmanager
def guards_of_large_inputs():
    """Use packs, loops, shared functions and snapshots wherever they can be used."""
    with (
        mock.patch.object(gate, "_MOST_NAMED_ARGUMENTS", 1),
        mock.patch.multiple(printing, _MANY_ABSENT_KEYS=1, _ITEMS_WORTH_A_LOOP=2, _LINES_WORTH_A_CALL=1),
        mock.patch.object(watching, "_INSTANCES_WORTH_A_WATCH", 1),
        mock.patch.object(snapshots, "_FIRST_WAIT", 0),
    ):
        yield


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
