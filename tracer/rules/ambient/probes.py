"""Calls that read the state of the process, and those that talk to the world outside it."""

import functools
import os
import sys
import threading
from typing import Any

from tracer.errors import SKIP_HINT
from tracer.heap.values import Value
from tracer.rules.defining import refusal, rule
from tracer.space.rulebook import Rule
from tracer.space.space import Space


def probe(space: Space, function: Any, args: Any, kwargs: dict[str, Value]) -> Value:
    """Call a function that only reads, now and again in each guard."""
    reals = space.real_object(tuple(args))
    keywords = {name: space.real_object(value) for name, value in kwargs.items()}
    return space.native(space.gate.derive, functools.partial(function, **keywords) if keywords else function, *reals)


def probed(function: Any) -> Rule:
    return lambda space, /, *args, **kwargs: probe(space, function, args, kwargs)


_OF_THE_INTERPRETER = (sys.getrecursionlimit, sys.getdefaultencoding, sys.getfilesystemencoding)
for _function in (threading.get_ident, os.getpid, *_OF_THE_INTERPRETER):
    rule(_function)(probed(_function))


for _talker in (input, open):
    rule(_talker)(refusal(f"`{_talker.__name__}` must run in its turn, outside any graph", SKIP_HINT))
