"""Context variables. The `data` of one lists the tokens and values that the capture has set."""

import contextvars
import functools

from tracer.errors import BreakEarlier, Unsupported
from tracer.heap.values import MISSING, Obj, Value
from tracer.rules.defining import method
from tracer.space.rulebook import DECLINED
from tracer.space.space import Space


def _is_set(variable: contextvars.ContextVar[object]) -> bool:
    return variable.get(MISSING) is not MISSING


@method(contextvars.ContextVar, "get")
def _get(space: Space, variable: Obj, *default: Value) -> Value:
    space.note_read(variable)
    if variable.data:
        latest: Value = variable.data[-1][1]
        return latest
    assert variable.source is not None
    space.note_identity(variable)
    if not space.gate.probe(_is_set, variable.source) and default:
        return default[0]
    try:
        found = space.gate.load(variable.source, contextvars.ContextVar.get)
    except LookupError:
        raise space.error(LookupError, variable) from None
    space.gate.require(found)
    return found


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
            raise BreakEarlier(tokens[0].born, Unsupported("a context variable is reset out of order"))
        return DECLINED
    variable.data.pop()
    return None


def _commit_variable(space: Space, variable: Obj) -> None:
    if variable.data:
        space.journal.add_effect(contextvars.ContextVar.set, variable, variable.data[-1][1])
