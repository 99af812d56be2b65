"""The C functions of `bisect`."""

import bisect
import operator
from types import MappingProxyType
from typing import Any

from polyfills.naming import type_name
from polyfills.registry import untraceable
from polyfills.stdlib._support import AnyFunction, Comparison, as_count, as_size, replaces

_MAPPINGS = (dict, MappingProxyType)


def _register(side: str, goes_before: Comparison) -> None:
    @replaces(getattr(bisect, f"bisect_{side}"), pure=True)
    def locate(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: AnyFunction | None = None) -> int:
        if isinstance(a, _MAPPINGS) or not hasattr(type(a), "__getitem__"):
            untraceable("bisecting something that is not a sequence")
        low = as_count(lo, "lo")
        if hi is not None and not hasattr(type(hi), "__index__"):
            raise TypeError(f"argument should be integer or None, not '{type_name(type(hi))}'")
        high = -1 if hi is None else as_size(hi)
        if high == -1:
            high = len(a)
        while low < high:
            middle = (low + high) // 2
            if goes_before(x, a[middle] if key is None else key(a[middle])):
                high = middle
            else:
                low = middle + 1
        return low

    @replaces(getattr(bisect, f"insort_{side}"))
    def insert(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: AnyFunction | None = None) -> None:
        position = locate(a, x if key is None else key(x), lo, hi, key=key)
        a.insert(position, x)


_register("left", lambda new, old: not old < new)
_register("right", operator.lt)
