"""Dicts, their views and their read-only proxies."""

import operator
from collections import OrderedDict
from types import MappingProxyType
from typing import Any

from tracer.heap.values import MISSING, Obj, Value
from tracer.lowering import steps
from tracer.machine.frame import Frame
from tracer.rules.defining import itself, method, rule, traced
from tracer.rules.python.conversions import as_flag
from tracer.rules.python.cursors import cursor
from tracer.rules.python.iterators import drain
from tracer.rules.python.keys import keyed
from tracer.space import rulebook
from tracer.space.rulebook import DECLINED, RECIPES, Outcome, Rule
from tracer.space.space import Space

_DICTS = (dict, OrderedDict)


def _are_plain_keys(space: Space, keys: list[Value]) -> bool:
    return not space.keys.compared_in_python or not any(key in space.keys.compared_in_python for key in keys)


def _new_dict(space: Space, keys: Any, values: Any) -> Value:
    keys = [key if type(key) is str else space.key(key) for key in keys]
    return space.new(dict, dict(zip(keys, values, strict=False))) if _are_plain_keys(space, keys) else DECLINED


rule(steps.make_dict)(lambda space, *pairs: _new_dict(space, pairs[::2], pairs[1::2]))


@rule(dict)
def _dict(space: Space, /, *args: Value, **kwargs: Value) -> Outcome:
    if not args:
        return space.new(dict, kwargs)
    source = space.force(args[0])
    if len(args) == 1 and not kwargs and type(source) is Obj and source.cls is dict:
        return _copy(space, source)
    if len(args) == 1 and not kwargs and space.type_of(source) is zip and (pairs := drain(space, source)) is not None:
        are_pairs = {len(space.contents(pair)) for pair in pairs} == {2}
        made = _new_dict(space, *zip(*pairs, strict=True)) if are_pairs else DECLINED
        return space.call(dict, (tuple(pairs),)) if made is DECLINED else made
    return DECLINED


@rule(steps.merge_keywords, steps.merge_mapping, dict.update)
def _merge(space: Space, target: Value, other: Value = MISSING, /, *callee: Value, **more: Value) -> Value:
    target = space.force(target)
    if other is MISSING or more or space.type_of(other) is not dict or not issubclass(space.type_of(target), dict):
        return DECLINED
    target = space.as_object(target)
    items = space.contents(space.force(other))
    has_clash = callee and not items.keys().isdisjoint(space.contents(target))
    if has_clash or not _are_plain_keys(space, [*items, *(target.data or ())] if space.keys.compared_in_python else []):
        return DECLINED
    for key, value in list(items.items()):
        space.store_key(target, key, value)
    return None


@method(dict, "copy")
def _copy(space: Space, mapping: Obj) -> Value:
    if mapping.cls is not OrderedDict and space.classes.lookup(mapping.cls, "__iter__") is not dict.__iter__:
        return DECLINED
    return space.new(dict, dict(space.contents(mapping)))


@method(dict, "__getitem__")
@keyed
def _getitem(space: Space, mapping: Obj, key: Value) -> Outcome:
    found: Outcome = space.get_key(mapping, key)
    if found is MISSING and (found := space.call_special(mapping, "__missing__", key)) is MISSING:
        raise space.error(KeyError, key)
    return found


@method(dict, "__contains__")
@keyed
def contains(space: Space, mapping: Obj, key: Value) -> bool:
    return space.get_key(mapping, key) is not MISSING


@method(dict, "get")
@keyed
def _get(space: Space, mapping: Obj, key: Value, default: Value = None) -> Value:
    found = space.get_key(mapping, key)
    return default if found is MISSING else found


@method(_DICTS, "__setitem__")
@keyed
def _setitem(space: Space, mapping: Obj, key: Value, value: Value) -> None:
    space.store_key(mapping, key, value)


@method(_DICTS, "pop")
@keyed
def _pop(space: Space, mapping: Obj, key: Value, default: Value = MISSING) -> Value:
    found = space.get_key(mapping, key)
    if found is not MISSING:
        space.delete_key(mapping, key)
        return found
    if default is MISSING:
        raise space.error(KeyError, key)
    return default


@method(_DICTS, "__delitem__")
def _delitem(space: Space, mapping: Obj, key: Value) -> Outcome:
    result = _pop(space, mapping, key)
    return space.then(result, itself, None) if isinstance(result, Frame) else None


