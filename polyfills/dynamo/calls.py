"""Traces a call of a substituted callable: by folding it, or by inlining its polyfill."""

import contextlib
from types import FunctionType
from typing import Any

from optree import PyTreeSpec

from polyfills.dynamo.stand_ins import StandInVariable
from polyfills.dynamo.values import Keywords, Translator, Variable, constant, natively, pinned, traced, type_of, wrap
from polyfills.optree_c import inspecting
from polyfills.registry import Substitution
from polyfills.skeletons import NotStatic


def call_substitution(tx: Translator, substitution: Substitution, args: list[Variable], kwargs: Keywords) -> Variable:
    if substitution.can_constant_fold_through:
        with contextlib.suppress(NotStatic):
            return _fold(tx, substitution, args, kwargs)
    original, traceable = substitution.original, substitution.traceable
    if isinstance(traceable, FunctionType):
        return traced(tx, traceable, *args, **kwargs)
    result = pinned(tx, traceable).call_function(tx, args, kwargs)
    if isinstance(original, type) and isinstance(traceable, type):
        return StandInVariable(result, original)
    return result


def _fold(tx: Translator, substitution: Substitution, args: list[Variable], kwargs: Keywords) -> Variable:
    # The methods that inspect a spec hand its keys and metadata on, and never look into them.
    allows_holes = getattr(substitution.traceable, "__module__", None) == inspecting.__name__

    def argument(variable: Any) -> object:
        if type_of(variable) is PyTreeSpec and (allows_holes or variable.is_python_constant()):
            return variable.spec
        return constant(variable)

    real_args = [argument(each) for each in args]
    real_kwargs = {name: argument(each) for name, each in kwargs.items()}
    return wrap(tx, natively(substitution.original, *real_args, **real_kwargs))
