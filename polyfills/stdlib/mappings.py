"""Building, merging, comparing and copying dicts, their C subclasses, and namespaces."""

import collections
from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from polyfills.stdlib._support import MISSING, iterate, negated, reflected, replaces

Dict = dict[Any, Any]
Ordered = OrderedDict[Any, Any]
Defaulting = defaultdict[Any, Any]

_store = dict.__setitem__


def _merge(self: Dict, mapping: Any) -> None:
    kind = type(mapping)
    base: Any = dict if issubclass(kind, dict) else frozendict
    if kind is base or (issubclass(kind, base) and kind.__iter__ is base.__iter__):
        for key, value in base.items(mapping):
            _store(self, key, value)
    else:
        for key in list(mapping.keys()):
            _store(self, key, mapping[key])


def _as_sequence(element: Any, position: int) -> list[Any]:
    try:
        return list(iterate(element, "object is not iterable"))
    except TypeError as error:
        error.add_note(f"Cannot convert dictionary update sequence element #{position} to a sequence")
        raise


@replaces(dict.__init__, dict.update)
def dict_update(self: Dict, source: Any = MISSING, /, **keywords: Any) -> None:
    if source is MISSING:
        pass
    elif type(source) is dict or hasattr(source, "keys"):
        _merge(self, source)
    else:
        for position, pair in enumerate(source):
            if type(pair) is not tuple:
                pair = _as_sequence(pair, position)
            if len(pair) != 2:
                problem = f"element #{position} has length {len(pair)}; 2 is required"
                raise ValueError(f"dictionary update sequence {problem}")
            _store(self, pair[0], pair[1])
    if keywords:
        _merge(self, keywords)


@replaces(vars(dict)["fromkeys"])
def dict_fromkeys(cls: Any, iterable: Iterable[Any], value: Any = None, /) -> Any:
    mapping = cls()
    for key in iterable:
        mapping[key] = value
    return mapping


@replaces(dict.__eq__, pure=True)
def dict_eq(self: Dict, other: Any, /) -> Any:
    if issubclass(type(other), frozendict):
        other = dict(frozendict.items(other))
    if not issubclass(type(other), dict):
        return NotImplemented
    if dict.__len__(self) != dict.__len__(other):
        return False
    for key, mine in dict.items(self):
        theirs = dict.get(other, key, MISSING)
        if theirs is MISSING or not (mine is theirs or mine == theirs):
            return False
    return True


def _are_dicts(left: object, right: object) -> bool:
    return issubclass(type(left), (dict, frozendict)) and issubclass(type(right), (dict, frozendict))


@replaces(dict.__or__, pure=True)
def dict_or(left: Any, right: Any, /) -> Any:
    if not _are_dicts(left, right):
        return NotImplemented
    return dict_ior(dict.copy(left), right) if isinstance(left, dict) else frozendict.__or__(left, right)


@replaces(dict.__ior__)
def dict_ior(self: Dict, source: Any, /) -> Dict:
    dict_update(self, source)
    return self


def _unpack_pair(pair: Any) -> tuple[Any, ...]:
    if type(pair) is tuple and len(pair) == 2:
        return pair
    members = iter(pair)
    if (key := next(members, MISSING)) is MISSING:
        raise ValueError("need more than 0 values to unpack")
    if (value := next(members, MISSING)) is MISSING:
        raise ValueError("need more than 1 value to unpack")
    if next(members, MISSING) is not MISSING:
        raise ValueError("too many values to unpack (expected 2)")
    return key, value


@replaces(OrderedDict.__init__, OrderedDict.update)
def ordered_update(self: Ordered, source: Any = MISSING, /, **keywords: Any) -> None:
    if source is MISSING:
        pass
    elif type(source) is dict:
        for key, value in list(source.items()):
            self[key] = value
    elif (keys := getattr(source, "keys", MISSING)) is not MISSING:
        for key in keys():
            self[key] = source[key]
    else:
        items = getattr(source, "items", MISSING)
        for pair in source if items is MISSING else items():
            key, value = _unpack_pair(pair)
            self[key] = value
    for key, value in keywords.items():
        self[key] = value


