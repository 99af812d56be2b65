"""The meaning of each opcode of CPython 3.15, in neutral operations."""

import builtins
import functools
import opcode
import operator
from collections.abc import Callable
from typing import Any

from tracer.lowering import routine as op
from tracer.lowering import steps
from tracer.lowering.routine import DONE, NO_SELF, NULL, UNBOUND, Op, Routine


class Refused(Exception):
    """The code uses a construct that has no lowering."""


class Context:
    """What an opcode's lowering may need besides its argument."""

    def __init__(self, routine: Routine) -> None:
        self.routine = routine
        self.names = routine.code.co_names
        self.constants = routine.code.co_consts
        self.previous = ""


Lowering = Callable[[int, Context], list[Op]]
LOWERINGS: dict[str, Lowering] = {}

REFUSED = {
    name: construct
    for construct, names in {
        "`async` code": "GET_AITER GET_ANEXT GET_AWAITABLE END_ASYNC_FOR",
        "`except*`": "CHECK_EG_MATCH",
        "a template string": "BUILD_TEMPLATE BUILD_INTERPOLATION",
        "the code of a module or of a type parameter": "LOAD_FROM_DICT_OR_GLOBALS",
        "an opcode private to CPython": "CACHE RESERVED INTERPRETER_EXIT ENTER_EXECUTOR EXIT_INIT_CHECK TRACE_RECORD",
    }.items()
    for name in names.split()
}


def named(*names: str) -> Callable[[Callable[[str], list[Op]]], Lowering]:
    """As `lowers`, for opcodes whose argument picks a name."""
    return lambda lower: lowers(*names)(lambda index, context: lower(context.names[index]))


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
TRUTH: Op = (op.TRUTH, bool, None)
DECIDE: Op = (op.TRUTH, operator.truth, None)
SCOPE: Op = (op.LOAD_SCOPE, None, None)
SPREAD: Op = (op.SPREAD, None, None)
RETURN: Op = (op.RETURN, None, None)
GLOBALS = [SCOPE, apply(steps.globals_of, 1)]
STORE_ITEM = [apply_at(operator.setitem, (2, 1, 3), 3), POP]

_FIXED: dict[str, list[Op]] = {
    # Free variables are copied when a frame is made, and exceptions thrown into a `yield from`
    # are sent to the delegate, so CLEANUP_THROW is never reached.
    "NOP RESUME EXTENDED_ARG NOT_TAKEN COPY_FREE_VARS END_FOR END_SEND CLEANUP_THROW": [],
    "POP_TOP": [POP],
    "POP_ITER": [POP, POP],
    "PUSH_NULL": [const(NULL)],
    "RETURN_GENERATOR": [const(None)],
    "RETURN_VALUE": [RETURN],
    "TO_BOOL": [TRUTH],
    "UNARY_NOT": [apply(operator.not_, 1)],
    "UNARY_NEGATIVE": [apply(operator.neg, 1)],
    "UNARY_INVERT": [apply(operator.invert, 1)],
    "BINARY_SLICE": [apply(slice, 2), apply(operator.getitem, 2)],
    "STORE_SUBSCR": STORE_ITEM,
    "STORE_SLICE": [apply(slice, 2), *STORE_ITEM],
    "DELETE_SUBSCR": [apply(operator.delitem, 2), POP],
    "GET_LEN": [copy(1), apply(len, 1)],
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
    "WITH_EXCEPT_START": [apply_at(steps.exit_context, (5, 1), 0)],
}


def _always(ops: list[Op]) -> Lowering:
    return lambda _argument, _context: ops


for _names, _ops in _FIXED.items():
    lowers(*_names.split())(_always(_ops))


# Constants and variables

