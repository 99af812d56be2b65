"""Keeps CPython from mapping and unmapping memory at each call, where its stack of frames ends a chunk.

Frames lie in chunks of 16 KiB, and a chunk is freed as soon as it is empty. Dynamo runs hundreds of frames deep, so
some of its hot calls lie across a boundary, and which ones do changes with every frame that the bridge adds.
"""

from collections.abc import Callable
from typing import Any

_SLOTS = 1 << 16  # a chunk doubles until the frame fits, which leaves as much again for the frames above it


def with_stack_room(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    call.__code__ = call.__code__.replace(co_stacksize=_SLOTS)
    return call
