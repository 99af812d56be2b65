"""Globals and builtins."""

import contextlib
import sys
from types import FunctionType, LazyImportType
from typing import Any, NoReturn

from tracer.errors import Retry, Unsupported
from tracer.facts.inputs import Input, address
from tracer.heap.heap import Heap
from tracer.heap.values import MISSING, Obj, Value
from tracer.lowering.routine import UNBOUND
from tracer.lowering.steps import Scope, load_global
from tracer.machine.interpreter import Break, Call


class Variables:
    def __init__(self, heap: Heap, may_break: bool) -> None:
        self._heap = heap
        self._may_break = may_break
        self._scopes: dict[int, Scope] = {}
        self._namespaces: dict[int, tuple[Obj, Obj]] = {}

    def scope_of(self, function: FunctionType) -> Scope:
        key = address(function.__globals__)
        if key not in self._scopes:
            self._scopes[key] = Scope(function)
        return self._scopes[key]

    def globals_of(self, scope: Scope) -> Obj:
        return self._namespaces_of(scope)[0]

    def _namespaces_of(self, scope: Scope) -> tuple[Obj, Obj]:
        key, read = address(scope.globals), self._heap.module_namespace
        if key not in self._namespaces:
            if type(scope.globals) is not dict or type(scope.builtins) is not dict:
                raise Unsupported("a function's globals are an instance of a subclass of dict")
            self._namespaces[key] = (read(scope.globals), read(scope.builtins))
        return self._namespaces[key]

    def load(self, scope: Scope, name: str) -> Value:
        if scope.is_ours:
            real = scope.globals.get(name, MISSING)
            return self._heap.pinned(scope.builtins[name] if real is MISSING else real)
        namespace, builtins = self._namespaces.get(address(scope.globals)) or self._namespaces_of(scope)
        found = self._heap.get_key(namespace, name)
        if found is MISSING:
            found = self._heap.get_key(builtins, name)
        elif type(scope.globals.get(name)) is LazyImportType and type(found) is Input:
            try:
                self.import_lazily(scope.globals, name)
            except Unsupported as cause:
                raise Break(cause, Call(load_global, (scope, name), {})) from None
        return UNBOUND if found is MISSING else found

    def import_lazily(self, namespace: dict[str, Any], name: str) -> NoReturn:
        """As for an `import` statement, one that would run a module's code is a break, where breaks are allowed."""
        self._heap.type_of(self._heap.get_key(self._heap.module_namespace(namespace), name))
        if not (self._may_break and _runs_code(namespace[name])):
            with contextlib.suppress(Exception):  # a break raises it again
                eval(name, namespace)
            if type(namespace[name]) is not LazyImportType:
                raise Retry
        raise Unsupported(f"`{name}` is imported for the first time")


def _runs_code(promise: LazyImportType) -> bool:
    """Only its `repr` says what it stands for, which is a module or a name in one."""
    path = repr(promise).split("'")[1]
    owner, _, name = path.rpartition(".")
    return path not in sys.modules and name not in getattr(sys.modules.get(owner), "__dict__", ())
