"""Turns a code object into a Program, once."""

from __future__ import annotations

import functools
import weakref
from types import CodeType

from bytecode import Bytecode, Instr, Label, TryBegin, TryEnd

from tracer.lowering.opcodes import LOWERINGS, REFUSED, Context, Refused
from tracer.lowering.program import CALL, JUMPS, LOAD_GLOBAL, LOAD_SCOPE, RETURN, Handler, Program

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
    ops, lines = program.ops, program.lines
    targets: dict[Label, int] = {}
    blocks: list[TryBegin | None] = []
    block = None
    line = code.co_firstlineno
    for item in Bytecode.from_code(code, conserve_exception_block_stackdepth=True):
        if isinstance(item, Instr):
            if item.name in REFUSED:
                raise Refused(REFUSED[item.name])
            lowered = LOWERINGS[item.name](item.arg, context)
            line = item.lineno if isinstance(item.lineno, int) else line
            ops += lowered
            lines += [line] * len(lowered)
            blocks += [block] * len(lowered)
            context.previous = item.name
        elif isinstance(item, Label):
            targets[item] = len(ops)
        elif isinstance(item, TryBegin):
            block = item
        elif isinstance(item, TryEnd):
            block = None

    for pc, (kind, a, b) in enumerate(ops):
        if kind in JUMPS:
            ops[pc] = (kind, targets[a], b)
        elif kind in (LOAD_GLOBAL, LOAD_SCOPE):
            program.uses_globals = True
    handlers = {each: _handler(each, targets) for each in set(blocks)}
    program.handlers = [handlers[each] for each in blocks]


def _handler(block: TryBegin | None, targets: dict[Label, int]) -> Handler | None:
    if block is None:
        return None
    assert isinstance(block.target, Label) and isinstance(block.stack_depth, int)
    return Handler(targets[block.target], block.stack_depth, block.push_lasti)
