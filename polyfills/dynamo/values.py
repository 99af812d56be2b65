"""Moves values between Dynamo's variables and the real objects that optree's C code takes."""

import enum
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from typing import Any, NoReturn

import optree
import torch
from torch._dynamo import variables
from torch._dynamo.bytecode_transformation import create_call_function
from torch._dynamo.codegen import PyCodegen
from torch._dynamo.exc import unimplemented
from torch._dynamo.source import GlobalSource
from torch._dynamo.symbolic_convert import InstructionTranslatorBase
from torch._dynamo.variables.base import ValueMutationNew

from polyfills.skeletons import Hole, NotStatic, is_plain_namedtuple_class

Translator = InstructionTranslatorBase
Variable = variables.VariableTracker
Keywords = dict[str, Variable]
Shortcut = Callable[..., Variable]
"""Takes a translator and a function's arguments, and answers in place of tracing the function."""

LITERAL_TYPES = (type(None), bool, int, float, complex, str, bytes)
ATOM_TYPES = frozenset({*LITERAL_TYPES, optree.PyTreeKind, torch.dtype})
SINGLETON_TYPES = (type, enum.Enum)

# Dynamo's variables have a method for each of CPython's type slots, and each version has more.
HOOKS = [name for name in vars(Variable) if name.endswith("_impl")]
HOOKS += ["call_function", "call_method", "call_obj_hasattr"]


def is_atom(value: object) -> bool:
    """Whether a value is immutable, and has no parts."""
    return type(value) in ATOM_TYPES or issubclass(type(value), SINGLETON_TYPES)


def type_of(variable: Variable) -> type:
    """The class of a variable's value, which Dynamo then guards."""
    try:
        return variable.python_type()
    except NotImplementedError:
        raise NotStatic from None


def constant(variable: Variable) -> Any:
    """The value of an atom, or of nested tuples of atoms."""
    cls = type_of(variable)
    if cls is tuple and isinstance(variable, variables.TupleVariable):
        return tuple(map(constant, variable.items))
    if (cls in ATOM_TYPES or issubclass(cls, SINGLETON_TYPES)) and variable.is_python_constant():
        return variable.as_python_constant()
    raise NotStatic


def natively(original: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
    """Call C now. An error is left to the polyfill, which raises it without holes, where handlers see it."""
    try:
        return original(*args, **kwargs)
    except Exception:
        raise NotStatic from None


def emit_call(codegen: PyCodegen, function: Callable[..., Any], args: list[Variable]) -> None:
    """Have the compiled frame call `function`, untraced, to make a value that leaves the graph."""
    load = codegen.create_load_const_unchecked(torch.compiler.disable(function))
    codegen.add_push_null(lambda: codegen.append_output(load))
    codegen.foreach(args)
    codegen.extend_output(create_call_function(len(args), False))


def pin(tx: Translator, value: object) -> GlobalSource:
    """A source for a lasting object. Dynamo needs one to guard its parts, or to instantiate it."""
    return GlobalSource(tx.output.install_global_by_id("__polyfills", value))


def pinned(tx: Translator, value: object) -> Variable:
    variable: Variable = Variable.build(tx, value, pin(tx, value)).realize()
    return variable


def traced(tx: Translator, function: Callable[..., Any], /, *args: Variable, **kwargs: Variable) -> Variable:
    """Have Dynamo inline a call of a Python function."""
    variable = variables.UserFunctionVariable.create_with_source(function, pin(tx, function))
    result: Variable = tx.inline_user_function_return(variable, list(args), kwargs)
    return result


def wrap(tx: Translator, value: Any) -> Variable:
    """The variable for new built-in containers around atoms, specs and holes."""
    cls = type(value)
    if cls is Hole:
        variable: Variable = value.value
    elif cls in LITERAL_TYPES:
        variable = variables.ConstantVariable.create(value)
    elif cls is optree.PyTreeSpec:
        variable = Variable.build(tx, value)
    elif is_atom(value):
        variable = pinned(tx, value)
    elif cls is tuple:
        variable = variables.TupleVariable([wrap(tx, item) for item in value])
    elif cls is list:
        items = [wrap(tx, item) for item in value]
        variable = variables.ListVariable(items, mutation_type=ValueMutationNew())
    elif cls is dict:
        entries = {wrap(tx, key): wrap(tx, item) for key, item in value.items()}
        variable = variables.ConstDictVariable(entries, mutation_type=ValueMutationNew())
    else:
        arguments = [wrap(tx, argument) for argument in _constructor_arguments(value)]
        variable = pinned(tx, cls).call_function(tx, arguments, {})
    return variable


def _constructor_arguments(value: Any) -> tuple[Any, ...]:
    cls = type(value)
    if cls is OrderedDict:
        return (dict(value),)
    if cls is defaultdict:
        return value.default_factory, dict(value)
    if cls is deque:
        return list(value), value.maxlen
    if optree.is_structseq_class(cls):
        return (tuple(value),)
    if is_plain_namedtuple_class(cls):
        return tuple(value)
    raise NotStatic


def refuse(reason: str) -> NoReturn:
    """Break the graph, so that the original runs, or fail under `fullgraph=True`."""
    unimplemented(
        gb_type="Polyfill cannot match its original",
        context="polyfills.install_into_dynamo()",
        explanation=reason,
        hints=["Make this call outside the compiled function, or allow a graph break."],
    )
