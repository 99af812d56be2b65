"""`repr` of the containers, with the markers that C prints for one that contains itself."""

import functools
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

from polyfills.naming import type_name
from polyfills.registry import untraceable
from polyfills.showing import Show, once
from polyfills.stdlib._support import replaces
from polyfills.stdlib.views import ITEMS, KEYS, VALUES


def _shows(*bases: type, again: str) -> Callable[[Show], Show]:
    """Register a `__repr__` that gives `again`, with the type's name for `{name}`, inside itself."""
    register = replaces(*[base.__repr__ for base in bases], pure=True)
    return lambda show: register(once(show, lambda self: again.replace("{name}", _label(self))))


def _label(container: object) -> str:
    return "namespace" if type(container) is SimpleNamespace else type_name(type(container))


def _listed(items: Iterable[object]) -> str:
    return ", ".join([repr(item) for item in items])


@_shows(list, again="[...]")
def list_repr(self: list[Any]) -> str:
    return f"[{_listed(list.__iter__(self))}]"


@_shows(tuple, again="(...)")
def tuple_repr(self: tuple[Any, ...]) -> str:
    return f"({_listed(tuple.__iter__(self))}{',' if tuple.__len__(self) == 1 else ''})"


@_shows(deque, again="[...]")
def deque_repr(self: deque[Any]) -> str:
    limit = "" if self.maxlen is None else f", maxlen={self.maxlen}"
    return f"{type(self).__name__}([{_listed(list(self))}]{limit})"


@_shows(set, frozenset, again="{name}(...)")
def set_repr(self: Any) -> str:
    base: Any = set if issubclass(type(self), set) else frozenset
    if not base.__len__(self):
        return f"{_label(self)}()"
    if type(self).__iter__ is not base.__iter__:
        untraceable("the repr of a set that has an __iter__ of its own")
    members = "{" + _listed(list(self)) + "}"
    return members if type(self) is set else f"{_label(self)}({members})"


@_shows(dict, again="{...}")
def dict_repr(self: dict[Any, Any]) -> str:
    entries = [": ".join((repr(key), repr(value))) for key, value in dict.items(self)]
    return "{" + ", ".join(entries) + "}"


@_shows(frozendict, again="{name}({...})")
def frozendict_repr(self: Any) -> str:
    return f"{_label(self)}({dict(frozendict.items(self)) or ''})"


@_shows(OrderedDict, again="...")
def ordered_repr(self: OrderedDict[Any, Any]) -> str:
    if not len(self):
        return f"{type(self).__name__}()"
    return f"{type(self).__name__}({_listed([dict(self)])})"


_factory_repr = once(lambda factory: repr(factory), lambda _: "...")


@replaces(defaultdict.__repr__)
def defaultdict_repr(self: defaultdict[Any, Any], /) -> str:
    factory = self.default_factory
    if isinstance(factory, functools.partial):
        untraceable("the repr of a partial sees C's mark on a factory that is being shown")
    contents = dict_repr(self)
    return f"{type(self).__name__}({_factory_repr(factory)}, {contents})"


@_shows(KEYS, ITEMS, VALUES, again="...")
def view_repr(self: Any) -> str:
    return f"{type(self).__name__}([{_listed(list(self))}])"


@_shows(SimpleNamespace, again="{name}(...)")
def namespace_repr(self: SimpleNamespace) -> str:
    attributes = list(vars(self).items())
    shown = [f"{name}={value!r}" for name, value in attributes if isinstance(name, str) and name]
    return f"{_label(self)}({', '.join(shown)})"
