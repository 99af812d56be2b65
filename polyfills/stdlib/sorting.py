"""`sorted` and `list.sort`.

Which pairs a sort compares, and what it leaves behind when one comparison fails, is up to
its algorithm. So C always does the sorting, of positions: at once where the keys are constants,
and otherwise by telling us, one pair at a time, what it wants compared.
"""

import builtins
from collections.abc import Iterable, Sequence
from typing import Any

from polyfills.registry import untraceable
from polyfills.stdlib._support import AnyFunction, folded, replaces

# Each comparison replays the earlier ones natively, which takes about a second at this length.
_LONGEST_REPLAYED_SORT = 400
_SCALARS = (str, int, float, bool, bytes)


def _is_plain(key: Any) -> bool:
    return all(map(_is_plain, key)) if type(key) is tuple else type(key) in _SCALARS


def _constant_order(keys: tuple[Any, ...], reverse: bool, distinct: bool) -> Sequence[int] | None:
    """The sorted positions, if finding them runs no user code and raises nothing."""
    if not _is_plain(keys) or (distinct and len(set(keys)) < len(keys)):
        return None
    try:
        return tuple(sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse))
    except TypeError:
        return None


@replaces(_constant_order, pure=True)
def _no_constant_order(keys: tuple[Any, ...], reverse: bool, distinct: bool) -> None:
    """A tracer comes here only when it could not fold, so some key is not a constant."""


class _Unanswered(Exception):
    """The replayed sort compared two positions after the last known answer."""


@folded
def _replay(length: int, reverse: bool, answers: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Sort as far as `answers` reach: the order by then, and the next pair to compare, if any."""
    remaining = iter(answers)

    class Position(int):
        def __lt__(self, other: int) -> bool:
            for answer in remaining:
                return answer == "y"
            raise _Unanswered(int(self), int(other))

    order = list(range(length))
    try:
        order.sort(key=Position, reverse=reverse)
    except _Unanswered as question:
        return tuple(order), question.args
    return tuple(order), ()


@folded
def _next_pair(length: int, reverse: bool, answers: str) -> tuple[int, ...]:
    return _replay(length, reverse, answers)[1]


def _order_by_heads(keys: list[Any], reverse: bool) -> Sequence[int] | None:
    """Distinct first members settle the order of tuples, as in `sorted(tensors.items())`."""
    heads = []
    for key in keys:
        if type(key) is not tuple or not key:
            return None
        heads.append(key[0])
    return _constant_order(tuple(heads), reverse, True)


def _sort(items: list[Any], key: AnyFunction | None, reverse: bool) -> None:
    keys = items if key is None else [key(item) for item in items]
    order = _constant_order(tuple(keys), reverse, False) or _order_by_heads(keys, reverse)
    if order is not None:
        items[:] = [items[position] for position in order]
        return
    length = len(items)
    if length > _LONGEST_REPLAYED_SORT:
        untraceable(f"sorting {length} keys that are not constants")
    answers = ""
    try:
        while pair := _next_pair(length, reverse, answers):
            answers += "y" if keys[pair[0]] < keys[pair[1]] else "n"
    finally:
        items[:] = [items[position] for position in _replay(length, reverse, answers)[0]]


@replaces(builtins.sorted, pure=True)
def sorted_(iterable: Iterable[Any], /, *, key: AnyFunction | None = None, reverse: Any = False) -> list[Any]:
    items = list(iterable)
    _sort(items, key, bool(reverse))
    return items


@replaces(list.sort)
def list_sort(self: list[Any], /, *, key: AnyFunction | None = None, reverse: Any = False) -> None:
    reverse = bool(reverse)
    items = list.copy(self)
    list.clear(self)  # Callbacks see an empty list, and what they add to it is dropped.
    try:
        _sort(items, key, reverse)
        if list.__len__(self):
            raise ValueError("list modified during sort")
    finally:
        list.__setitem__(self, slice(None), items)
