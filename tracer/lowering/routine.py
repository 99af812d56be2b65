"""The neutral instruction set, and a code object translated into it."""

import copy
import enum
import functools
import inspect
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import Any, Final, NamedTuple

from tracer.errors import Location


class Marker(enum.Enum):
    """What a stack entry or a variable holds in place of a value."""

    NULL = enum.auto()  # pads a call, so that our stack is as deep as CPython's
    NO_SELF = enum.auto()  # likewise, above a method that we have bound and CPython would not have
    UNBOUND = enum.auto()  # reading it from a variable raises, so no Python of ours may hold it
    ABSENT = enum.auto()  # what a lookup in our Python gives for nothing
    DONE = enum.auto()  # what a loop gets from an exhausted iterator


NULL: Final = Marker.NULL
NO_SELF: Final = Marker.NO_SELF
UNBOUND: Final = Marker.UNBOUND
ABSENT: Final = Marker.ABSENT
DONE: Final = Marker.DONE

# An operation is `(kind, a, b)`. Kinds are plain ints, since the interpreter's loop compares them.
Op = tuple[int, Any, Any]

LOAD_LOCAL: Final = 0  # push slot a, which must be bound
CONST: Final = 1  # push a
STORE_LOCAL: Final = 2  # pop into slot a
POP: Final = 3
LOAD_GLOBAL: Final = 4  # push the global or builtin named a
BRANCH: Final = 5  # pop a bool, and go to a if it is b
LOOP_EXIT: Final = 6  # if DONE is on top, pop it and go to a
JUMP: Final = 7  # go to a
RETURN: Final = 8
LOAD_CELL: Final = 9  # push the contents of the cell in slot a
LOAD_SLOT: Final = 10  # push slot a as it is: a cell, or UNBOUND
PACK: Final = 11  # replace a entries with a tuple of them
SPREAD: Final = 12  # replace a tuple with its items, the first on top
COPY: Final = 13  # push the entry at depth a
SWAP: Final = 14  # exchange the top with the entry at depth a
LOAD_SCOPE: Final = 15  # push the frame's Scope
YIELD: Final = 16  # a tells whether this is the yield of a `yield from`
DELEGATE_EXIT: Final = 17  # pop (finished, value); if finished, drop the delegate and go to a
RAISE: Final = 18  # pop an exception and raise it; a tells whether it gets a context
LOAD_HANDLED: Final = 19  # push the exception being handled, or None
BEGIN_HANDLER: Final = 20
END_HANDLER: Final = 21
HAND_OVER: Final = 22  # leave the rest of the frame to CPython
# The rest are calls. Each pushes one result, and only these can break the graph.
APPLY: Final = 23  # call a; b is (pick, drop): `pick(stack)` are its arguments
LOAD_ATTRIBUTE: Final = 24  # replace the top with its attribute named a
TRUTH: Final = 25  # replace the top with a of it: `bool`, or `operator.truth` if a branch follows
CALL: Final = 26  # a entries are a callee, maybe a NULL, and arguments; b names the keyword ones
CALL_SPREAD: Final = 27  # pop a callee, a NULL, a tuple, and a dict or NULL

_LONGEST_PATH_TO_A_RAISE = 400
JUMPS: Final = frozenset({BRANCH, LOOP_EXIT, JUMP, DELEGATE_EXIT})


class Handler(NamedTuple):
    """Where an exception goes, and the stack depth that the code there expects."""

    target: int
    depth: int
    pushes_offset: bool


class Protection(enum.Enum):
    """What a handler can do about an exception."""

    NONE = 0
    WITH = 1  # ask a context manager
    EXCEPT = 2


