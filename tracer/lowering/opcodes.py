"""The meaning of each opcode of CPython 3.11 to 3.14, in neutral operations."""

from __future__ import annotations

import builtins
import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

from bytecode import FreeVar

from tracer.lowering import program as op
from tracer.lowering import steps
from tracer.lowering.program import DONE, NULL, UNBOUND, Op, Program

VERSION = sys.version_info[:2]


class Refused(Exception):
    """The code uses a construct that has no lowering."""


class Context:
    """What an opcode's lowering may need besides its argument."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.previous = ""
        self.keyword_names: tuple[str, ...] = ()

    def slot(self, variable: Any) -> int:
        start = self.program.first_free if isinstance(variable, FreeVar) else 0
        return self.program.slot_names.index(getattr(variable, "name", variable), start)


Lowering = Callable[[Any, Context], list[Op]]
LOWERINGS: dict[str, Lowering] = {}

REFUSED = {
    name: construct
    for construct, names in {
        "`async` code": "GET_AITER GET_ANEXT GET_AWAITABLE BEFORE_ASYNC_WITH END_ASYNC_FOR "
        "ASYNC_GEN_WRAP",
        "`except*`": "CHECK_EG_MATCH PREP_RERAISE_STAR",
        "a template string": "BUILD_TEMPLATE BUILD_INTERPOLATION",
        "a module or class body": "LOAD_NAME STORE_NAME DELETE_NAME LOAD_LOCALS LOAD_CLASSDEREF "
        "LOAD_FROM_DICT_OR_DEREF LOAD_FROM_DICT_OR_GLOBALS SETUP_ANNOTATIONS IMPORT_STAR "
        "PRINT_EXPR",
        "an opcode private to CPython": "CACHE RESERVED INTERPRETER_EXIT ENTER_EXECUTOR "
        "EXIT_INIT_CHECK",
    }.items()
    for name in names.split()
}


def lowers(*names: str) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(names, lowering))
        return lowering

    return register


def const(value: object) -> Op:
    return (op.CONST, value, None)


@functools.cache
def _top(count: int) -> tuple[Callable[..., Any], int]:
    return operator.itemgetter(slice(-count, None) if count else slice(0)), count


def apply(function: Callable[..., Any], count: int) -> Op:
    """Replace the top `count` entries with the result of `function` on them."""
    return (op.APPLY, function, _top(count))


def apply_at(function: Callable[..., Any], depths: tuple[int, ...], drop: int) -> Op:
    """Call `function` on the entries at two or more `depths`, and pop `drop` entries."""
    return (op.APPLY, function, (operator.itemgetter(*(-depth for depth in depths)), drop))


def copy(depth: int) -> Op:
    return (op.COPY, depth, None)


def swap(depth: int) -> Op:
    return (op.SWAP, depth, None)


POP: Op = (op.POP, None, None)
TRUTH: Op = (op.TRUTH, None, None)
SCOPE: Op = (op.LOAD_SCOPE, None, None)
SPREAD: Op = (op.SPREAD, None, None)
RETURN: Op = (op.RETURN, None, None)
GLOBALS = [SCOPE, apply(steps.globals_of, 1)]
STORE_ITEM = [apply_at(operator.setitem, (2, 1, 3), 3), POP]

_FIXED: dict[str, list[Op]] = {
    # Free variables are copied when a frame is made, and exceptions thrown into a `yield from`
    # are sent to the delegate, so CLEANUP_THROW is never reached.
    "NOP RESUME PRECALL EXTENDED_ARG NOT_TAKEN COPY_FREE_VARS END_SEND CLEANUP_THROW": [],
    "END_FOR": [POP] if VERSION == (3, 12) else [],
    "POP_TOP POP_ITER": [POP],
    "PUSH_NULL": [const(NULL)],
    "RETURN_GENERATOR": [const(None)],
    "RETURN_VALUE": [RETURN],
    "TO_BOOL": [TRUTH],
    "UNARY_NOT": [apply(operator.not_, 1)],
    "UNARY_POSITIVE": [apply(operator.pos, 1)],
    "UNARY_NEGATIVE": [apply(operator.neg, 1)],
    "UNARY_INVERT": [apply(operator.invert, 1)],
    "BINARY_SUBSCR": [apply(operator.getitem, 2)],
    "BINARY_SLICE": [apply(slice, 2), apply(operator.getitem, 2)],
    "STORE_SUBSCR": STORE_ITEM,
    "STORE_SLICE": [apply(slice, 2), *STORE_ITEM],
    "DELETE_SUBSCR": [apply(operator.delitem, 2), POP],
    "GET_ITER GET_YIELD_FROM_ITER": [apply(iter, 1)],
    "GET_LEN": [copy(1), apply(len, 1)],
    "LIST_TO_TUPLE": [apply(tuple, 1)],
    "LOAD_ASSERTION_ERROR": [const(AssertionError)],
    "LOAD_BUILD_CLASS": [const(builtins.__build_class__)],
    "FORMAT_SIMPLE": [apply(format, 1)],
    "FORMAT_WITH_SPEC": [apply(format, 2)],
    "MATCH_MAPPING": [copy(1), apply(steps.matches_mapping, 1)],
    "MATCH_SEQUENCE": [copy(1), apply(steps.matches_sequence, 1)],
    "MATCH_KEYS": [apply_at(steps.match_keys, (2, 1), 0)],
    "PUSH_EXC_INFO": [(op.BEGIN_HANDLER, None, None)],
    "POP_EXCEPT": [(op.END_HANDLER, None, None)],
    "RERAISE": [(op.RAISE, False, None)],
    "CHECK_EXC_MATCH": [apply_at(steps.exception_matches, (2, 1), 1)],
    "BEFORE_WITH": [apply(steps.enter_context, 1), SPREAD],
    "WITH_EXCEPT_START": [apply_at(steps.exit_context, (5 if VERSION >= (3, 14) else 4, 1), 0)],
}


def _always(ops: list[Op]) -> Lowering:
    return lambda _argument, _context: ops


for _names, _ops in _FIXED.items():
    lowers(*_names.split())(_always(_ops))


# Constants and variables

lowers("LOAD_CONST", "LOAD_SMALL_INT")(lambda value, _: [const(value)])
lowers("RETURN_CONST")(lambda value, _: [const(value), RETURN])
lowers("COPY")(lambda depth, _: [copy(depth)])
lowers("SWAP")(lambda depth, _: [swap(depth)])
lowers("LOAD_CLOSURE")(lambda cell, context: [(op.LOAD_SLOT, context.slot(cell), None)])
lowers("LOAD_DEREF")(lambda cell, context: [(op.LOAD_CELL, context.slot(cell), None)])


@lowers("LOAD_COMMON_CONSTANT")
def _common_constant(which: int, _: Context) -> list[Op]:
    return [const((AssertionError, NotImplementedError, tuple, all, any)[which])]


@lowers("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW")
def _load(name: Any, context: Context) -> list[Op]:
    return [(op.LOAD_LOCAL, context.slot(name), None)]


@lowers("STORE_FAST")
def _store(name: Any, context: Context) -> list[Op]:
    return [(op.STORE_LOCAL, context.slot(name), None)]


def _pair(first: Lowering, second: Lowering) -> Lowering:
    return lambda names, context: first(names[0], context) + second(names[1], context)


lowers("LOAD_FAST_LOAD_FAST", "LOAD_FAST_BORROW_LOAD_FAST_BORROW")(_pair(_load, _load))
lowers("STORE_FAST_LOAD_FAST")(_pair(_store, _load))
lowers("STORE_FAST_STORE_FAST")(_pair(_store, _store))


@lowers("DELETE_FAST")
def _delete(name: Any, context: Context) -> list[Op]:
    return [*_load(name, context), POP, const(UNBOUND), *_store(name, context)]


@lowers("LOAD_FAST_AND_CLEAR")
def _load_and_clear(name: Any, context: Context) -> list[Op]:
    return [(op.LOAD_SLOT, context.slot(name), None), const(UNBOUND), *_store(name, context)]


@lowers("MAKE_CELL")
def _make_cell(name: Any, context: Context) -> list[Op]:
    slot = context.slot(name)
    return [(op.LOAD_SLOT, slot, None), apply(steps.make_cell, 1), (op.STORE_LOCAL, slot, None)]


@lowers("STORE_DEREF")
def _store_cell(name: Any, context: Context) -> list[Op]:
    return [(op.LOAD_SLOT, context.slot(name), None), apply(steps.store_cell, 2), POP]


@lowers("DELETE_DEREF")
def _delete_cell(name: Any, context: Context) -> list[Op]:
    must_be_bound = [(op.LOAD_CELL, context.slot(name), None), POP]
    return [*must_be_bound, const(UNBOUND), *_store_cell(name, context)]


@lowers("LOAD_GLOBAL")
def _load_global(argument: tuple[bool, str], context: Context) -> list[Op]:
    for_call, name = argument
    ops: list[Op] = [(op.LOAD_GLOBAL, name, None)]
    program = context.program
    if name in steps.FRAME_READERS:
        code = program.code
        cells = frozenset(code.co_cellvars + code.co_freevars)
        ops += [(op.LOAD_SLOT, slot, None) for slot in range(len(program.slot_names))]
        ops += [(op.PACK, len(program.slot_names), None), const(program.slot_names), const(cells)]
        ops += [*GLOBALS, apply(steps.bind_to_frame, 5)]
    return _with_null(ops) if for_call else ops


def _with_null(callee: list[Op]) -> list[Op]:
    return [*callee, const(NULL)] if VERSION >= (3, 13) else [const(NULL), *callee]


@lowers("STORE_GLOBAL")
def _store_global(name: str, _: Context) -> list[Op]:
    return [*GLOBALS, const(name), *STORE_ITEM]


@lowers("DELETE_GLOBAL")
def _delete_global(name: str, _: Context) -> list[Op]:
    return [*GLOBALS, const(name), apply(steps.delete_global, 2), POP]


@lowers("IMPORT_NAME")
def _import(name: str, _: Context) -> list[Op]:
    return [const(name), SCOPE, apply(steps.import_module, 4)]


lowers("IMPORT_FROM")(lambda name, _: [copy(1), const(name), apply(steps.import_from, 2)])


# Attributes and operators


@lowers("LOAD_ATTR")
def _load_attribute(argument: str | tuple[bool, str], _: Context) -> list[Op]:
    for_call, name = (False, argument) if isinstance(argument, str) else argument
    return [(op.LOAD_ATTRIBUTE, name, None)] + [const(NULL)] * for_call


lowers("LOAD_METHOD")(lambda name, context: _load_attribute((True, name), context))
lowers("STORE_ATTR")(lambda name, _: [const(name), apply_at(setattr, (2, 1, 3), 3), POP])
lowers("DELETE_ATTR")(lambda name, _: [const(name), apply(delattr, 2), POP])


@lowers("LOAD_SUPER_ATTR")
def _load_super_attribute(argument: tuple[bool, bool, str], context: Context) -> list[Op]:
    for_call, _, name = argument
    return [(op.CALL, 3, ()), *_load_attribute((for_call, name), context)]


@lowers("LOAD_SPECIAL")
def _load_special(which: int, _: Context) -> list[Op]:
    if which > 1:
        raise Refused(REFUSED["BEFORE_ASYNC_WITH"])
    return [const(("__enter__", "__exit__")[which]), apply(steps.context_method, 2), const(NULL)]


_BINARY = "add and floordiv lshift matmul mul mod or pow rshift sub truediv xor"
_BINARY_OPERATORS = [
    *(getattr(operator, f"__{name}__") for name in _BINARY.split()),
    *(getattr(operator, f"__i{name}__") for name in _BINARY.split()),
    operator.getitem,
]
lowers("BINARY_OP")(lambda which, _: [apply(_BINARY_OPERATORS[which], 2)])
lowers("IS_OP")(lambda negated, _: [apply(operator.is_not if negated else operator.is_, 2)])


@lowers("COMPARE_OP")
def _compare(comparison: Any, _: Context) -> list[Op]:
    name, _separator, to_bool = comparison.name.partition("_")
    return [apply(getattr(operator, name.lower()), 2)] + [TRUTH] * bool(to_bool)


@lowers("CONTAINS_OP")
def _contains(negated: int, _: Context) -> list[Op]:
    return [apply_at(operator.contains, (1, 2), 2)] + [apply(operator.not_, 1)] * negated


_INTRINSICS: dict[str, list[Op]] = {
    "INTRINSIC_UNARY_POSITIVE": _FIXED["UNARY_POSITIVE"],
    "INTRINSIC_LIST_TO_TUPLE": _FIXED["LIST_TO_TUPLE"],
    "INTRINSIC_STOPITERATION_ERROR": [],  # the interpreter does this on every version
}


@lowers("CALL_INTRINSIC_1", "CALL_INTRINSIC_2")
def _intrinsic(which: Any, _: Context) -> list[Op]:
    if which.name not in _INTRINSICS:
        raise Refused(f"CPython's {which.name}")
    return _INTRINSICS[which.name]


# Containers and strings

lowers("BUILD_TUPLE")(lambda count, _: [(op.PACK, count, None)])
lowers("BUILD_LIST")(lambda count, _: [apply(steps.make_list, count)])
lowers("BUILD_SET")(lambda count, _: [(op.PACK, count, None), apply(set, 1)])
lowers("BUILD_MAP")(lambda count, _: [apply(steps.make_dict, 2 * count)])
lowers("BUILD_SLICE")(lambda count, _: [apply(slice, count)])
lowers("BUILD_STRING")(lambda count, _: [apply(steps.concatenate, count)])
lowers("LIST_APPEND")(lambda depth, _: [apply_at(list.append, (depth + 1, 1), 1), POP])
lowers("LIST_EXTEND")(lambda depth, _: [apply_at(list.extend, (depth + 1, 1), 1), POP])
lowers("SET_ADD")(lambda depth, _: [apply_at(set.add, (depth + 1, 1), 1), POP])
lowers("SET_UPDATE")(lambda depth, _: [apply_at(set.update, (depth + 1, 1), 1), POP])
lowers("MAP_ADD")(lambda depth, _: [apply_at(dict.__setitem__, (depth + 2, 2, 1), 2), POP])
lowers("DICT_UPDATE")(lambda depth, _: [apply_at(steps.merge_mapping, (depth + 1, 1), 1), POP])
lowers("UNPACK_SEQUENCE")(lambda count, _: [const(count), apply(steps.unpack, 2), SPREAD])
lowers("MATCH_CLASS")(lambda count, _: [const(count), apply(steps.match_class, 4)])


@lowers("BUILD_CONST_KEY_MAP")
def _dict_with_constant_keys(count: int, _: Context) -> list[Op]:
    return [apply(steps.make_dict_from_keys, count + 1)]


@lowers("DICT_MERGE")
def _merge_keywords(depth: int, _: Context) -> list[Op]:
    return [apply_at(steps.merge_keywords, (depth + 1, 1, depth + 3, depth + 4), 1), POP]


@lowers("UNPACK_EX")
def _unpack_with_star(counts: int, _: Context) -> list[Op]:
    return [const(counts & 0xFF), const(counts >> 8), apply(steps.unpack_with_star, 3), SPREAD]


_CONVERSIONS: list[list[Op]] = [[], [apply(str, 1)], [apply(repr, 1)], [apply(ascii, 1)]]
lowers("CONVERT_VALUE")(lambda which, _: _CONVERSIONS[which])


@lowers("FORMAT_VALUE")
def _format(flags: int, _: Context) -> list[Op]:
    conversion = _CONVERSIONS[flags & 3]
    if flags & 4:
        return [swap(2), *conversion, swap(2), apply(format, 2)]
    return [*conversion, apply(format, 1)]


# Calls and functions


@lowers("KW_NAMES")
def _keyword_names(names: tuple[str, ...], context: Context) -> list[Op]:
    context.keyword_names = names
    return []


@lowers("CALL")
def _call(count: int, context: Context) -> list[Op]:
    names, context.keyword_names = context.keyword_names, ()
    program = context.program
    loads_super = count == 0 and program.ops[-2:] == _with_null([(op.LOAD_GLOBAL, "super", None)])
    if loads_super and program.code.co_argcount and "__class__" in program.code.co_freevars:
        first_is_cell = program.slot_names[0] in program.code.co_cellvars
        first = (op.LOAD_CELL if first_is_cell else op.LOAD_LOCAL, 0, None)
        return [(op.LOAD_CELL, context.slot(FreeVar("__class__")), None), first, (op.CALL, 4, ())]
    return [(op.CALL, count + 2, names)]


@lowers("CALL_KW")
def _call_with_keywords(count: int, context: Context) -> list[Op]:
    _, names, _ = context.program.ops[-1]
    return [POP, (op.CALL, count + 2, names)]


@lowers("CALL_FUNCTION_EX")
def _call_spread(has_keywords: Any, _: Context) -> list[Op]:
    call: Op = (op.CALL_SPREAD, None, None)
    if VERSION >= (3, 14) or has_keywords:
        return [swap(2), apply(tuple, 1), swap(2), call]
    return [apply(tuple, 1), const(NULL), call]


_FUNCTION_PARTS = {
    1: "__defaults__",
    2: "__kwdefaults__",
    4: "__annotations__",
    8: "__closure__",
    16: "__annotate__",
}


@lowers("MAKE_FUNCTION")
def _make_function(flags: Any, context: Context) -> list[Op]:
    ops = [SCOPE, apply(steps.make_function, 2)]
    for flag in (8, 4, 2, 1) if VERSION < (3, 13) else ():
        if flags & flag:
            ops += _set_function_part(flag, context)
    return ops


@lowers("SET_FUNCTION_ATTRIBUTE")
def _set_function_part(flag: int, _: Context) -> list[Op]:
    return [const(_FUNCTION_PARTS[flag]), apply(steps.with_function_part, 3)]


# Control flow

lowers("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")(
    lambda target, _: [(op.JUMP, target, None)]
)
lowers("SEND")(
    lambda target, _: [apply_at(steps.delegate, (2, 1), 1), (op.DELEGATE_EXIT, target, None)]
)
lowers("YIELD_VALUE")(lambda _, context: [(op.YIELD, context.previous == "SEND", None)])


def _branch(test: list[Op], taken_when: bool, cleanup: list[Op]) -> Lowering:
    return lambda target, _: [*test, (op.BRANCH, target, taken_when), *cleanup]


_IS_NONE = [const(None), apply(operator.is_, 2)]
_TO_BOOL = [TRUTH] if VERSION < (3, 13) else []  # later versions spell it out
for _jump in ("POP_JUMP", "POP_JUMP_FORWARD", "POP_JUMP_BACKWARD"):
    lowers(f"{_jump}_IF_TRUE")(_branch(_TO_BOOL, True, []))
    lowers(f"{_jump}_IF_FALSE")(_branch(_TO_BOOL, False, []))
    lowers(f"{_jump}_IF_NONE")(_branch(_IS_NONE, True, []))
    lowers(f"{_jump}_IF_NOT_NONE")(_branch(_IS_NONE, False, []))
lowers("JUMP_IF_TRUE_OR_POP")(_branch([copy(1), TRUTH], True, [POP]))
lowers("JUMP_IF_FALSE_OR_POP")(_branch([copy(1), TRUTH], False, [POP]))


@lowers("FOR_ITER")
def _for_iter(target: Any, _: Context) -> list[Op]:
    pops = 2 if VERSION == (3, 11) else 1  # later versions pop the iterator at the target
    return [const(DONE), apply_at(next, (2, 1), 1), (op.LOOP_EXIT, target, pops)]


@lowers("RAISE_VARARGS")
def _raise(count: int, _: Context) -> list[Op]:
    if count == 0:
        handled: Op = (op.LOAD_HANDLED, None, None)
        return [handled, apply(steps.exception_to_reraise, 1), (op.RAISE, False, None)]
    return [apply(steps.exception_to_raise, count), (op.RAISE, True, None)]
