"""Functions whose result depends on their arguments alone. They are folded."""

import cmath
import enum
import functools
import math
import re
import sys
import types
from typing import Any, cast

import numpy
import torch

from tracer.errors import Unsupported
from tracer.heap import kinds
from tracer.heap.values import NOT_IMPLEMENTED, Obj, Value, is_class
from tracer.rules.defining import family, function_rule
from tracer.rules.python import numbers
from tracer.rules.python.text import concatenated
from tracer.space.folding import Folder
from tracer.space.rulebook import DECLINED, Outcome, Rule
from tracer.space.space import Space

_FUNCTIONS = {
    id(function)
    for function in (
        *(each for module in (math, cmath) for each in vars(module).values() if callable(each)),
        *(bin, bytes, chr, complex, divmod, hex, oct, ord, pow, range, str.maketrans, sys.intern),
        *(torch.device, torch.finfo, torch.iinfo),
    )
}
_CLASSES = kinds.ATOMS | {slice, torch.Size, re.Match}
"""All their methods in C are pure."""

_ANNOTATIONS = (type, types.GenericAlias, types.UnionType)
_NUMPY_REDUCTIONS = ("prod", "sum", "mean", "min", "max", "round", "clip", "all", "any")
_IMPURE_METHODS = "__get__ __set__ __delete__ __enter__ __exit__ __getattribute__ __setattr__ __delattr__".split()
_ASKED_BY_C = "__index__ __float__ __complex__ __bytes__ __divmod__ __rdivmod__ __pow__ __rpow__".split()
_PRINTING = ("__repr__", "__str__", "__format__")
_COMBINING = ("__or__", "__ror__", "__getitem__")
_COMPARISONS = frozenset(f"__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge"))


def _fold_function(function: Any) -> Rule:
    is_of_math = getattr(function, "__module__", "") == "math"
    is_arithmetic = is_of_math or function is divmod or isinstance(function, numpy.ufunc)

    def fold(space: Space, /, *args: Value, **kwargs: Value) -> Value:
        operands = [space.force(arg) for arg in args]
        if is_arithmetic and not kwargs and numbers.are_variable_numbers(operands):
            return numbers.compute(space, function, operands)
        if function is sys.intern:  # which refuses a subclass
            return space.fold(function, args, kwargs)
        if function is range:  # whose length, if it comes from a tensor, decides a loop
            operands = [*map(space.concrete, operands)]
        if function is torch.finfo and not args:
            space.graph.modes.expect_same_state()  # it reads the default dtype
        return _fold_quietly(space, function, [_argument(space, each) for each in operands], kwargs)

    return fold


