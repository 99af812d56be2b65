"""Symbolic sizes: ties the symbols of torch's ShapeEnv to the values that the guard computes."""

import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from tracer import internals
from tracer.errors import Retry
from tracer.facts.facts import Probe
from tracer.facts.gate import Gate
from tracer.facts.inputs import Input
from tracer.facts.lessons import Lessons
from tracer.facts.tensors import TensorFacts
from tracer.facts.terms import Call, Constant
from tracer.graph.metas import as_int_if_fixed
from tracer.heap.values import Sym, Value

_LARGEST = 2**62


class Symbol(NamedTuple):
    symint: torch.SymInt
    source: Input


@functools.lru_cache(maxsize=1024)
def formula(parameters: str, expression: str) -> Callable[..., Any]:
    """A function from the text that torch prints for a symbolic expression."""
    names = internals.SYMPY_INTERP if "_" in expression or "Is" in expression else {"math": math, "torch": torch}
    function: Callable[..., Any] = eval(text := f"(lambda {parameters}: {expression})", dict(names))
    function.__qualname__ = text
    return function


def assumed_of(shape_env: Any, symints: Sequence[torch.SymInt]) -> str:
    """What has been assumed about some symbols, as an expression in `t0`, `t1` and so on."""
    code = shape_env.produce_guards_expression(list(symints), ignore_static=False) or "True"
    return re.sub(r"L\['(t\d+)'\]", r"\1", code)


def check_of(assumed: str, count: int) -> Callable[..., bool]:
    return formula(", ".join([f"t{index}" for index in range(count)]), f"bool({assumed})")


def assumptions(shape_env: Any, symbols: Sequence[Symbol]) -> Probe:
    """What fake tensors have assumed. A backend may add to it, so this fact is made last."""
    symints, sources = zip(*symbols, strict=True)
    return Probe(Call(Constant(check_of(assumed_of(shape_env, symints), len(symints))), sources), Constant(True))


def new_symbol(shape_env: Any, name: str, value: int, is_size: bool) -> torch.SymInt:
    origin = internals.LocalSource(name)
    create = shape_env.create_symbol if is_size else shape_env.create_unspecified_symbol
    symbol = create(value, origin, dynamic_dim=internals.DimDynamic.DYNAMIC)
    symint: torch.SymInt = shape_env.create_symintnode(symbol, hint=value, source=origin)
    return symint


class StridePattern(NamedTuple):
    """Strides in terms of sizes."""

    steps: tuple[tuple[int, int | None], ...]
    """Each dimension, from the innermost, with the one whose extent its stride is. -1 is for 0, and -2 for 1."""

    @property
    def free(self) -> list[int]:
        """The dimensions whose strides follow from no size."""
        return [dim for dim, inner in self.steps if inner is None]


def stride_pattern(shape: Sequence[int], strides: Sequence[int]) -> StridePattern:
    extents, steps = {0: -1, 1: -2}, []
    for dim in sorted(range(len(shape)), key=lambda d: (strides[d], -d)):
        steps.append((dim, extents.get(strides[dim])))
        extents.setdefault(strides[dim] * shape[dim], dim)
    return StridePattern(tuple(steps))


def follow_pattern(pattern: StridePattern, shape: Sequence[Any], free: Sequence[Any]) -> tuple[Any, ...]:
    strides, remaining = dict[int, Any](), iter(free)
    for dim, inner in pattern.steps:
        strides[dim] = next(remaining) if inner is None else -1 - inner if inner < 0 else strides[inner] * shape[inner]
    return tuple(map(strides.__getitem__, range(len(shape))))


def _fits(number: int) -> bool:
    return -_LARGEST < number < _LARGEST


class Symbols:
    def __init__(self, gate: Gate, lessons: Lessons) -> None:
        self._gate = gate
        self._lessons = lessons
        self.are_expected = lessons.has_symbolic_sizes
        self.inputs: dict[Any, Symbol] = {}  # by sympy symbol
        self._sizes: dict[tuple[int, int], Symbol] = {}

    @functools.cached_property
    def shape_env(self) -> Any:
        return internals.ShapeEnv(allow_scalar_outputs=False, allow_dynamic_output_shape_ops=False, duck_shape=False)

    def _new(self, source: Input, is_size: bool) -> Symbol:
        if not self.are_expected:  # the fake tensors so far have no ShapeEnv
            self._lessons.has_symbolic_sizes = True
            raise Retry
        symint = new_symbol(self.shape_env, f"size{len(self.inputs)}", self._gate.example(source), is_size)
        symbol = self.inputs[symint.node._expr] = Symbol(symint, source)
        return symbol

    def layout(self, source: Input, facts: TensorFacts) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The shape and strides of an input, with symbols for the dimensions that vary."""
        gate, tensor = self._gate, internals.TensorBase
        gate.probe(tensor.dim, source)
        shape: list[Any] = list(facts.shape)
        for dim, first_size in facts.varying.items():
            size = gate.derive(tensor.size, source, dim, cls=int)
            history = (first_size, shape[dim])  # sizes that have been equal in every call share a symbol
            if history not in self._sizes:
                self._sizes[history] = self._new(size, is_size=True)
            shape[dim], first = self._sizes[history]
            if first is not size:
                gate.probe(int.__eq__, size, first)
        pattern = stride_pattern(facts.shape, facts.stride)
        free = [self._new(gate.derive(tensor.stride, source, dim, cls=int), True).symint for dim in pattern.free]
        strides = follow_pattern(pattern, shape, free)
        gate.probe(tuple.__eq__, gate.derive(tensor.stride, source), self._derive(strides, tuple))
        return tuple(shape), strides

    def _derive(self, sizes: Sequence[Any], cls: type) -> Input:
        """Have the guard compute a tuple of sizes, or one int."""
        expressions = [size.node.expr if type(size) is torch.SymInt else size for size in sizes]
        symbols = sorted({s for each in expressions for s in getattr(each, "free_symbols", ())}, key=str)
        if cls is int and symbols == expressions:
            return self.inputs[symbols[0]].source
        texts = [internals.PythonPrinter().doprint(each) for each in expressions]
        function = formula(", ".join(map(str, symbols)), texts[0] if cls is int else f"({', '.join(texts)},)")
        return self._gate.derive(function, *[self.inputs[symbol].source for symbol in symbols], cls=cls)

    def value(self, size: Any) -> Value:
        """What traced code gets for a size."""
        size = as_int_if_fixed(size)
        return Sym(self._derive([size], int), symint=size) if type(size) is torch.SymInt else size

    def symint(self, number: Value) -> Any:
        """What fake tensors get for an int."""
        if type(number) is not Sym:
            return number
        if number.symint is None and number.recipe:
            number.symint = number.recipe.operator(*map(self.symint, number.recipe.operands))
        elif number.symint is None:
            fits = self._gate.probe(_fits, number.source)
            return self._give_symbol(number) if fits else self._gate.value(number.source)
        return number.symint

    def _give_symbol(self, number: Sym) -> torch.SymInt:
        number.symint = self._new(number.source, is_size=False).symint
        return number.symint
