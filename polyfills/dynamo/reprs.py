"""The `repr` of a spec, without the write to a global list that Dynamo would refuse in a subgraph."""

import inspect
from collections.abc import Callable
from typing import Any

from polyfills.dynamo.values import Shortcut, Translator, Variable, traced, wrap
from polyfills.optree_c import printing

_being_shown: set[int] = set()  # Dynamo's lock lets one thread trace at a time


def _spec_repr(tx: Translator, self: Variable, /) -> Variable:
    identity = id(self.realize())
    if identity in _being_shown:
        return wrap(tx, printing.INSIDE_ITSELF)
    _being_shown.add(identity)
    try:
        return traced(tx, printing.spec_text, self)
    finally:
        _being_shown.remove(identity)


SHORTCUTS: dict[Callable[..., Any], Shortcut] = {inspect.unwrap(printing.spec_repr): _spec_repr}
