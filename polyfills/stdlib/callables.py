"""The callable objects of `operator` and `functools`, and `operator`'s protocol functions."""

import functools
import operator
from collections import deque
from types import FunctionType, MethodDescriptorType
from typing import Any

from polyfills.naming import qualified_name, type_name, wrong_result
from polyfills.registry import untraceable
from polyfills.stdlib._support import COMPARISONS, AnyFunction, Comparison, as_size, replaces

_KEY_WRAPPER = type(functools.cmp_to_key(operator.sub))


@replaces(operator.itemgetter.__call__)
def call_itemgetter(self: Any, target: Any, /) -> Any:
    keys = self.__reduce__()[1]
    return target[keys[0]] if len(keys) == 1 else tuple([target[key] for key in keys])


@replaces(operator.attrgetter.__call__)
def call_attrgetter(self: Any, target: Any, /) -> Any:
    found = []
    for path in self.__reduce__()[1]:
        value = target
        for name in path.split("."):
            value = getattr(value, name)
        found.append(value)
    return found[0] if len(found) == 1 else tuple(found)


@replaces(operator.methodcaller.__call__)
def call_methodcaller(self: Any, target: Any, /) -> Any:
    rebuild, args = self.__reduce__()
    if rebuild is operator.methodcaller:
        return getattr(target, args[0])(*args[1:])
    # With keywords, `rebuild` is a partial that holds them and the name.
    return getattr(target, rebuild.args[0])(*args, **rebuild.keywords)


@replaces(operator.call)
def call(function: AnyFunction, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


@replaces(operator.concat, pure=True)
def concat(left: Any, right: Any, /) -> Any:
    kind: Any = type(left)
    if kind in (list, tuple, str, bytes, deque):
        return kind.__add__(left, right)
    if hasattr(kind, "__getitem__"):
        untraceable("operator.concat of a type whose C slots Python cannot see")
    raise TypeError(f"'{type_name(type(left))}' object can't be concatenated")


@replaces(operator.length_hint, pure=True)
def length_hint(target: Any, default: Any = 0, /) -> Any:
    default = as_size(default)
    if hasattr(type(target), "__len__"):
        try:
            return len(target)
        except TypeError:
            pass
    methods = [vars(cls)["__length_hint__"] for cls in type(target).__mro__ if "__length_hint__" in vars(cls)]
    if not methods:
        return default
    if type(methods[0]) not in (FunctionType, MethodDescriptorType):
        untraceable("`__length_hint__` is not a plain method")
    try:
        hint = methods[0](target)
    except TypeError:
        return default
    if hint is NotImplemented:
        return default
    if not isinstance(hint, int):
        raise wrong_result(type(target), "__length_hint__", "an int", hint)
    if hint < 0:
        raise ValueError(f"{qualified_name(type(target))}.__length_hint__() must return a non-negative int")
    return int.__index__(hint)


@replaces(_KEY_WRAPPER)
class KeyWrapper:
    """As in C, one type is both the key function and the keys that it makes."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, compare: Comparison, obj: Any = None) -> None:
        self._compare = compare
        self.obj = obj

    def __call__(self, obj: Any) -> KeyWrapper:
        return KeyWrapper(self._compare, obj)


def _key_comparison(holds: Comparison) -> Comparison:
    def comparison(self: KeyWrapper, other: Any, /) -> Any:
        if type(other) is not type(self):
            raise TypeError("other argument must be K instance")
        return holds(self._compare(self.obj, other.obj), 0)

    return comparison


for _name, _holds in COMPARISONS.items():
    setattr(KeyWrapper, _name, _key_comparison(_holds))


@replaces(functools.cmp_to_key)
def cmp_to_key(mycmp: Comparison) -> KeyWrapper:
    return KeyWrapper(mycmp)
