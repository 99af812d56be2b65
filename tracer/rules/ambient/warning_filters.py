"""Filters for warnings. Where no break is allowed, a block that only silences them is let through."""

from __future__ import annotations

import warnings
from collections.abc import Callable

from tracer.errors import Unsupported
from tracer.heap.values import Value
from tracer.space import rulebook
from tracer.space.rulebook import function_rule
from tracer.space.space import Space


def _warnings_rule(*names: str) -> Callable[[rulebook.Rule], rulebook.Rule]:
    return lambda handler: function_rule("warnings", *names)(function_rule("_py_warnings", *names)(handler))


@_warnings_rule("catch_warnings.__enter__")
def _catch_warnings(space: Space, function: Value, manager: Value) -> None:
    attrs = space.contents(space.attrs(space.force(manager)))
    if not space.fullgraph or space.force(attrs["_record"]) or space.force(attrs["_filter"]):
        raise Unsupported("warnings are caught")
    space.notes[warnings] = space.notes.get(warnings, 0) + 1


@_warnings_rule("catch_warnings.__exit__")
def _stop_catching(space: Space, function: Value, manager: Value, *error: Value) -> None:
    if not space.notes.get(warnings):
        raise Unsupported("warnings are no longer caught")
    space.notes[warnings] -= 1


@_warnings_rule("simplefilter", "filterwarnings")
def _add_filter(space: Space, function: Value, action: Value, *args: Value, **kwargs: Value) -> None:
    if not space.notes.get(warnings) or space.force(action) != "ignore":
        raise Unsupported("a filter for warnings is added")
