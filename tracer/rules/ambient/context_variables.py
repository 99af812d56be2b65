"""Context variables. The `data` of one lists the tokens and values that the capture has set."""

from __future__ import annotations

import contextvars
import functools
from typing import Any

from tracer.errors import Recapture, Unsupported
from tracer.guards.gate import HOLE
from tracer.heap.values import MISSING, Obj, Value
from tracer.space.rulebook import DECLINED, method
from tracer.space.space import Space


def _get_variable(variable: Any) -> Any:
    return variable.get(MISSING)


@method(contextvars.ContextVar, "get")
def _get(space: Space, variable: Obj, *default: Value) -> Value:
    if space.reads is not None:
        space.reads.append((variable, MISSING))
    if variable.data:
        return variable.data[-1][1]
    source = variable.source
    assert source is not None
    space.note_identity(variable)
    has_value = _get_variable(source.real) is not MISSING
    source.expect(
        f"({space.gate.constant(_get_variable)}({HOLE}) is {space.gate.constant(MISSING)})", "is", str(not has_value)
    )
    if default and not has_value:
        return default[0]
    try:
        return space.gate.child(source, source.real.get(), f"{HOLE}.get()")
    except LookupError:
        raise space.error(LookupError, variable) from None


@method(contextvars.ContextVar, "set")
def _set(space: Space, variable: Obj, value: Value) -> Value:
    space.note_identity(variable)
    if variable.data is None:
        variable.data = []
        space.before_commit.append(functools.partial(_commit_variable, space, variable))
    token = space.new(contextvars.Token)
    variable.data.append((token, value))
    return token


@method(contextvars.ContextVar, "reset")
def _reset(space: Space, variable: Obj, token: Value) -> Value:
    tokens = [each for each, _ in variable.data or ()]
    if token not in tokens[-1:]:
        if tokens:
            raise Recapture(tokens[0].born, Unsupported("a context variable is reset out of order"))
        return DECLINED
    variable.data.pop()
    return None


def _commit_variable(space: Space, variable: Obj) -> None:
    if variable.data:
        space.add_effect(contextvars.ContextVar.set, variable, variable.data[-1][1])
