"""Forces on small programs what only other programs need: graph breaks, and what large inputs get."""

import contextlib
import dataclasses
from unittest import mock

import torch._dynamo.guards  # noqa: F401 - without which no snapshot is taken

import tracer
from tracer.backend import scheduling
from tracer.backend.repeats import layers, leaves
from tracer.codegen import guards, snapshots, spelling, watching
from tracer.errors import GiveUp
from tracer.graph import writes
from tracer.machine.positions import START
from tracer.rules.tensors import backward, scalars
from tracer.runtime import segments

REASON = "forced"


@contextlib.contextmanager
def forced_breaks(first, *later, gives_up=False):
    """Break each capture of a call at step `first`, and the segments after it at `later`.

    With `gives_up`, the segment after the last of these runs as plain Python.
    Gives a list that receives each of those steps when a capture reaches it.
    """
    capture, reached, waiting = segments.capture, [], []

    def capture_with_break(request):
        if request.position is START:
            waiting[:] = [first, *later]
        if waiting:
            space_type = _breaking(request.space_type, waiting.pop(0), reached)
            request = dataclasses.replace(request, space_type=space_type)
        elif gives_up:
            request = dataclasses.replace(request, space_type=_giving_up(request.space_type))
        return capture(request)

    with mock.patch.object(segments, "capture", capture_with_break):
        yield reached


@contextlib.contextmanager
def as_if_large():
    """Use snapshots, shared guards and kernels, and the undo log wherever they can be used."""
    with (
        mock.patch.multiple(spelling, _MOST_NAMED_ARGUMENTS=1, _MANY_ABSENT_KEYS=1),
        mock.patch.multiple(guards, _ITEMS_WORTH_A_LOOP=2, _LINES_WORTH_A_CALL=1),
        mock.patch.object(watching, "_CHECKS_WORTH_A_WATCH", 1),
        mock.patch.object(snapshots, "_FIRST_WAIT", 0),
        mock.patch.multiple(layers, _FEWEST_IN_A_PIECE=2, _FEWEST_SAVED=2),
        mock.patch.multiple(leaves, _MANY=3, _FEWEST_ALIKE=2),
        mock.patch.object(scalars, "_MANY_TENSORS", 2),
        mock.patch.object(backward, "_BYTES_WORTH_RELEASING", 1),
        mock.patch.object(writes, "MOST_BYTES_TO_COPY", 0),
        mock.patch.object(scheduling, "MOST_BYTES_TO_COPY", 0),
    ):
        yield


def _giving_up(space_type):
    class GivingUpSpace(space_type):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.last_step, self.planned_break = 0, GiveUp(REASON)

    return GivingUpSpace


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
