"""All that the surveys know of the tracer's insides."""

import contextlib
import functools
import logging.handlers
import sys
from unittest import mock

import tracer


class FalseAlarm(Exception):
    """A capture has ended in an exception that plain Python does not raise."""


def trials_off():
    """Predict small tensors as large ones are."""
    return mock.patch("tracer.graph.fakes._MOST_ELEMENTS_IN_A_TRIAL", -1)


def compile_strictly(function, **settings):
    """A capture that raises falls back on plain Python, which would hide each wrong answer that is asserted on."""
    compiled = tracer.compile(function, **settings)

    @functools.wraps(function)
    def call(*args):
        with _logged() as records:
            result = compiled(*args)
        for record in records:
            if record.msg.endswith(" is raised"):
                raise FalseAlarm(f"only in the capture, {record.getMessage()[:400]}")
        return result

    return call


@contextlib.contextmanager
def _logged():
    logger, handler = logging.getLogger("tracer"), logging.handlers.BufferingHandler(sys.maxsize)
    level = logger.level
    logger.setLevel(logging.INFO)
    try:
        with (
            mock.patch.multiple(logger, handlers=[handler], propagate=False),
            mock.patch.object(logger.getChild("recompiles"), "disabled", True),  # its reasons are slow to word
        ):
            yield handler.buffer
    finally:
        logger.setLevel(level)
