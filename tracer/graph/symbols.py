"""Symbolic sizes: ties the symbols of torch's ShapeEnv to the variables of the guard."""

from __future__ import annotations

import functools
import re
from typing import Any

import torch

from tracer.errors import Recapture
from tracer.guards.gate import HOLE, Gate, Input
from tracer.guards.variation import Variation
from tracer.heap.values import Sym, Value

_LARGEST = 2**62


def hint(size: Any) -> Any:
    """The present value of a size."""
    return size.node.hint if type(size) is torch.SymInt else size


def as_int_if_fixed(size: Any) -> Any:
    return int(size.node.expr) if type(size) is torch.SymInt and size.node.expr.is_number else size


class Symbols:
    def __init__(self, gate: Gate, variation: Variation) -> None:
        self._gate = gate
        self._variation = variation
        self.are_expected = variation.has_symbolic_sizes
        self.inputs: dict[Any, tuple[torch.SymInt, Input]] = {}  # by sympy symbol
        self._sizes: dict[tuple[int, int], tuple[torch.SymInt, Input]] = {}

    @functools.cached_property
    def shape_env(self) -> Any:
        from torch.fx.experimental import symbolic_shapes

        self._gate.namespace.update(symbolic_shapes.SYMPY_INTERP)
        return symbolic_shapes.ShapeEnv(
            allow_scalar_outputs=False, allow_dynamic_output_shape_ops=False, duck_shape=False
        )

    def _new(self, source: Input, is_size: bool) -> torch.SymInt:
        from torch._dynamo.source import LocalSource
        from torch.fx.experimental.symbolic_shapes import DimDynamic

        if not self.are_expected:  # the fake tensors so far have no ShapeEnv
            self._variation.has_symbolic_sizes = True
            raise Recapture
        env, origin = self.shape_env, LocalSource(f"size{len(self.inputs)}")
        create = env.create_symbol if is_size else env.create_unspecified_symbol
        symbol = create(source.real, origin, dynamic_dim=DimDynamic.DYNAMIC)
        symint: torch.SymInt = env.create_symintnode(symbol, hint=source.real, source=origin)
        self.inputs[symbol] = (symint, source)
        return symint

    def layout(self, source: Input, varying: dict[int, int]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The shape and strides of an input, with symbols for the `varying` dimensions."""
        real, gate = source.real, self._gate
        name = gate.name(source)
        shape = list(real.shape)
        for dim, first_size in varying.items():
            size = gate.derive(shape[dim], f"{name}.size({dim})")
            # Sizes that have been equal in every call share a symbol.
            history = (first_size, shape[dim])
            if history not in self._sizes:
                self._sizes[history] = (self._new(size, is_size=True), size)
            shape[dim], first = self._sizes[history]
            if first is not size:
                gate.expect(gate.name(size), "==", gate.name(first))

        strides = list(real.stride())
        extents: dict[int, Any] = {0: 0, 1: 1}
        for dim in sorted(range(len(shape)), key=lambda d: (strides[d], -d)):
            step = strides[dim]
            if step not in extents:
                extents[step] = self._new(gate.derive(step, f"{name}.stride({dim})"), is_size=True)
            strides[dim] = extents[step]
            extents.setdefault(step * real.size(dim), extents[step] * shape[dim])
        gate.expect(f"{name}.stride()", "==", f"({''.join(f'{self._text(s)}, ' for s in strides)})")
        source.expect(f"{HOLE}.dim()", "==", str(len(shape)))
        return tuple(shape), tuple(strides)

    def _text(self, size: Any) -> str:
        from torch.utils._sympy.printers import PythonPrinter

        if type(size) is int:
            return str(size)
        names = {str(symbol): self._gate.name(source) for symbol, (_, source) in self.inputs.items()}
        return re.sub(r"\bs\d+\b", lambda m: names[m[0]], PythonPrinter().doprint(size.node.expr))

    def value(self, size: Any) -> Value:
        """What traced code gets for a size."""
        size = as_int_if_fixed(size)
        if type(size) is not torch.SymInt:
            return size
        return Sym(self._gate.derive(hint(size), self._text(size)), symint=size)

    def symint(self, number: Value) -> Any:
        """What fake tensors get for an int."""
        if type(number) is not Sym:
            return number
        if number.symint is None:
            if number.recipe:
                function, *operands = number.recipe
                number.symint = function(*map(self.symint, operands))
            else:
                self._gate.expect(f"abs({self._gate.name(number.source)})", "<", str(_LARGEST))
                number.symint = self._new(number.source, is_size=False)
        return number.symint

    def expect_assumptions(self) -> None:
        """Record what fake tensors and the backend have assumed about the symbols."""
        if self.inputs:
            symints, sources = zip(*self.inputs.values(), strict=True)
            code = self.shape_env.produce_guards_expression(list(symints), ignore_static=False) or "True"
            named = re.sub(r"L\['t(\d+)'\]", lambda m: self._gate.name(sources[int(m[1])]), code)
            self._gate.expect(named)