@replaces(vars(OrderedDict)["fromkeys"])
def ordered_fromkeys(cls: Any, /, iterable: Iterable[Any], value: Any = None) -> Any:
    """Unlike `dict`'s, it takes keywords."""
    return dict_fromkeys(cls, iterable, value)


@replaces(OrderedDict.__eq__, pure=True)
def ordered_eq(self: Ordered, other: Any, /) -> Any:
    equal = dict_eq(self, other)
    if equal is not True or not issubclass(type(other), OrderedDict):
        return equal
    return list(OrderedDict.__iter__(self)) == list(OrderedDict.__iter__(other))


@replaces(OrderedDict.__or__)
def ordered_or(left: Any, right: Any, /) -> Any:
    if not _are_dicts(left, right):
        return NotImplemented
    kind = type(left) if issubclass(type(left), OrderedDict) else type(right)
    return ordered_ior(kind(left), right)


@replaces(OrderedDict.__ior__)
def ordered_ior(self: Ordered, source: Any, /) -> Ordered:
    ordered_update(self, source)
    return self


@replaces(OrderedDict.copy)
def ordered_copy(self: Ordered, /) -> Ordered:
    copy = type(self)()
    for key in OrderedDict.__iter__(self):
        copy[key] = self[key]
    return copy


@replaces(OrderedDict.__reduce__)
def ordered_reduce(self: Ordered, /) -> tuple[Any, ...]:
    return type(self), (), self.__getstate__(), None, iter(self.items())


@replaces(defaultdict.__init__)
def defaultdict_init(self: Defaulting, factory: Any = None, source: Any = MISSING, /, **keywords: Any) -> None:
    if factory is not None and not callable(factory):
        raise TypeError("first argument must be callable or None")
    object.__setattr__(self, "default_factory", factory)
    dict_update(self, source, **keywords)


@replaces(defaultdict.__missing__)
def defaultdict_missing(self: Defaulting, key: Any, /) -> Any:
    factory = self.default_factory
    if factory is None:
        raise KeyError(key)
    return dict.setdefault(self, key, factory())


@replaces(defaultdict.copy, defaultdict.__copy__)
def defaultdict_copy(self: Defaulting, /) -> Defaulting:
    return type(self)(self.default_factory, self)


@replaces(defaultdict.__or__)
def defaultdict_or(left: Any, right: Any, /) -> Any:
    if not _are_dicts(left, right):
        return NotImplemented
    model = left if issubclass(type(left), defaultdict) else right
    union = type(model)(model.default_factory, left)
    _merge(union, right)
    return union


@replaces(defaultdict.__reduce__)
def defaultdict_reduce(self: Defaulting, /) -> tuple[Any, ...]:
    arguments = () if self.default_factory is None else (self.default_factory,)
    return type(self), arguments, None, None, iter(self.items())


@replaces(vars(collections)["_count_elements"])
def count_elements(mapping: Any, iterable: Iterable[Any], /) -> None:
    elements, get = iter(iterable), mapping.get
    while (element := next(elements, MISSING)) is not MISSING:
        mapping[element] = get(element, 0) + 1


@replaces(SimpleNamespace.__init__)
def namespace_init(self: SimpleNamespace, source: Any = MISSING, /, **attributes: Any) -> None:
    if source is not MISSING:
        source = dict(source)
        for name in source:
            if not isinstance(name, str):
                raise TypeError("keywords must be strings")
    dict_update(vars(self), source, **attributes)


@replaces(SimpleNamespace.__eq__)
def namespace_eq(self: SimpleNamespace, other: Any, /) -> Any:
    if not issubclass(type(other), SimpleNamespace):
        return NotImplemented
    return vars(self) == vars(other)


@replaces(SimpleNamespace.__reduce__)
def namespace_reduce(self: SimpleNamespace, /) -> tuple[Any, ...]:
    return type(self), (), vars(self)


replaces(dict.__ne__, pure=True)(negated(dict_eq))
replaces(OrderedDict.__ne__, pure=True)(negated(ordered_eq))
replaces(SimpleNamespace.__ne__)(negated(namespace_eq))
replaces(dict.__ror__, pure=True)(reflected(dict_or))
replaces(OrderedDict.__ror__)(reflected(ordered_or))
replaces(defaultdict.__ror__)(reflected(defaultdict_or))
