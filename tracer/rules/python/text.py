"""`str`, `repr` and `format`, and joining their results."""

import types
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tracer.errors import BreakEarlier, Unsupported
from tracer.heap import kinds
from tracer.heap.values import MISSING, Bound, Deferred, Obj, Opaque, Reading, Sym, TensorValue, Value
from tracer.lowering import steps
from tracer.rules.defining import method, rule
from tracer.rules.python import numbers
from tracer.rules.python.conversions import checked
from tracer.space.rulebook import DECLINED, RECIPES, Outcome
from tracer.space.space import Space


def _text(space: Space, function: Callable[..., str], name: str, value: Value, *rest: Value) -> Outcome:
    value, rest = space.force(value), tuple(map(space.concrete, rest))
    kind = type(value)
    if rest and type(rest[0]) is Obj:
        raise Unsupported("a format is not a plain string")
    if kind in kinds.SCALARS:
        return space.native(function, value, *rest)
    if type(value) is Sym:
        space.native(function, space.gate.example(value.source), *rest)  # a bad format raises now
        return Deferred(space.step, function, (value, *rest), None)
    if type(value) is Reading:
        if any(rest):
            space.native(function, space.type_of(value)(1), *rest)
        return Deferred(space.step, function, (value, *rest), None)
    if kind is Deferred and function is not repr and not any(rest):
        return value
    if type(value) is TensorValue and (not any(rest) or _formats_as_number(space, value, str(rest[0]))):
        obstacle = "Python reads the text of a tensor"
        return Deferred(space.step, function, (value, *rest), obstacle, space.graph.operations)
    result = space.call_special(value, name, *rest)
    return checked(space, value, name, str, result)


def _formats_as_number(space: Space, tensor: TensorValue, spec: str) -> bool:
    meta = space.graph.meta(tensor)
    if meta.shape or not meta.dtype.is_floating_point or tensor.cls.__name__ != "Tensor":
        return False
    space.native(format, 0.0, spec)
    return True


rule(repr)(lambda space, value: _text(space, repr, "__repr__", value))
rule(format)(lambda space, value, spec="": _text(space, format, "__format__", value, spec))
rule(ascii)(lambda space, value: space.then(space.call(repr, (value,)), _escape))
rule(object.__str__)(lambda space, value: space.call(repr, (value,)))


@rule(str)
def _str(space: Space, /, *args: Value, **kwargs: Value) -> Outcome:
    if len(args) != 1 or kwargs:
        return space.fold(str, args, kwargs)
    return _text(space, str, "__str__", args[0])


def _escape(text: str) -> str:
    return text if text.isascii() else text.encode("ascii", "backslashreplace").decode()


@rule(object.__format__)
def _default_format(space: Space, value: Value, spec: Value) -> Outcome:
    if not issubclass(space.type_of(spec), str):
        return DECLINED
    if space.contents(space.force(spec)):
        raise space.type_error("unsupported format string passed to {}.__format__", value)
    return _str(space, value)


@method((object, types.FunctionType, types.BuiltinFunctionType, types.ModuleType, type), "__repr__")
def _default_repr(space: Space, value: Value) -> Value:
    """Names and addresses, read anew in each call."""
    slot = kinds.find_in_mro(space.type_of(value), "__repr__", kinds.METHOD_DESCRIPTORS)
    source = space.source_of(value)
    if source is None and isinstance(value, (Obj, Bound)):
        return Deferred(space.step, slot, (value,), "Python reads the address of an object")
    return space.gate.derive(slot, source or value)


@method(torch.Size, "__repr__")
def _size_repr(space: Space, size: Obj) -> Value:
    sizes = tuple(map(space.force, space.contents(size)))
    return Deferred(space.step, _format_size, sizes, None) if numbers.are_variable_numbers(sizes) else DECLINED


def _format_size(*sizes: int) -> str:
    return repr(torch.Size(sizes))


@rule(steps.concatenate)
def _concatenate(space: Space, *parts: Value) -> Value:
    joined = concatenated(space, parts)
    if joined is not DECLINED:
        return joined
    return "".join([space.contents(space.force(part)) for part in parts])


def concatenated(space: Space, parts: Sequence[Value]) -> Value:
    """The parts joined, if one of them is deferred and all are strings. Otherwise DECLINED."""
    if Deferred not in map(type, parts) or any(space.type_of(part) is not str for part in parts):
        return DECLINED
    return Deferred(space.step, steps.concatenate, tuple(parts), None)


@method(str, "join")
def _join(space: Space, separator: Value, parts: Value) -> Outcome:
    if space.type_of(parts) not in (list, tuple):
        if space.classes.lookup(space.type_of(parts), "__iter__") is MISSING:
            return DECLINED
        return space.then(space.then(space.call(iter, (parts,)), list), str.join, separator)
    items = space.contents(space.force(parts))
    return concatenated(space, [each for item in items for each in (separator, item)][1:])


@method(str, "__mod__")
def _percent(space: Space, template: Value, values: Value) -> Value:
    values = space.force(values)
    parts = tuple(map(space.force, values if type(values) is tuple else (values,)))
    kinds_given = {*map(type, parts)}
    has_variables = not kinds_given <= kinds.SCALARS and kinds_given <= kinds.SCALARS | numbers.VARIABLES
    if type(template) is not str or not has_variables:
        return DECLINED
    samples = tuple([it if type(it) in kinds.SCALARS else space.type_of(it)(1) for it in parts])
    space.native(str.__mod__, template, samples if type(values) is tuple else samples[0])
    return Deferred(space.step, _format_parts, (template, *parts), None)


def _format_parts(template: str, *parts: Any) -> str:
    return template % parts


def as_it_was(
    space: Space, function: Callable[..., object], args: tuple[Value, ...], step: int, operations: int
) -> Reading | None:
    """`function` of a tensor and constants as they were after so many operations, if the tensor has changed since."""
    tensor, graph = args[0], space.graph
    if type(tensor) is not TensorValue:
        return None
    node = graph.node(tensor)
    maker = node if node in graph.notes.ops else next(iter(node.all_input_nodes), None)
    if tensor.meta.requires_grad and maker in graph.notes.ops:
        graph.notes.unfused[maker] = "the name of its result's `grad_fn` is printed"
    if graph.writes.last_step <= step:
        return None
    following = graph.operation_at(operations)
    if following is None or following.graph is not node.graph:
        raise BreakEarlier(step, Unsupported("a tensor is changed after its text is taken"))
    return Reading(Opaque, step, graph.insert_python(following, function, (node, *args[1:]), "a tensor is printed"))


def _recipe(space: Space, text: Deferred) -> tuple[Value, ...]:
    earlier = as_it_was(space, text.function, text.args, text.born, text.operations)
    return (text.function, *text.args) if earlier is None else (str, earlier)


RECIPES[Deferred] = _recipe
