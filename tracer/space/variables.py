"""Globals and builtins."""

from types import FunctionType

from tracer.errors import Unsupported
from tracer.heap.heap import Heap
from tracer.heap.values import MISSING, Obj, Value
from tracer.lowering.routine import UNBOUND
from tracer.lowering.steps import Scope


class Variables:
    def __init__(self, heap: Heap) -> None:
        self._heap = heap
        self._scopes: dict[int, Scope] = {}
        self._namespaces: dict[int, tuple[Obj, Obj]] = {}

    def scope_of(self, function: FunctionType) -> Scope:
        key = id(function.__globals__)
        if key not in self._scopes:
            self._scopes[key] = Scope(function)
        return self._scopes[key]

    def globals_of(self, scope: Scope) -> Obj:
        return self._namespaces_of(scope)[0]

    def _namespaces_of(self, scope: Scope) -> tuple[Obj, Obj]:
        key, read = id(scope.globals), self._heap.module_namespace
        if key not in self._namespaces:
            if type(scope.globals) is not dict or type(scope.builtins) is not dict:
                raise Unsupported("a function's globals are an instance of a subclass of dict")
            self._namespaces[key] = (read(scope.globals), read(scope.builtins))
        return self._namespaces[key]

    def load(self, scope: Scope, name: str) -> Value:
        if scope.is_ours:
            real = scope.globals.get(name, MISSING)
            return self._heap.pinned(scope.builtins[name] if real is MISSING else real)
        namespace, builtins = self._namespaces.get(id(scope.globals)) or self._namespaces_of(scope)
        found = self._heap.get_key(namespace, name)
        if found is MISSING:
            found = self._heap.get_key(builtins, name)
        return UNBOUND if found is MISSING else found