@method(dict, "setdefault")
@keyed
def _setdefault(space: Space, mapping: Obj, key: Value, default: Value = None) -> Value:
    found = space.get_key(mapping, key)
    if found is MISSING:
        space.store_key(mapping, key, default)
    return default if found is MISSING else found


@rule(OrderedDict.setdefault)
@traced
def _setdefault_by_overrides(mapping: Any, key: Any, default: Any = None) -> Any:
    if key in mapping:
        return mapping[key]
    mapping[key] = default
    return default


@method(OrderedDict, "move_to_end")
@keyed
def _move_to_end(space: Space, mapping: Obj, key: Value, last: Value = True) -> None:
    if key not in space.contents(mapping):
        raise space.error(KeyError, key)
    space.mutate(mapping, "move_to_end", key, as_flag(space, last))


method(dict, "popitem")(lambda space, mapping: space.native(space.mutate, mapping, "popitem"))
method(OrderedDict, "popitem")(
    lambda space, mapping, last=True: space.native(space.mutate, mapping, "popitem", as_flag(space, last))
)
method(_DICTS, "clear")(lambda space, mapping: space.mutate(mapping, "clear"))


def _view_rules(base: type[Any], name: str) -> None:
    make = vars(base)[name]
    cls = type(make(base()))
    method(base, name)(lambda space, mapping: space.new(cls, (mapping,)))
    RECIPES[cls] = lambda _, view: (vars(frozendict)[name] if view.data[1:] else make, view.data[-1])

    def iterate(maker: Any) -> Rule:
        return lambda space, view: cursor(space, maker, view, make(space.contents(_mapping_of(space, view))))

    method(cls, "__iter__")(iterate(iter))
    method(cls, "__reversed__")(iterate(reversed))
    method(cls, "__len__")(lambda space, view: space.length(_mapping_of(space, view)))
    if base is dict:
        rulebook.GETTERS[id(vars(cls)["mapping"])] = _proxy_of_view


def _proxy_of_view(space: Space, view: Obj) -> Value:
    return DECLINED if view.source else space.new(MappingProxyType, view.data[-1:])


def _mapping_of(space: Space, view: Obj) -> Value:
    mapping: Value = space.contents(view)[0]
    return mapping


for _base in _DICTS:
    for _name in ("keys", "values", "items"):
        _view_rules(_base, _name)

method(type({}.keys()), "__contains__")(lambda space, view, key: contains(space, _mapping_of(space, view), key))


@method(type({}.items()), "__contains__")
def _has_item(space: Space, view: Obj, item: Value) -> Outcome:
    return space.call(_holds_item, (_mapping_of(space, view), item))


def _holds_item(mapping: dict[Any, Any], item: Any) -> bool:
    if not isinstance(item, tuple) or len(item) != 2 or not dict.__contains__(mapping, item[0]):
        return False
    stored = dict.get(mapping, item[0])
    return stored is item[1] or bool(stored == item[1])


@rule(MappingProxyType)
def _proxy(space: Space, mapping: Value) -> Value:
    if not issubclass(space.type_of(mapping), (dict, frozendict)):
        return DECLINED
    return space.new(MappingProxyType, (space.force(mapping),))


def _call_method(name: str, mapping: Any, *args: Any) -> Any:
    return getattr(mapping, name)(*args)


def _forward(name: str, function: Any, *before: Value) -> None:
    method(MappingProxyType, name)(
        lambda space, proxy, *args: space.call(function, (*before, _mapping_of(space, proxy), *args))
    )


for _name in ("get", "keys", "values", "items", "copy"):
    _forward(_name, _call_method, _name)
for _name in ("__getitem__", "__contains__", "__eq__", "__ne__", "__or__"):
    _forward(_name, getattr(operator, _name))
for _name, _function in {"__len__": len, "__iter__": iter, "__reversed__": reversed, "__str__": str}.items():
    _forward(_name, _function)


@rule(MappingProxyType.__repr__)
@traced
def _repr_proxy(proxy: Any) -> str:
    return f"mappingproxy({proxy.copy()!r})"


RECIPES[MappingProxyType] = lambda _, proxy: (MappingProxyType, *proxy.data)
