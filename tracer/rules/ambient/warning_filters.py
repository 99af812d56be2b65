"""Filters for warnings. Where no break is allowed, a block that only silences them is let through."""

from tracer.errors import Unsupported
from tracer.heap.values import Value
from tracer.rules.defining import function_rule
from tracer.space.space import RuleState, Space


class Silencing(RuleState):
    depth = 0  # of `catch_warnings` blocks


@function_rule("_py_warnings", "catch_warnings.__enter__")
def _catch_warnings(space: Space, function: Value, manager: Value) -> None:
    attrs = space.contents(space.attrs(space.as_object(manager)))
    if not space.fullgraph or space.force(attrs["_record"]) or space.force(attrs["_filter"]):
        raise Unsupported("warnings are caught")
    space.state(Silencing).depth += 1


@function_rule("_py_warnings", "catch_warnings.__exit__")
def _stop_catching(space: Space, function: Value, manager: Value, *error: Value) -> None:
    if not space.state(Silencing).depth:
        raise Unsupported("warnings are no longer caught")
    space.state(Silencing).depth -= 1


@function_rule("_py_warnings", "simplefilter", "filterwarnings")
def _add_filter(space: Space, function: Value, action: Value, *args: Value, **kwargs: Value) -> None:
    if not space.state(Silencing).depth or space.force(action) != "ignore":
        raise Unsupported("a filter for warnings is added")
