"""Calls that read the state of the process, and those that talk to the world outside it."""

from __future__ import annotations

import functools
import os
import sys
import threading
from typing import Any

from tracer.errors import Unsupported
from tracer.heap.values import Value
from tracer.rules.defining import rule
from tracer.space.rulebook import Rule
from tracer.space.space import Space


def probe(space: Space, function: Any, args: Any, kwargs: dict[str, Value]) -> Value:
    """Call a function that only reads, now and again in each guard."""
    reals = space.real_object(tuple(args))
    keywords = {name: space.real_object(value) for name, value in kwargs.items()}
    return space.native(space.gate.derive, functools.partial(function, **keywords) if keywords else function, *reals)


def probed(function: Any) -> Rule:
    return lambda space, /, *args, **kwargs: probe(space, function, args, kwargs)


for _function in (
    threading.get_ident,
    os.getpid,
    sys.getrecursionlimit,
    sys.getdefaultencoding,
    sys.getfilesystemencoding,
):
    rule(_function)(probed(_function))


def _talk_to_the_outside(name: str, space: Space, /, *args: Value, **kwargs: Value) -> Value:
    raise Unsupported(
        f"`{name}` must run in its turn, outside any graph",
        "Move it out of the compiled function, or skip it when torch.compiler.is_compiling().",
    )


for _talker in (input, open):
    rule(_talker)(functools.partial(_talk_to_the_outside, _talker.__name__))
