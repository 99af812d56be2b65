"""Every change that the bridge makes to Dynamo."""

import contextlib
import functools
import inspect
import operator
import os
from collections.abc import Callable, Hashable
from types import MethodType
from typing import Any

import torch._dynamo
from optree import PyTreeSpec
from torch._dynamo import convert_frame
from torch._dynamo.convert_frame import compile_lock
from torch._dynamo.output_graph import OutputGraph
from torch._dynamo.variables.builder import SourcelessBuilder, VariableBuilder
from torch._dynamo.variables.functions import UserFunctionVariable, UserMethodVariable
from torch._dynamo.variables.user_defined import UserDefinedClassVariable, UserDefinedObjectVariable

from polyfills import registry, stdlib
from polyfills.dynamo import dict_order, key_paths, messages, primitives, repairs, reprs, specs, structure, tables
from polyfills.dynamo.calls import call_substitution
from polyfills.dynamo.edits import Edits
from polyfills.dynamo.facts import observe
from polyfills.dynamo.stack_room import with_stack_room
from polyfills.dynamo.values import Keywords, Shortcut, Translator, Variable
from polyfills.skeletons import NotStatic

_SHORTCUTS: dict[Callable[..., Any], Shortcut] = {
    **primitives.SHORTCUTS,
    **structure.SHORTCUTS,
    **key_paths.SHORTCUTS,
    **dict_order.SHORTCUTS,
    **messages.SHORTCUTS,
    **reprs.SHORTCUTS,
}
_STDLIB_FOLDER = os.path.dirname(stdlib.__file__) + os.sep
_signature_of = functools.cache(inspect.signature)


def install() -> Callable[[], None]:
    """Change Dynamo, and return the function that changes it back."""
    with compile_lock, Edits() as edits:  # a failure midway undoes the rest
        tables.withdraw_optree_polyfills(edits)
        _bypass_tree_map_fast_path(edits)
        _add_variables(edits)
        mirror = _RegistryMirror(edits)
        mirror.refresh()
        _hook_start_of_trace(edits, mirror)
        _hook_inlining(edits, mirror)
        _hook_c_methods(edits, mirror)
        edits.set_attribute(convert_frame, "_compile", with_stack_room(convert_frame._compile))
        # Code that was compiled under one set of polyfills must not run under the other.
        torch._dynamo.reset_code_caches()
        edits.callback(torch._dynamo.reset_code_caches)
        made = edits.pop_all()

    def uninstall() -> None:
        with compile_lock:
            made.close()

    return uninstall


class _RegistryMirror:
    """Keeps Dynamo's tables in step with the registry."""

    def __init__(self, edits: Edits) -> None:
        self._entries = edits.enter_context(Edits())
        self._revision: int | None = None
        self._by_marker: dict[int, registry.Substitution] = {}

    def refresh(self) -> None:
        if self._revision == registry.revision:
            return
        self._revision = registry.revision
        self._entries.close()
        substitutions = (dict_order.MODE_READER, *registry.substitutions())
        for substitution in filter(_is_for_dynamo, substitutions):
            marker = tables.enter(self._entries, substitution.original)
            self._entries.set_item(self._by_marker, id(marker), substitution)

    def find(self, function: object) -> registry.Substitution | None:
        """Takes an original as well as a marker, since Dynamo finds methods without its tables."""
        substitution = self._by_marker.get(id(function)) or registry.lookup(function)
        return substitution if substitution and _is_for_dynamo(substitution) else None


def _is_for_dynamo(substitution: registry.Substitution) -> bool:
    """It has its own rules for the standard library, and its tables hash their keys."""
    is_stdlib = substitution.registered_at.startswith(_STDLIB_FOLDER)
    return not is_stdlib and isinstance(substitution.original, Hashable)


def _bypass_tree_map_fast_path(edits: Edits) -> None:
    """It visits dicts in insertion order, and starts a path afresh at each custom node."""
    edits.set_attribute(UserFunctionVariable, "_TREE_MAP_MODULES", {"torch.utils._pytree"})
    edits.set_attribute(UserFunctionVariable, "_is_tree_map_with_path_function", lambda _: False)


def _add_variables(edits: Edits) -> None:
    for trace_numpy in (False, True):
        by_type = VariableBuilder._type_dispatch_impl(trace_numpy)
        edits.set_item(by_type, PyTreeSpec, specs.wrap_input)
        edits.set_item(by_type, operator.methodcaller, repairs.wrap_method_caller)
        edits.set_item(by_type, repairs.Partial, repairs.wrap_partial)
    edits.set_item(VariableBuilder._id_dispatch(), id(repairs.Partial), repairs.wrap_partial_class)
    for member in vars(PyTreeSpec).values():
        if type(member) is registry.InstanceMethod and registry.lookup(member):
            edits.set_item(VariableBuilder._id_dispatch(), id(member), tables.wrap_unbound_method)
    edits.set_item(vars(SourcelessBuilder)["_type_handlers"], PyTreeSpec, specs.wrap_new)


def _hook_start_of_trace(edits: Edits, mirror: _RegistryMirror) -> None:
    init_ambient_guards = OutputGraph.init_ambient_guards

    def start(output: OutputGraph) -> None:
        init_ambient_guards(output)
        observe(output, polyfill_revision)
        mirror.refresh()

    edits.set_attribute(OutputGraph, "init_ambient_guards", start)


def polyfill_revision() -> int:
    return registry.revision


def _hook_inlining(edits: Edits, mirror: _RegistryMirror) -> None:
    """Dynamo inlines every function, method and polyfill through one method. Step in there."""
    stock_inline = Translator.inline_user_function_return

    def inline(tx: Translator, fn: Any, args: list[Variable], kwargs: Keywords, *rest: Any, **options: Any) -> Any:
        if isinstance(fn, UserFunctionVariable | UserMethodVariable):
            function = fn.get_function()
            if substitution := mirror.find(function):
                return call_substitution(tx, substitution, args, kwargs)
            owner = args[0] if args and isinstance(fn, UserMethodVariable) else None
            if isinstance(owner, UserDefinedClassVariable) and (
                substitution := mirror.find(MethodType(function, owner.value))
            ):
                return call_substitution(tx, substitution, args[1:], kwargs)
            if (shortcut := _SHORTCUTS.get(function)) and _accepts(shortcut, tx, args, kwargs):
                with contextlib.suppress(NotStatic):
                    return shortcut(tx, *args, **kwargs)
        return stock_inline(tx, fn, args, kwargs, *rest, **options)

    edits.set_attribute(Translator, "inline_user_function_return", inline)


def _hook_c_methods(edits: Edits, mirror: _RegistryMirror) -> None:
    stock_call_method = UserDefinedObjectVariable.call_method

    def call_method(
        self: UserDefinedObjectVariable, tx: Translator, name: str, args: list[Variable], kwargs: Keywords
    ) -> Variable:
        method = inspect.getattr_static(self.value_type, name, None)
        # pybind11's wrapper for a method is the one kind that Dynamo does not look up.
        if type(method) is registry.InstanceMethod and (substitution := mirror.find(method)):
            return call_substitution(tx, substitution, [self, *args], kwargs)
        return stock_call_method(self, tx, name, args, kwargs)

    edits.set_attribute(UserDefinedObjectVariable, "call_method", call_method)


def _accepts(shortcut: Shortcut, tx: Translator, args: list[Variable], kwargs: Keywords) -> bool:
    """A call that does not bind is left to Dynamo, which raises the user's `TypeError`."""
    try:
        _signature_of(shortcut).bind(tx, *args, **kwargs)
    except TypeError:
        return False
    return True
