"""`explain`. It imports rich only when a report is printed."""

import types
from collections.abc import Callable
from typing import Any

from torch import nn
lazy from rich.console import RenderableType

from tracer import api
from tracer.backend.backends import rehearsal
from tracer.reporting import page
from tracer.reporting.findings import Findings
from tracer.runtime.listening import observing
from tracer.runtime.modules import CompiledModule
lazy from tracer.reporting import terminal


class Explanation(Findings):
    """The causes, pieces, graphs and guards of one call. Print it, with `print` or with rich."""

    def __str__(self) -> str:
        return terminal.plain_text(self)

    def __rich__(self) -> RenderableType:
        return terminal.render(self)

    def html(self) -> str:
        """The whole report, with nothing abridged, as a page that needs no other file."""
        return page.render(self.name, [self])


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Call `fn(*args, **kwargs)` once, compiled afresh, and report on it.

    Its graphs are cut as for Inductor, but no kernel is compiled.
    If `fn` is already compiled, what it wraps is called, and its own captures are left alone.
    """
    function = _uncompiled(fn)
    is_compiled_in_place = isinstance(function, nn.Module) and function._compiled_call_impl is not None
    called = function._call_impl if is_compiled_in_place else function
    with observing() as records:
        api.compile(called, backend=rehearsal)(*args, **kwargs)
    while isinstance(called, types.MethodType):  # a method is compiled as its function
        called = called.__func__
    return Explanation(function, [each for each in records if each.function is called])


def _uncompiled(function: Any) -> Any:
    if isinstance(function, CompiledModule):
        return function._orig_mod
    if isinstance(function, types.MethodType):
        return types.MethodType(_uncompiled(function.__func__), function.__self__)
    # `__wrapped__` alone would also strip a decorator of the user's.
    if isinstance(function, types.FunctionType) and function.__globals__ is vars(api):
        return _uncompiled(vars(function)["__wrapped__"])
    return function
