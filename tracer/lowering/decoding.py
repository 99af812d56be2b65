"""Turns a code object into a Program, once."""

from __future__ import annotations

import dis
import functools
import weakref
from types import CodeType

from tracer.lowering.opcodes import LOWERINGS, REFUSED, Context, Refused
from tracer.lowering.program import CALL, JUMPS, LOAD_GLOBAL, LOAD_SCOPE, RETURN, Handler, Program

_CACHE = dis.opmap["CACHE"]
_RELATIVE_JUMPS = frozenset(dis.hasjrel)

# By identity, since code objects from different files can compare equal.
_programs: dict[int, Program] = {}


def lower(code: CodeType) -> Program:
    """The Program for `code`. If it cannot be lowered, its `refusal` says why."""
    program = _programs.get(id(code))
    if program is None:
        # The Program holds a copy, so that it dies with the original.
        program = Program(code.replace())
        try:
            _translate(code, program)
        except Refused as refused:
            program.refusal = str(refused)
        _programs[id(code)] = program
        weakref.finalize(code, _programs.pop, id(code), None)
    return program


@functools.cache
def continuation(count: int) -> Program:
    """A Program that returns the result of calling the first of `count` stack entries on the rest."""
    program = Program(continuation.__wrapped__.__code__)
    program.ops = [(CALL, count, ()), (RETURN, None, None)]
    program.lines = [program.code.co_firstlineno] * 2
    program.handlers = [None, None]
    return program


def _translate(code: CodeType, program: Program) -> None:
    context = Context(program)
    ops, raw = program.ops, code.co_code
    starts: list[int] = []  # for each two-byte unit of the bytecode, its first operation
    prefix = 0
    for unit, (opcode, argument) in enumerate(zip(raw[::2], raw[1::2], strict=True)):
        starts.append(len(ops))
        if opcode == _CACHE:
            continue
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
        ops += LOWERINGS[name](argument, context)
        context.previous = name
    starts.append(len(ops))

    for pc, (kind, a, b) in enumerate(ops):
        if kind in JUMPS:
            ops[pc] = (kind, starts[a], b)
        elif kind in (LOAD_GLOBAL, LOAD_SCOPE):
            program.uses_globals = True
    line = code.co_firstlineno
    for start, end, number in code.co_lines():
        line = number or line
        program.lines += [line] * (starts[end // 2] - starts[start // 2])
    program.handlers = [None] * len(ops)
    for entry in dis.Bytecode(code).exception_entries if code.co_exceptiontable else ():  # type: ignore[attr-defined]
        start, end = starts[entry.start // 2], starts[entry.end // 2]
        handler = Handler(starts[entry.target // 2], entry.depth, entry.lasti)
        program.handlers[start:end] = [handler] * (end - start)