lowers("LOAD_CONST")(lambda index, context: [const(context.constants[index])])
lowers("LOAD_COMMON_CONSTANT")(lambda which, _: [const(vars(opcode)["_common_constants"][which])])
lowers("LOAD_SMALL_INT")(lambda value, _: [const(value)])
lowers("COPY")(lambda depth, _: [copy(depth)])
lowers("SWAP")(lambda depth, _: [swap(depth)])
lowers("LOAD_DEREF")(lambda slot, _: [(op.LOAD_CELL, slot, None)])


@lowers("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW")
def _load(slot: int, context: Context) -> list[Op]:
    return [(op.LOAD_LOCAL, slot, None)]


@lowers("STORE_FAST")
def _store(slot: int, context: Context) -> list[Op]:
    return [(op.STORE_LOCAL, slot, None)]


def _pair(first: Lowering, second: Lowering) -> Lowering:
    return lambda slots, context: first(slots >> 4, context) + second(slots & 15, context)


lowers("LOAD_FAST_LOAD_FAST", "LOAD_FAST_BORROW_LOAD_FAST_BORROW")(_pair(_load, _load))
lowers("STORE_FAST_LOAD_FAST")(_pair(_store, _load))
lowers("STORE_FAST_STORE_FAST")(_pair(_store, _store))


@lowers("DELETE_FAST")
def _delete(slot: int, context: Context) -> list[Op]:
    return [*_load(slot, context), POP, const(UNBOUND), *_store(slot, context)]


@lowers("LOAD_FAST_AND_CLEAR")
def _load_and_clear(slot: int, context: Context) -> list[Op]:
    return [(op.LOAD_SLOT, slot, None), const(UNBOUND), *_store(slot, context)]


@lowers("MAKE_CELL")
def _make_cell(slot: int, context: Context) -> list[Op]:
    return [(op.LOAD_SLOT, slot, None), apply(steps.make_cell, 1), (op.STORE_LOCAL, slot, None)]


@lowers("STORE_DEREF")
def _store_cell(slot: int, context: Context) -> list[Op]:
    return [(op.LOAD_SLOT, slot, None), apply(steps.store_cell, 2), POP]


@lowers("DELETE_DEREF")
def _delete_cell(slot: int, context: Context) -> list[Op]:
    must_be_bound = [(op.LOAD_CELL, slot, None), POP]
    return [*must_be_bound, const(UNBOUND), *_store_cell(slot, context)]


@lowers("LOAD_GLOBAL")
def _load_global(argument: int, context: Context) -> list[Op]:
    for_call, name = argument & 1, context.names[argument >> 1]
    ops: list[Op] = [(op.LOAD_GLOBAL, name, None)]
    routine = context.routine
    if name in steps.FRAME_READERS:
        ops += [(op.LOAD_SLOT, slot, None) for slot in range(len(routine.slot_names))]
        ops += [(op.PACK, len(routine.slot_names), None), const(routine.slot_names), const(routine.code)]
        ops += [*GLOBALS, apply(steps.bind_to_frame, 5)]
    return ops + [const(NULL)] * for_call


named("STORE_GLOBAL")(lambda name: [*GLOBALS, const(name), *STORE_ITEM])
named("DELETE_GLOBAL")(lambda name: [*GLOBALS, const(name), apply(steps.delete_global, 2), POP])
# Only the code of a module can import lazily, so the two flags below the name do not matter.
lowers("IMPORT_NAME")(lambda name, context: [const(context.names[name >> 2]), SCOPE, apply(steps.import_module, 4)])
named("IMPORT_FROM")(lambda name: [copy(1), const(name), apply(steps.import_from, 2)])


# Class bodies

NAMESPACE: Op = (op.LOAD_SLOT, -1, None)
lowers("LOAD_LOCALS")(_always([NAMESPACE]))
_ADD_ANNOTATIONS = [NAMESPACE, const("__annotations__"), apply(dict, 0), apply(dict.setdefault, 3), POP]
lowers("SETUP_ANNOTATIONS")(_always(_ADD_ANNOTATIONS))
named("STORE_NAME")(lambda name: [NAMESPACE, const(name), *STORE_ITEM])
named("DELETE_NAME")(lambda name: [NAMESPACE, const(name), apply(steps.delete_global, 2), POP])
named("LOAD_NAME")(lambda name: [NAMESPACE, *GLOBALS, const(name), apply(steps.load_name, 3)])


