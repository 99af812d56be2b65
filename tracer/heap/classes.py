"""The attributes of classes, real and new."""

from collections.abc import Callable
from typing import NamedTuple

from tracer.errors import BreakEarlier, Unsupported
from tracer.facts.inputs import Input, address
from tracer.heap import kinds
from tracer.heap.contents import referent
from tracer.heap.outside import Outside
from tracer.heap.values import MISSING, Obj, Value


class OrdinaryAttribute(NamedTuple):
    """What a class offers under a name that an instance's own attribute would hide. Either may be MISSING."""

    method: Value
    fallback: Value  # its `__getattr__`


class Classes:
    def __init__(self, outside: Outside, get_key: Callable[[Obj, Value], Value]) -> None:
        self._outside = outside
        self._gate = outside.gate
        self._get_key = get_key
        self.ordinary_attributes: dict[tuple[int, str], OrdinaryAttribute] = {}
        self._attributes: dict[tuple[int, str], Value] = {}
        self._known_mros: set[int] = set()
        self._namespaces: dict[int, Obj] = {}

    def mro(self, cls: type) -> tuple[type, ...]:
        if address(cls) not in self._known_mros:
            self._known_mros.add(address(cls))
            if not kinds.is_immutable(cls):
                self._gate.pin(self._gate.attribute(self._gate.constant_input(cls), "__mro__"))
        return cls.__mro__

    def define(self, shell: type, namespace: Obj) -> None:
        """Make a real class stand for a new one, whose attributes are values."""
        self._namespaces[address(shell)] = namespace
        namespace.owner = shell

    def check_can_leave(self, cls: object) -> None:
        """Break where a class was defined, if it is about to be used outside the capture."""
        namespace = self._namespaces.get(address(cls))
        if namespace is not None and namespace.source is None and isinstance(cls, type):
            reason = f"the new class `{cls.__name__}` is needed outside the graph"
            raise BreakEarlier(namespace.born, Unsupported(reason, "Define the class outside the compiled function."))

    def namespace(self, cls: type) -> Obj:
        """The `__dict__` of a class."""
        found = self._namespaces.get(address(cls))
        if found is None:
            real = referent(vars(type)["__dict__"].__get__(cls))
            found = self._outside.as_object(self._gate.constant_input(real, f"vars({cls.__name__})"))
            self.define(cls, found)
        return found

    def forget_lookups(self) -> None:
        self._attributes.clear()
        self.ordinary_attributes.clear()

    def lookup(self, cls: type, name: str) -> Value:
        """The attribute `name` in the MRO of `cls`, or MISSING."""
        key = (address(cls), name)
        found = self._attributes.get(key)
        if found is None:
            found = self._attributes[key] = self.lookup_in(self.mro(cls), name)
        return found

    def lookup_in(self, classes: tuple[type, ...], name: str) -> Value:
        for cls in classes:
            if kinds.is_immutable(cls):
                if name in cls.__dict__:
                    return self._outside.pinned(cls.__dict__[name])
            elif (found := self._get_key(self.namespace(cls), name)) is not MISSING:
                may_vary = type(found) is Input and self._gate.type_of(found) in (int, float, str)
                return found if may_vary else self._outside.force(found)
        return MISSING

    def compare_by_identity(self, cls: type) -> bool:
        return all(self.lookup(cls, name) is vars(object)[name] for name in ("__eq__", "__hash__"))
