"""Arithmetic on numbers that differ between calls. The guard does it, so it is Python's own."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from tracer.guards.gate import HOLE
from tracer.heap import kinds
from tracer.heap.values import Sym, Value
from tracer.space.space import Space

SYMBOLS = {
    operator.add: "+", operator.sub: "-", operator.mul: "*", operator.truediv: "/",
    operator.floordiv: "//", operator.mod: "%", operator.pow: "**", operator.matmul: "@",
    operator.lshift: "<<", operator.rshift: ">>", operator.and_: "&", operator.or_: "|",
    operator.xor: "^", operator.eq: "==", operator.ne: "!=", operator.lt: "<", operator.le: "<=",
    operator.gt: ">", operator.ge: ">=",
}  # fmt: skip
NUMBERS = kinds.VARYING_NUMBERS | {bool, Sym}

_KEEPS_INTS_SMALL = frozenset({operator.add, operator.sub, operator.neg})
_FOLLOWED_BY_TORCH = _KEEPS_INTS_SMALL | {operator.mul, operator.floordiv, operator.mod}


def compute(space: Space, function: Any, operands: Sequence[Value]) -> Value:
    """A pure function of forced numbers, some of them symbolic. A bool result is guarded."""
    gate = space.gate
    reals = [each.source.real if type(each) is Sym else each for each in operands]
    texts = [
        gate.name(each.source) if type(each) is Sym else gate.constant(each, key=(type(each), repr(each)))
        for each in operands
    ]
    if function in SYMBOLS:
        expression = f"({texts[0]} {SYMBOLS[function]} {texts[1]})"
    else:
        expression = f"{gate.constant(function)}({', '.join(texts)})"
    try:
        result = function(*reals)
    except Exception:
        return space.native(function, *map(space.concrete, operands))
    if type(result) is bool:
        gate.expect(expression, "is", str(result))
        return result
    source = gate.derive(result, expression)
    if type(result) not in kinds.VARYING_NUMBERS:
        return source
    if function is operator.pow or function not in SYMBOLS:  # the type can depend on the values
        source.expect(f"type({HOLE})", "is", gate.constant(type(result)))
    source.is_typed = True
    if type(source.value) is not Sym:
        source.value = Sym(source, (function, *operands) if _torch_can_follow(function, operands, reals) else ())
    return source.value


def _torch_can_follow(function: Any, operands: Sequence[Value], reals: list[Any]) -> bool:
    """Whether a graph may redo the arithmetic in 64 bits. Otherwise it gets the result."""
    if function not in _FOLLOWED_BY_TORCH or any(type(real) is not int or abs(real) > 2**31 for real in reals):
        return False
    if function in (operator.floordiv, operator.mod) and (reals[0] < 0 or reals[1] <= 0):
        return False
    return function in _KEEPS_INTS_SMALL or all(type(each) is int or _is_size(each) for each in operands)


def _is_size(number: Sym) -> bool:
    if number.recipe:
        return all(type(each) is int or _is_size(each) for each in number.recipe[1:])
    return number.is_size