@lowers("LOAD_FROM_DICT_OR_DEREF")
def _load_name_or_cell(slot: int, context: Context) -> list[Op]:
    return [const(context.routine.slot_names[slot]), (op.LOAD_CELL, slot, None), apply(dict.get, 3)]


# Attributes and operators


def _attribute(name: str, for_call: int) -> list[Op]:
    return [(op.LOAD_ATTRIBUTE, name, None), *[const(NO_SELF)] * for_call]


lowers("LOAD_ATTR")(lambda argument, context: _attribute(context.names[argument >> 1], argument & 1))
named("STORE_ATTR")(lambda name: [const(name), apply_at(setattr, (2, 1, 3), 3), POP])
named("DELETE_ATTR")(lambda name: [const(name), apply(delattr, 2), POP])


@lowers("LOAD_SUPER_ATTR")
def _load_super_attribute(argument: int, context: Context) -> list[Op]:
    call = (op.CALL, 3, ()) if argument & 2 else apply(steps.bare_super, 3)
    return [call, *_attribute(context.names[argument >> 2], argument & 1)]


@lowers("LOAD_SPECIAL")
def _load_special(which: int, _: Context) -> list[Op]:
    if which > 1:
        raise Refused(REFUSED["GET_AWAITABLE"])
    return [const(("__enter__", "__exit__")[which]), apply(steps.context_method, 2), const(NULL)]


_BINARY = "add and floordiv lshift matmul mul mod or pow rshift sub truediv xor"
_BINARY_OPERATORS = [
    *(getattr(operator, f"__{name}__") for name in _BINARY.split()),
    *(getattr(operator, f"__i{name}__") for name in _BINARY.split()),
    operator.getitem,
]
lowers("BINARY_OP")(lambda which, _: [apply(_BINARY_OPERATORS[which], 2)])
lowers("IS_OP")(lambda negated, _: [apply(operator.is_not if negated else operator.is_, 2)])


_COMPARISONS = (operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge)


@lowers("COMPARE_OP")
def _compare(argument: int, _: Context) -> list[Op]:
    return [apply(_COMPARISONS[argument >> 5], 2)] + [TRUTH] * bool(argument & 16)


@lowers("CONTAINS_OP")
def _contains(negated: int, _: Context) -> list[Op]:
    return [apply_at(operator.contains, (1, 2), 2)] + [apply(operator.not_, 1)] * negated


_INTRINSICS: dict[str, list[Op]] = {
    "STOPITERATION_ERROR": [],  # the interpreter does this itself
    "UNARY_POSITIVE": [apply(operator.pos, 1)],
    "LIST_TO_TUPLE": [apply(tuple, 1)],
    "TYPEVAR": [apply(steps.make_type_variable, 1)],
    "SET_FUNCTION_TYPE_PARAMS": [swap(2), const("__type_params__"), apply(steps.with_function_part, 3)],
}


def _intrinsic(names: list[str], which: int, _: Context) -> list[Op]:
    if (ops := _INTRINSICS.get(names[which].removeprefix("INTRINSIC_"))) is None:
        raise Refused("a type alias, a generic class or a type parameter that is more than a name")
    return ops


lowers("CALL_INTRINSIC_1")(functools.partial(_intrinsic, vars(opcode)["_intrinsic_1_descs"]))
lowers("CALL_INTRINSIC_2")(functools.partial(_intrinsic, vars(opcode)["_intrinsic_2_descs"]))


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


@lowers("DICT_MERGE")
def _merge_keywords(depth: int, _: Context) -> list[Op]:
    return [apply_at(steps.merge_keywords, (depth + 1, 1, depth + 4), 1), POP]


