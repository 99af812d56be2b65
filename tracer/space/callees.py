"""The ways to make a call that no rule handles: enter a function, fold or inline a polyfill, or ask the object."""

from __future__ import annotations

import types
from typing import TYPE_CHECKING

from polyfills.registry import Substitution
from tracer.errors import Unsupported
from tracer.guards.gate import HOLE
from tracer.heap import kinds
from tracer.heap.values import MISSING, Obj, Value
from tracer.lowering import Program, lower
from tracer.lowering.program import UNBOUND
from tracer.lowering.steps import Scope, is_our_module
from tracer.machine.frame import Frame, GeneratorFrame
from tracer.settings import config
from tracer.space import binding, rulebook
from tracer.space.folding import Folder
from tracer.space.rulebook import DECLINED

if TYPE_CHECKING:
    from tracer.space.space import Space


class PythonFunction:
    """A function, read once for all its calls."""

    __slots__ = ("cells", "function", "module", "padding", "program", "scope")

    def __init__(self, space: Space, function: Obj) -> None:
        self.function = function
        self.program: Program = lower(space.force(space.member(function, "__code__")))
        self.scope: Scope
        if function.source is None:
            self.scope = function.data
        else:
            real = function.source.real
            self.scope = space.scope_of(real)
            if self.program.uses_globals and not function.source.is_constant:
                function.source.expect(f"{HOLE}.__globals__", "is", space.gate.constant(real.__globals__))
        self.module = self.scope.globals.get("__name__")
        code = self.program.code
        self.cells = space.force(space.member(function, "__closure__")) if code.co_freevars else ()
        self.padding = (UNBOUND,) * (self.program.first_free - code.co_argcount) + self.cells

    def enter(self, space: Space, /, *args: Value, **kwargs: Value) -> Value:
        program = self.program
        if program.refusal is not None:
            raise Unsupported(f"`{program.code.co_qualname}` uses {program.refusal}")
        if program.only_positional and not kwargs and len(args) == program.code.co_argcount:
            slots = [*args, *self.padding]
        else:
            bound = binding.bind(space, self.function, program, args, kwargs)
            if bound is None:
                if self.scope.is_ours:
                    raise Unsupported(f"`{program.code.co_name}` is called with unexpected arguments")
                space.native(binding.lookalike(space, self.function, program), *args, **kwargs)
                raise AssertionError("arguments that do not fit were accepted")
            slots = [*bound, *self.cells]
        if not program.is_generator:
            return Frame(program, self.scope, slots, space.step)
        frame = GeneratorFrame(program, self.scope, slots, space.step)
        frame.origin = (self.function, args, kwargs)
        space.generators.append(space.new(types.GeneratorType, frame))
        return space.generators[-1]


def call_polyfill(substitution: Substitution, space: Space, /, *args: Value, **kwargs: Value) -> Value:
    # The standard library calls the classes that it is given, and some of its polyfills only fold, as hashes do.
    is_stdlib = substitution.traceable.__module__.startswith("polyfills.stdlib")
    must_fold = is_stdlib or getattr(substitution.original, "__name__", "") == "__hash__"
    if substitution.can_constant_fold_through and (config.fold or must_fold):
        only_folds = substitution.traceable.__name__ == "needs_constants"
        folder = Folder(space, fixes_numbers=only_folds, takes_classes=not is_stdlib)
        result = space.fold(substitution.original, args, kwargs, folder)
        if result is not DECLINED:
            if not is_our_module(getattr(substitution.original, "__module__", None)):
                space.folded[substitution.original] = None
            return result
    if type(substitution.original) in kinds.METHOD_DESCRIPTORS and args:
        rulebook.owner_of_method(space, substitution.original.__objclass__, args[0])  # type: ignore[attr-defined]
    space.inlined[substitution.original] = None
    space.polyfill_calls.add(space.step)
    return space.call(space.pinned(substitution.traceable), args, kwargs)


def call_object(callee: Value, space: Space, /, *args: Value, **kwargs: Value) -> Value:
    result = space.call_special(callee, "__call__", *args, kwargs=kwargs)
    if result is MISSING:
        raise space.type_error("'{}' object is not callable", callee)
    return result
