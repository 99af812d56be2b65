"""Chooses how to work out a call: by a rule, by folding or inlining a polyfill, by tracing, or by asking the object."""

import functools
import types
from collections.abc import Callable
from typing import Any

import polyfills
from polyfills.registry import Substitution
from tracer.errors import Unsupported
from tracer.facts.lessons import Overrides
from tracer.heap import kinds
from tracer.heap.values import MISSING, Obj, Value
from tracer.lowering import lower
from tracer.lowering.routine import UNBOUND
from tracer.lowering.steps import Scope, generator_over, is_our_module
from tracer.machine.frame import Frame, GeneratorFrame
from tracer.rules.defining import check_owner, rule
from tracer.rules.tensors import overrides
from tracer.settings import config
from tracer.space import binding, rulebook
from tracer.space.folding import Folder
from tracer.space.rulebook import DECLINED, Outcome, Rule, offer
from tracer.space.space import Space

_C_FUNCTIONS = {types.BuiltinFunctionType, types.ClassMethodDescriptorType, *kinds.METHOD_DESCRIPTORS}


def handlers_for(space: Space, function: Value) -> list[Rule]:
    """The ways to work out a call of a forced value, in the order to try them."""
    if isinstance(function, Obj):
        handlers = space.gate.recognize(function.source, _registered_for) if function.source else []
    else:
        handlers = _registered_for(function)
    if space.lessons.overrides is not Overrides.NONE and (overriding := overrides.handler_for(function)):
        handlers.insert(0, overriding)
    cls = space.type_of(function)
    if cls is types.FunctionType:
        callee = _PythonFunction(space, space.as_object(function))
        special = rulebook.FUNCTION_RULES.get((callee.scope.globals.get("__name__"), callee.routine.code.co_qualname))
        if special is not None:
            handlers.append(functools.partial(_call_special, special, function))
        handlers.append(callee.enter)
    elif cls not in _C_FUNCTIONS:
        handlers.append(functools.partial(_call_object, function))
    return handlers


def _registered_for(real: Any) -> list[Rule]:
    """A user's polyfill comes first, then a rule for the very callable, our polyfill, and its family's rule."""
    handlers: list[Rule] = []
    substitution = polyfills.lookup(real)
    if substitution is not None:
        handlers.append(functools.partial(_call_polyfill, substitution))
    if id(real) in rulebook.RULES:
        is_users = substitution is not None and not is_our_module(substitution.traceable.__module__)
        handlers.insert(is_users, rulebook.RULES[id(real)][1])
    if kinds.native_base(type(real)) is not object or kinds.is_pinned(type(real)):
        of_family = [*filter(None, [finder(real) for finder in rulebook.FAMILY_RULES])]
        assert len(of_family) <= 1, f"{real} belongs to two families"
        handlers += of_family
    return handlers


class _PythonFunction:
    """A function, read once for all its calls."""

    __slots__ = ("cells", "function", "padding", "routine", "scope")

    def __init__(self, space: Space, function: Obj) -> None:
        self.function = function
        self.routine = lower(space.concrete(space.member(function, "__code__")))
        source, code = function.source, self.routine.code
        self.scope: Scope = function.data if source is None else space.variables.scope_of(space.gate.example(source))
        if source is not None and not source.is_constant and self.routine.uses_globals:
            space.gate.pin(space.gate.attribute(source, "__globals__"))
        closure = space.member(function, "__closure__") if code.co_freevars else ()
        self.cells: tuple[Value, ...] = space.concrete(closure)
        self.padding = (UNBOUND,) * (self.routine.first_free - code.co_argcount) + self.cells

    def enter(self, space: Space, /, *args: Value, **kwargs: Value) -> Outcome:
        routine = self.routine
        if routine.is_generator_expression and routine.refusal is None:
            return space.then(space.call(iter, args), generator_over, self.function)
        if routine.refusal is not None:
            raise Unsupported(f"`{routine.code.co_qualname}` uses {routine.refusal}")
        if routine.only_positional and not kwargs and len(args) == routine.code.co_argcount:
            slots = [*args, *self.padding]
        else:
            bound = binding.bind(space, self.function, routine, args, kwargs)
            if bound is None:
                if self.scope.is_ours:
                    raise Unsupported(f"`{routine.code.co_name}` is called with unexpected arguments")
                space.native(binding.lookalike(space, self.function, routine), *args, **kwargs)
                raise AssertionError("arguments that do not fit were accepted")
            slots = [*bound, *self.cells]
        if not routine.is_generator:
            return Frame(routine, self.scope, slots, space.step)
        return self.make_generator(space, slots, (self.function, args, kwargs))

    def make_generator(self, space: Space, slots: list[Any], origin: tuple[Any, ...]) -> Obj:
        frame = GeneratorFrame(self.routine, self.scope, slots, space.step)
        frame.origin = origin
        space.generators.append(space.new(types.GeneratorType, frame))
        return space.generators[-1]


@rule(generator_over)
def _make_generator(space: Space, expression: Value, iterator: Value) -> Obj:
    callee = _PythonFunction(space, space.as_object(expression))
    return callee.make_generator(space, [iterator, *callee.padding], (generator_over, (expression, iterator), {}))


def _call_special(special: Rule, function: Value, space: Space, /, *args: Value, **kwargs: Value) -> Outcome:
    return offer(special, space, function, *args, **kwargs)


def _call_polyfill(substitution: Substitution, space: Space, /, *args: Value, **kwargs: Value) -> Outcome:
    original: Callable[..., object] = substitution.original
    # The standard library calls the classes that it is given, and some of its polyfills only fold, as hashes do.
    is_stdlib = str(substitution.traceable.__module__).startswith("polyfills.stdlib")
    must_fold = is_stdlib or getattr(original, "__name__", "") == "__hash__"
    if substitution.can_constant_fold_through and (config.fold or must_fold):
        only_folds = substitution.traceable.__name__ == "needs_constants"
        folder = Folder(space, fixes_numbers=only_folds, takes_classes=not is_stdlib)
        result = space.fold(original, args, kwargs, folder)
        if result is not DECLINED:
            if not is_our_module(getattr(original, "__module__", None)):
                space.polyfills.note_folded(original)
            return result
    if type(original) in kinds.METHOD_DESCRIPTORS and args:
        check_owner(space, original.__objclass__, args[0])  # type: ignore[attr-defined]
    space.polyfills.note_inlined(original, space.step)
    return space.call(space.pinned(substitution.traceable), args, kwargs)


def _call_object(callee: Value, space: Space, /, *args: Value, **kwargs: Value) -> Outcome:
    result = space.call_special(callee, "__call__", *args, kwargs=kwargs)
    if result is MISSING and issubclass(space.type_of(callee), types.ModuleType):
        raise Unsupported("a module is called")  # C's error proposes what was meant
    if result is MISSING:
        raise space.type_error("'{}' object is not callable", callee)
    return result
