"""Objects in and around optree's own nodes that Dynamo cannot call, or misreads."""

import functools
import operator
from typing import Any

import optree.functools
from torch._dynamo.codegen import PyCodegen
from torch._dynamo.guards import GuardBuilder
from torch._dynamo.source import AttrSource
from torch._dynamo.utils import unpack_iterable
from torch._dynamo.variables import UserDefinedClassVariable, UserDefinedObjectVariable
from torch._dynamo.variables.builder import VariableBuilder
from torch._dynamo.variables.functions import FunctoolsPartialVariable

from polyfills.dynamo.facts import require
from polyfills.dynamo.values import Keywords, Translator, Variable, emit_call, pinned, refuse, wrap
from polyfills.skeletons import Hole

Partial = optree.functools.partial


class MethodCallerVariable(UserDefinedObjectVariable):
    """`register_pytree_node_class` registers an `operator.methodcaller` as the flatten function."""

    def call_function(self, tx: Translator, args: list[Variable], kwargs: Keywords) -> Variable:
        recipe: Any = self.value.__reduce__()
        if recipe[0] is not operator.methodcaller or len(recipe[1]) != 1 or len(args) != 1 or kwargs:
            return super().call_function(tx, args, kwargs)
        name = recipe[1][0]

        def calls_the_same(caller: Any) -> bool:
            return type(caller) is operator.methodcaller and caller.__reduce__() == recipe

        assert self.source is not None
        require(tx.output, self.source, calls_the_same, f"{self.source.name} calls {name}")
        method = pinned(tx, getattr).call_function(tx, [args[0], wrap(tx, name)], {})
        return method.call_function(tx, [], {})


def wrap_method_caller(builder: VariableBuilder, caller: object) -> Variable:
    builder.install_guards(GuardBuilder.TYPE_MATCH)
    return MethodCallerVariable(caller, source=builder.source)


class PartialVariable(FunctoolsPartialVariable):
    """As a plain `functools.partial`, this node would pass for a leaf."""

    def python_type(self) -> type:
        return Partial

    def as_python_constant(self) -> Any:
        return Variable.as_python_constant(self)

    guard_as_python_constant = as_python_constant

    def tp_getattro_impl(self, tx: Translator, name: str) -> Variable:
        if name in ("func", "args", "keywords"):
            return super().tp_getattro_impl(tx, name)
        if name != "__tree_flatten__":
            refuse(f"Dynamo cannot read `{name}` of an optree.functools.partial")
        return FunctoolsPartialVariable(pinned(tx, Partial.__tree_flatten__), [self], {})

    def reconstruct(self, codegen: PyCodegen) -> None:
        keywords = {name: Hole(value) for name, value in self.keywords.items()}
        children = wrap(codegen.tx, (tuple(map(Hole, self.args)), keywords))
        emit_call(codegen, Partial.__tree_unflatten__, [self.func, children])


def wrap_partial(builder: VariableBuilder, partial: functools.partial[Any]) -> Variable:
    builder.install_guards(GuardBuilder.TYPE_MATCH)
    tx = builder.tx
    func, args, keywords = (
        Variable.build(tx, getattr(partial, name), AttrSource(builder.source, name)).realize()
        for name in ("func", "args", "keywords")
    )
    names = unpack_iterable(tx, keywords)
    values = {n.as_python_constant(): keywords.call_method(tx, "get", [n], {}) for n in names}
    return PartialVariable(func, unpack_iterable(tx, args), values, source=builder.source)


class PartialClassVariable(UserDefinedClassVariable):
    def call_function(self, tx: Translator, args: list[Variable], kwargs: Keywords) -> Variable:
        if not args:
            refuse("optree.functools.partial needs a function")
        return PartialVariable(pinned(tx, _held).call_function(tx, args[:1], {}), args[1:], kwargs)


def wrap_partial_class(builder: VariableBuilder, cls: type) -> Variable:
    builder.install_guards(GuardBuilder.CLASS_MATCH)
    return PartialClassVariable(cls, source=builder.source)


def _held(func: Any) -> Any:
    """Traced: the `func` of a new node. optree hides a partial, so that the two do not merge."""
    if not callable(func):
        raise TypeError("the first argument must be callable")
    if not isinstance(func, functools.partial):
        return func
    shim = optree.functools._HashablePartialShim(func)
    shim.func, shim.args, shim.keywords = func.func, func.args, func.keywords
    return shim
