"""Turns a code object into a Routine, once."""

import dis
import functools
import inspect
import operator
import weakref
from types import CodeType

from tracer.lowering.opcodes import LOWERINGS, REFUSED, Context, Refused
from tracer.lowering.routine import CALL, JUMPS, LOAD_GLOBAL, LOAD_SCOPE, RETURN, Handler, Routine

_CACHE = dis.opmap["CACHE"]
_RELATIVE_JUMPS = frozenset(dis.hasjrel)
_NO_ENTRIES = frozenset({"END_FOR", "COPY_FREE_VARS"})  # where our stack or our slots are not CPython's

# By identity, since code objects from different files can compare equal.
_routines: dict[int, Routine] = {}


def lower(code: CodeType) -> Routine:
    """The Routine for `code`. If it cannot be lowered, its `refusal` says why."""
    routine = _routines.get(id(code))
    if routine is None:
        # The Routine holds a copy, so that it dies with the original.
        routine = Routine(code.replace())
        try:
            if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_ITERABLE_COROUTINE):
                raise Refused("`async`")
            _translate(code, routine)
        except Refused as refused:
            routine.refusal = str(refused)
        _routines[id(code)] = routine
        weakref.finalize(code, _routines.pop, id(code), None)
    return routine


@functools.cache
def continuation(count: int) -> Routine:
    """A Routine that returns the result of calling the first of `count` stack entries on the rest."""
    routine = Routine(continuation.__wrapped__.__code__)
    routine.ops = [(CALL, count, ()), (RETURN, None, None)]
    routine.lines = [routine.code.co_firstlineno] * 2
    routine.handlers = [None, None]
    return routine


def _translate(code: CodeType, routine: Routine) -> None:
    context = Context(routine)
    ops, starts, raw = routine.ops, routine.starts, code.co_code
    prefix = first_unit = 0
    for unit, opcode in filter(operator.itemgetter(1), enumerate(raw[::2])):  # a cache entry is 0
        starts += [len(ops)] * (unit + 1 - len(starts))
        argument = raw[2 * unit + 1]
        if not prefix:
            first_unit = unit
        if opcode == dis.EXTENDED_ARG:
            prefix = (prefix | argument) << 8
            continue
        name, argument, prefix = dis.opname[opcode], prefix | argument, 0
        if name in REFUSED:
            raise Refused(REFUSED[name])
        if opcode in _RELATIVE_JUMPS:
            end = unit + 1
            while 2 * end < len(raw) and raw[2 * end] == _CACHE:
                end += 1
            argument = end - argument if "BACKWARD" in name else end + argument
        if name not in _NO_ENTRIES:
            routine.entries.setdefault(len(ops), first_unit)
        ops += LOWERINGS[name](argument, context)
        context.previous = name
    starts += [len(ops)] * (len(raw) // 2 + 1 - len(starts))

    for pc, (kind, a, b) in enumerate(ops):
        if kind in JUMPS:
            ops[pc] = (kind, starts[a], b)
        elif kind in (LOAD_GLOBAL, LOAD_SCOPE):
            routine.uses_globals = True
    routine.handlers = [None] * len(ops)
    for entry in dis.Bytecode(code).exception_entries if code.co_exceptiontable else ():  # type: ignore[attr-defined]
        start, end = starts[entry.start // 2], starts[entry.end // 2]
        handler = Handler(starts[entry.target // 2], entry.depth, entry.lasti)
        routine.handlers[start:end] = [handler] * (end - start)
