"""Arithmetic on numbers that differ between calls. The guard or the graph does it in Python, so it is exact."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tracer.codegen.spelling import OPERATOR_SYMBOLS
from tracer.errors import BreakEarlier, Unsupported
from tracer.graph import checks
from tracer.heap import kinds
from tracer.heap.values import IntOrFloat, Obj, Opaque, Reading, Recipe, Sym, TensorValue, Value
from tracer.rules.defining import rule
from tracer.space.rulebook import DECLINED
from tracer.space.space import Space

VARIABLES = frozenset({Sym, Reading})
NUMBERS = kinds.VARYING_NUMBERS | VARIABLES | {bool}

_KEEPS_INTS_SMALL = frozenset({operator.add, operator.sub, operator.neg})
_FOLLOWED_BY_TORCH = _KEEPS_INTS_SMALL | {operator.mul, operator.floordiv, operator.mod}
_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_INFALLIBLE = {*_KEEPS_INTS_SMALL, *_COMPARISONS, operator.mul, operator.not_, abs, bool, min, max, math.isnan}
_SAMPLES: dict[type, tuple[object, ...]] = {int: (1,), float: (0.5,), bool: (True,), IntOrFloat: (1, 0.5)}


def are_variable_numbers(operands: Sequence[Value]) -> bool:
    """Of forced values: whether all are numbers, and some are not constants."""
    kinds_given = set(map(type, operands))
    return kinds_given <= NUMBERS and not kinds_given.isdisjoint(VARIABLES)


def compute(space: Space, function: Callable[..., object], operands: Sequence[Value]) -> Value:
    """A pure function of forced numbers, some of them variable. If the guard gets a bool, that is a fact."""
    if Reading in map(type, operands):
        return _compute_from_readings(space, function, operands)
    gate = space.gate
    terms = [each.source if type(each) is Sym else gate.constant(each, (type(each), repr(each))) for each in operands]
    examples = [gate.example(each.source) if type(each) is Sym else each for each in operands]
    try:
        cls = type(function(*examples))
    except Exception:
        return space.fold(function, operands, {})
    if cls is bool:
        return bool(gate.probe(function, *terms))
    has_fixed_type = function in OPERATOR_SYMBOLS and function is not operator.pow
    source = gate.derive(function, *terms, cls=cls if has_fixed_type else None)
    if gate.type_of(source) not in kinds.VARYING_NUMBERS:
        return source
    if type(source.value) is not Sym:
        recipe = Recipe(function, operands) if _torch_can_follow(function, operands, examples) else None
        source.value = Sym(source, recipe)
        source.is_from_data = any(type(each) is Sym and each.source.is_from_data for each in operands)
    return space.force(source)


def _torch_can_follow(function: object, operands: Sequence[Value], examples: list[Any]) -> bool:
    """Whether a graph may redo the arithmetic in 64 bits. Otherwise it gets the result."""
    if function not in _FOLLOWED_BY_TORCH or any(type(each) is not int or abs(each) > 2**31 for each in examples):
        return False
    if function in (operator.floordiv, operator.mod) and (examples[0] < 0 or examples[1] <= 0):
        return False
    return function in _KEEPS_INTS_SMALL or all(map(_is_size, operands))


def _is_size(number: Value) -> bool:
    if type(number) is not Sym:
        return type(number) is int
    return all(map(_is_size, number.recipe.operands)) if number.recipe else number.is_size


def _compute_from_readings(space: Space, function: Callable[..., object], operands: Sequence[Value]) -> Value:
    classes = [each.cls if type(each) is Reading else space.type_of(each) for each in operands]
    try:
        samples = [_SAMPLES[cls] if type(it) in VARIABLES else (it,) for it, cls in zip(operands, classes, strict=True)]
        results = {type(function(*[each[side] for each in samples])) for side in (0, -1)}
    except Exception:
        raise Unsupported(f"`{function.__name__}` is not known to work on a number read from a tensor") from None
    if function in (min, max):
        results = set(classes)
    cls = results.pop() if len(results) == 1 else IntOrFloat if results <= {int, float, IntOrFloat} else Opaque
    is_power = function in (operator.pow, pow)
    if is_power and cls is int and not (type(operands[1]) is int and operands[1] >= 0):
        cls = IntOrFloat
    can_fail = function not in _INFALLIBLE
    result = compute_in_graph(space, function, operands, cls if cls in _SAMPLES else Opaque, can_fail)
    return compute_in_graph(space, checks.real_number, (result,), cls, can_fail=True) if is_power else result


def compute_in_graph(
    space: Space, function: Callable[..., object], operands: Sequence[Value], cls: type, can_fail: bool
) -> Reading:
    graph = space.graph
    graph.modes.expect_same_state()

    def convert(value: Value) -> object:
        value = space.force(value)
        if isinstance(value, (Sym, Reading)):
            return graph.number_node(value)
        if type(value) is TensorValue:
            return graph.node(value)
        if type(value) not in kinds.SCALARS:
            raise Unsupported(f"a number that was read from a tensor meets a {space.type_name(value)}")
        return value

    if can_fail and graph.writes.point_of_no_return is not None and not space.fullgraph:
        reason = f"`{function.__name__}` may raise where the graph could not be undone"
        raise BreakEarlier(space.step, Unsupported(reason))
    node = graph.emit_python(function, (*map(convert, operands),), "Python computes with a tensor's values", can_fail)
    return Reading(cls, space.step, node)


def compare_shapes(space: Space, are_equal: bool, left: Value, right: Value) -> Value:
    """Tuples with sizes that come from data are compared whole, since item by item would branch."""
    if not all(type(each) is tuple or (type(each) is Obj and each.cls is torch.Size) for each in (left, right)):
        return DECLINED
    first, second = space.contents(left), space.contents(right)
    if len(first) != len(second) or Reading not in map(type, (*first, *second)):
        return DECLINED
    sizes = [*map(space.force, (*first, *second))]
    are_numbers = are_variable_numbers(sizes)
    return compute_in_graph(space, _halves_agree, (are_equal, *sizes), bool, False) if are_numbers else DECLINED


def _halves_agree(expected: bool, *sizes: int) -> bool:
    return (sizes[: len(sizes) // 2] == sizes[len(sizes) // 2 :]) is expected


def _extreme(function: Callable[..., object], space: Space, /, *args: Value) -> Value:
    """The polyfill would branch."""
    if len(args) < 2 or not any(type(arg) is Reading for arg in args):
        return DECLINED
    operands = [*map(space.force, args)]
    return compute(space, function, operands) if are_variable_numbers(operands) else DECLINED


for _function in (min, max):
    rule(_function)(functools.partial(_extreme, _function))
