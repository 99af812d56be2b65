"""Dynamo's four tables of polyfills, which have to agree with each other."""

from collections.abc import Callable
from typing import Any

from torch._dynamo import trace_rules
from torch._dynamo.guards import GuardBuilder
from torch._dynamo.variables import PolyfilledFunctionVariable
from torch._dynamo.variables.builder import VariableBuilder

from polyfills.dynamo.edits import Edits


def withdraw_optree_polyfills(edits: Edits) -> None:
    """Take out Dynamo's own, so that optree's Python is traced down to its C functions."""
    handlers = PolyfilledFunctionVariable._get_polyfill_handlers()
    for function, handler in list(handlers.items()):
        original = getattr(handler, "__torch_dynamo_original__", None)
        if (getattr(original, "__module__", None) or "").partition(".")[0] == "optree":
            edits.remove_item(handlers, function)
            edits.remove_item(trace_rules.get_torch_obj_rule_map(), function)
            edits.remove_item(VariableBuilder._id_dispatch(), id(function))
            edits.set_membership(trace_rules._polyfilled_function_ids(), id(function), False)


def enter(edits: Edits, original: Callable[..., Any]) -> Callable[..., Any]:
    """List `original` as polyfilled. Return the function that Dynamo will ask to inline for it."""

    def marker(*args: Any, **kwargs: Any) -> Any:
        return original(*args, **kwargs)

    vars(marker).update(__torch_dynamo_original__=original, __torch_dynamo_polyfill__=marker)
    edits.set_item(PolyfilledFunctionVariable._get_polyfill_handlers(), original, marker)
    edits.set_item(trace_rules.get_torch_obj_rule_map(), original, PolyfilledFunctionVariable)
    edits.set_item(VariableBuilder._id_dispatch(), id(original), _wrap_original)
    edits.set_membership(trace_rules._polyfilled_function_ids(), id(original), True)
    return marker


def _wrap_original(builder: VariableBuilder, original: Any) -> PolyfilledFunctionVariable:
    is_class = isinstance(original, type)
    builder.install_guards(GuardBuilder.CLASS_MATCH if is_class else GuardBuilder.ID_MATCH)
    return PolyfilledFunctionVariable(original, source=builder.source)


def wrap_unbound_method(builder: VariableBuilder, method: Any) -> PolyfilledFunctionVariable:
    """In a class's `__dict__`, where Dynamo looks, pybind11 keeps each method in a wrapper."""
    return _wrap_original(builder, method.__func__)