@lowers("UNPACK_EX")
def _unpack_with_star(counts: int, _: Context) -> list[Op]:
    return [const(counts & 0xFF), const(counts >> 8), apply(steps.unpack_with_star, 3), SPREAD]


lowers("CONVERT_VALUE")(lambda which, _: [apply((str, repr, ascii)[which - 1], 1)])


# Calls and functions


@lowers("CALL")
def _call(count: int, context: Context) -> list[Op]:
    routine = context.routine
    loads_super = count == 0 and routine.ops[-2:] == [(op.LOAD_GLOBAL, "super", None), const(NULL)]
    if loads_super and routine.code.co_argcount and "__class__" in routine.code.co_freevars:
        first_is_cell = routine.slot_names[0] in routine.code.co_cellvars
        first = (op.LOAD_CELL if first_is_cell else op.LOAD_LOCAL, 0, None)
        cls = (op.LOAD_CELL, routine.slot_names.index("__class__", routine.first_free), None)
        return [POP, cls, first, apply(steps.bare_super, 3)]
    return [(op.CALL, count + 2, ())]


@lowers("CALL_KW")
def _call_with_keywords(count: int, context: Context) -> list[Op]:
    _, names, _ = context.routine.ops[-1]
    return [POP, (op.CALL, count + 2, names)]


lowers("CALL_FUNCTION_EX")(_always([swap(2), apply(tuple, 1), swap(2), (op.CALL_SPREAD, None, None)]))
lowers("MAKE_FUNCTION")(_always([SCOPE, apply(steps.make_function, 2)]))
_FUNCTION_PARTS = {1: "__defaults__", 2: "__kwdefaults__", 8: "__closure__", 16: "__annotate__"}
lowers("SET_FUNCTION_ATTRIBUTE")(lambda flag, _: [const(_FUNCTION_PARTS[flag]), apply(steps.with_function_part, 3)])


# Control flow

lowers("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")(lambda target, _: [(op.JUMP, target, None)])
lowers("SEND")(lambda target, _: [apply_at(steps.delegate, (3, 1), 1), (op.DELEGATE_EXIT, target, None)])
lowers("YIELD_VALUE")(lambda _, context: [(op.YIELD, context.previous == "SEND", None)])


def _branch(test: list[Op], taken_when: bool) -> Lowering:
    def lower(target: int, context: Context) -> list[Op]:
        if test == [DECIDE] and context.routine.ops[-1] is TRUTH:
            context.routine.ops[-1] = DECIDE
        return [*test, (op.BRANCH, target, taken_when)]

    return lower


_IS_NONE = [const(None), apply(operator.is_, 2)]
lowers("POP_JUMP_IF_TRUE")(_branch([DECIDE], True))
lowers("POP_JUMP_IF_FALSE")(_branch([DECIDE], False))
lowers("POP_JUMP_IF_NONE")(_branch(_IS_NONE, True))
lowers("POP_JUMP_IF_NOT_NONE")(_branch(_IS_NONE, False))
lowers("FOR_ITER")(lambda target, _: [const(DONE), apply_at(next, (3, 1), 1), (op.LOOP_EXIT, target, None)])


@lowers("GET_ITER")
def _iterate(_: int, context: Context) -> list[Op]:
    """The NULL stands where CPython may keep an index. A generator expression gets its first iterator ready made."""
    is_given = context.routine.is_generator_expression and len(context.routine.ops) == 1
    return [const(NULL)] if is_given else [apply(iter, 1), const(NULL)]


@lowers("RAISE_VARARGS")
def _raise(count: int, _: Context) -> list[Op]:
    if count == 0:
        handled: Op = (op.LOAD_HANDLED, None, None)
        return [handled, apply(steps.exception_to_reraise, 1), (op.RAISE, False, None)]
    return [apply(steps.exception_to_raise, count), (op.RAISE, True, None)]