def _fold_quietly(space: Space, function: Value, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """What NumPy does about an error is a setting, so a call that meets one is left for its turn."""
    with numpy.errstate(all="raise"):
        return space.fold(function, args, kwargs)


def _unwrapped(space: Space, value: Value) -> Value:
    """An instance of a subclass of a scalar, as the plain scalar that C sees in it."""
    value = space.force(value)
    if type(value) is Obj and kinds.native_base(value.cls) in kinds.SCALARS:
        return cast(Value, space.contents(value))
    if isinstance(value, enum.Enum) and isinstance(value, (int, float, str)):
        return cast(Value, kinds.native_base(type(value)).__getnewargs__(value)[0])
    return value


def _argument(space: Space, value: Value) -> Value:
    """As `_unwrapped`, where C would first ask the value to convert itself."""
    plain = _unwrapped(space, value)
    if plain is not space.force(value):
        cls, base = space.type_of(value), space.type_of(plain)
        if any(space.classes.lookup(cls, name) is not space.classes.lookup(base, name) for name in _ASKED_BY_C):
            raise Unsupported(f"C is given a {cls.__name__}, which has arithmetic or conversions of its own")
    return plain


def _fold_method(descriptor: Any) -> Rule:
    cls, name = descriptor.__objclass__, descriptor.__name__
    is_operator = type(descriptor) is types.WrapperDescriptorType and (
        name in _COMPARISONS or (cls not in (str, bytes) and name not in ("__getitem__", "__contains__"))
    )

    def fold(space: Space, /, *args: Value, **kwargs: Value) -> Outcome:
        if name == "__add__" and (joined := concatenated(space, args)) is not DECLINED:
            return joined
        if cls is range and name in ("__contains__", "count", "index") and Obj in map(type, map(space.force, args)):
            return DECLINED  # C asks a subclass for its `__eq__`
        operands = [(_argument if at and not is_operator else _unwrapped)(space, arg) for at, arg in enumerate(args)]
        is_bare_format = name == "__format__" and operands[1:] == [""] and cls in (str, int, float)
        if is_bare_format and space.type_of(args[0]) is not cls:
            return space.call(str, args[:1])  # C asks a subclass for its `__str__`
        if is_operator and len(operands) == 2 and not _may_take(space, cls, operands[1]):
            return NOT_IMPLEMENTED
        if not kwargs and numbers.are_variable_numbers(operands):
            return numbers.compute(space, descriptor, operands)
        if cls.__module__ != "numpy":
            return space.fold(descriptor, operands, kwargs)
        if name in _PRINTING:  # which follows NumPy's print options
            return space.native(space.gate.derive, descriptor, *map(space.real_object, operands))
        return _fold_quietly(space, descriptor, operands, kwargs)

    return fold


def _may_take(space: Space, cls: type, operand: Value) -> bool:
    """Whether an operator of `cls` could accept `operand`. If not, it needs no closer look."""
    kind = space.type_of(operand)
    takes_anything = kinds.is_foreign_scalar(cls) and not issubclass(kind, torch.Tensor)
    return kind in _CLASSES or issubclass(kind, (cls, type)) or takes_anything


@family
def _pure(real: Any) -> Rule | None:
    if id(real) in _FUNCTIONS or (isinstance(real, type) and kinds.is_foreign_scalar(real)):
        return _fold_function(real)
    if type(real) in (*kinds.METHOD_DESCRIPTORS, types.ClassMethodDescriptorType):
        cls = real.__objclass__
        is_pure = cls in _CLASSES or kinds.is_foreign_scalar(cls) or cls.__name__ == "generic"
        if real.__name__ == "__class_getitem__" or (cls in _ANNOTATIONS and real.__name__ in _COMBINING):
            return lambda space, /, *args: _evaluate_annotation(space, real, *args)
        if is_pure and real.__name__ not in _IMPURE_METHODS:
            return _fold_method(real)
    if type(real).__module__ == "numpy" and (
        (type(real) is numpy.ufunc and getattr(numpy, real.__name__, None) is real)
        or getattr(real, "__name__", "") in _NUMPY_REDUCTIONS
    ):
        return _fold_function(real)
    if real is types.GenericAlias:
        return lambda space, /, *args: _evaluate_annotation(space, real, *args)
    return None


@function_rule("re", "_compile", "compile", "prefixmatch", "fullmatch", "search", "sub", "split", "findall", "escape")
@function_rule("textwrap", "dedent", "indent")
@function_rule("posixpath", "basename", "dirname", "join", "splitext")
def _fold_python_function(space: Space, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    return space.fold(space.real_object(function), args, kwargs, Folder(space, takes_classes=False))


@function_rule("json", "dumps", "loads")
def _fold_json(space: Space, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    """The only hooks that are known to be pure are those with which torch stores tree specs."""
    hooks = {name: space.real_object(kwargs.pop(name)) for name in ("cls", "object_hook") if name in kwargs}
    if any(hook is not None and hook.__module__ != "torch.utils._pytree" for hook in hooks.values()):
        return DECLINED
    convert = functools.partial(space.real_object(function), **hooks)
    return space.fold(convert, args, kwargs, Folder(space, takes_classes=bool(hooks)))


@function_rule("typing", "_tp_cache.<locals>.decorator.<locals>.inner", "get_origin", "get_args")
@function_rule("typing", "_GenericAlias.__or__", "_GenericAlias.__ror__")
@function_rule("collections.abc", "_CallableGenericAlias.__new__")
def _evaluate_annotation(space: Space, function: Value, /, *args: Value) -> Value:
    return space.pinned(space.native(space.real_object(function), *space.real_object(args)))


@function_rule("collections", "namedtuple")
def _make_namedtuple(space: Space, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    caller = {"module": space.frames[-1].scope.globals.get("__name__")}
    cls = space.fold(space.real_object(function), args, caller | kwargs)
    if is_class(cls):
        space.classes.define(cls, space.new(dict, {name: space.pinned(each) for name, each in vars(cls).items()}))
    return cls