class Routine:
    """One code object. Its slots are the locals, then the cells, then the free variables.

    The body of a class has one more, for its namespace.
    """

    def __init__(self, code: CodeType) -> None:
        self.code = code
        cells = [name for name in code.co_cellvars if name not in code.co_varnames]
        self.slot_names = (*code.co_varnames, *cells, *code.co_freevars)
        self.first_free = len(self.slot_names) - len(code.co_freevars)
        if not code.co_flags & inspect.CO_OPTIMIZED:
            self.slot_names += ("<namespace>",)
        self.is_generator = bool(code.co_flags & inspect.CO_GENERATOR)
        self.is_generator_expression = self.is_generator and code.co_varnames[:1] == (".0",)
        self.takes_args = bool(code.co_flags & inspect.CO_VARARGS)
        self.takes_kwargs = bool(code.co_flags & inspect.CO_VARKEYWORDS)
        self.only_positional = not (self.takes_args or self.takes_kwargs or code.co_kwonlyargcount)
        named = range(code.co_posonlyargcount, code.co_argcount + code.co_kwonlyargcount)
        self.keyword_slots = {code.co_varnames[slot]: slot for slot in named}
        self.ops: list[Op] = []
        self.starts: list[int] = []  # for each two-byte unit of the bytecode, its first operation
        self.handlers: list[Handler | None] = []
        self.entries: dict[int, int] = {}  # where our stack is CPython's, each with its unit of the bytecode
        self.resumed_code: dict[object, CodeType] = {}
        self.uses_globals = False
        self.refusal: str | None = None

    @functools.cached_property
    def lines(self) -> list[int]:
        lines, line = list[int](), self.code.co_firstlineno
        for start, end, number in self.code.co_lines() if self.refusal is None else ():
            line = number or line
            lines += [line] * (self.starts[end // 2] - self.starts[start // 2])
        return lines

    def location(self, pc: int) -> Location:
        """The line of the operation before `pc`."""
        return Location(self.code.co_filename, self.lines[max(pc - 1, 0)], self.code.co_name)

    def is_protected(self, pc: int) -> bool:
        """Whether a `try` or `with` of the source encloses `pc`, and not only CPython's cleanup."""
        handler = self.handlers[pc]
        return handler is not None and self.ops[handler.target][0] == BEGIN_HANDLER

    def protections(self, pc: int) -> Iterator[tuple[Protection, int]]:
        """The `with` and `except` blocks round `pc`, each with its depth of stack."""
        while (handler := self.handlers[pc]) is not None and handler.target != pc:
            pc = handler.target
            if self.ops[pc][0] == BEGIN_HANDLER:
                test = itertools.takewhile(lambda op: op[0] not in (BRANCH, RAISE), self.ops[pc + 1 :])
                called = {a.__name__ for kind, a, _ in test if kind == APPLY}
                if self.ops[pc + 1][0] == POP or "exception_matches" in called:
                    yield Protection.EXCEPT, handler.depth
                elif "exit_context" in called:
                    yield Protection.WITH, handler.depth

    def outcome_that_does_not_raise(self, pc: int) -> bool | None:
        """For the branch that follows `pc`: the one condition under which not every path ends in a `raise`."""
        while self.ops[pc][0] == TRUTH:
            pc += 1
        kind, target, is_taken_when = self.ops[pc]
        if kind != BRANCH or (jump_raises := self._only_raises(target)) == self._only_raises(pc + 1):
            return None
        return bool(is_taken_when != jump_raises)

    def _only_raises(self, pc: int) -> bool:
        reached = [pc]
        for pc in reached:
            kind, a, _ = self.ops[pc]
            if kind in (RETURN, YIELD) or len(reached) > _LONGEST_PATH_TO_A_RAISE:
                return False
            following = [] if kind == RAISE else [a] if kind == JUMP else [pc + 1, a] if kind in JUMPS else [pc + 1]
            if kind == JUMP and a <= reached[0]:  # the next trip of a loop
                return False
            reached += [each for each in following if each not in reached]
        return True

    @functools.cached_property
    def handing_over(self) -> Routine:
        """This routine, stopping wherever CPython could go on with it."""
        stopping = copy.copy(self)
        stopping.ops = [(HAND_OVER, self, None) if pc in self.entries else op for pc, op in enumerate(self.ops)]
        return stopping

    @functools.cached_property
    def live_slots(self) -> list[int]:
        """For each operation, a bit for every slot that may be read from there on."""
        live = [0] * (len(self.ops) + 1)
        changed = True
        while changed:
            changed = False
            for pc in reversed(range(len(self.ops))):
                kind, a, _ = self.ops[pc]
                needed = 0 if kind in (JUMP, RETURN, RAISE) else live[pc + 1]
                if kind in JUMPS:
                    needed |= live[a]
                elif kind == STORE_LOCAL:
                    needed &= ~(1 << a)
                elif kind in (LOAD_LOCAL, LOAD_CELL, LOAD_SLOT):
                    needed |= 1 << a
                if (handler := self.handlers[pc]) is not None:
                    needed |= live[handler.target]
                changed = changed or needed != live[pc]
                live[pc] = needed
        return live
