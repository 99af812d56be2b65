"""optree's errors print the offending subtree, which Dynamo cannot do if it holds a tensor.

A handler seldom reads the message, so only one that does has to break the graph.
"""

from collections.abc import Callable
from typing import Any, NoReturn

from torch._dynamo.variables import LazyVariableTracker

from polyfills.dynamo.values import HOOKS, Shortcut, Translator, Variable, pinned, refuse
from polyfills.optree_c import matching
from polyfills.skeletons import NotStatic


class _UnknownMessage(Variable):
    def python_type(self) -> type:
        return str


def _refuse_to_read(*args: object, **kwargs: object) -> NoReturn:
    refuse("the message of this optree error prints a tensor, whose values are not known yet")


for _hook in (*HOOKS, "reconstruct"):
    setattr(_UnknownMessage, _hook, _refuse_to_read)


def _mismatch(tx: Translator, complaint: Variable, subtree: Variable) -> Variable:
    parts: list[Variable] = []
    Variable.visit(parts.append, LazyVariableTracker.realize_all(subtree))
    if not any(part.is_tensor() for part in parts):
        raise NotStatic
    return pinned(tx, ValueError).call_function(tx, [_UnknownMessage()], {})


SHORTCUTS: dict[Callable[..., Any], Shortcut] = {matching.mismatch: _mismatch}
