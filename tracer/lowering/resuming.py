"""Makes a real function that goes on from the middle of another.

It is the original bytecode behind a prologue, which fills the slots and the stack and then jumps. Slots keep their
indices and jumps are relative, so no instruction of the original changes.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from types import CellType, CodeType, FunctionType
from typing import Any

lazy from bytecode import ConcreteBytecode, ConcreteInstr

from tracer.lowering.routine import Marker, Routine

_EXTRA_STACK = 2  # for the chain of values, and the one that has just been taken from it


def resumed(
    routine: Routine, pc: int, namespace: dict[str, Any], slots: Sequence[Any], stack: Sequence[Any]
) -> Callable[[], Any]:
    """A call that runs a frame on from `pc`, which must be one of the routine's `entries`."""
    first_free = max(routine.first_free, 1)  # the first slot must take an argument
    cells = [CellType() if type(cell) is Marker else cell for cell in slots[first_free:]]
    entries = [*slots[:first_free], *stack]
    is_filled = tuple([type(entry) is not Marker for entry in entries])
    code = routine.resumed_code.get((pc, is_filled))
    if code is None:
        count = len(entries) - len(stack)
        code = _assemble(routine, routine.entries[pc], is_filled[:count], is_filled[count:])
        routine.resumed_code[pc, is_filled] = code
    chain: object = None
    for entry in reversed(entries):
        chain = chain if type(entry) is Marker else (chain, entry)
    return functools.partial(FunctionType(code, namespace, closure=tuple(cells)), chain)


def _assemble(routine: Routine, unit: int, slots: Sequence[bool], stack: Sequence[bool]) -> CodeType:
    """Its one argument is a chain of pairs, `(rest, value)`, with a value for each slot and entry that is filled."""
    original = routine.code
    body: Any = ConcreteBytecode.from_code(original, extended_arg=True)
    if not body.varnames:
        body.varnames = list(routine.slot_names[:1] or ["chain"])
        if not body.cellvars:
            body.cellvars, body.freevars = body.freevars[:1], body.freevars[1:]
    body.argcount, body.posonlyargcount, body.kwonlyargcount = 1, 0, 0
    body.flags &= ~(inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)

    steps: list[tuple[Any, ...]] = [("COPY_FREE_VARS", len(body.freevars))] if body.freevars else []
    steps += [("RESUME", 0), ("LOAD_FAST", 0), ("DELETE_FAST", 0)]
    for slot in filter(slots.__getitem__, range(len(slots))):
        steps += [("UNPACK_SEQUENCE", 2), ("SWAP", 2), ("STORE_FAST", slot)]
    for is_filled in stack:
        steps += [("UNPACK_SEQUENCE", 2)] if is_filled else [("PUSH_NULL",), ("SWAP", 2)]
    steps += [("POP_TOP",), ("JUMP_FORWARD", unit)]

    prologue = []
    for name, *argument in steps:
        prologue.append(ConcreteInstr(name, *argument, lineno=original.co_firstlineno))
        prologue += [ConcreteInstr("CACHE", 0)] * prologue[-1].use_cache_opcodes()
    shift = sum(instruction.size for instruction in prologue) // 2
    for entry in body.exception_table:
        entry.start_offset += shift
        entry.stop_offset += shift
        entry.target += shift
    body[:0] = prologue
    code: CodeType = body.to_code(original.co_stacksize + _EXTRA_STACK, compute_exception_stack_depths=False)
    return code
