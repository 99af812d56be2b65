"""Runs a polyfill beside its original, and reports the first difference that a caller could see."""

import copy
import itertools
import re
import reprlib
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from types import CellType, FunctionType, ModuleType
from typing import Any

from polyfills.naming import name_of
from polyfills.registry import lookup, original_of

Arguments = tuple[Any, ...]

_ITEM_LIMIT = 200  # how far an iterator is followed, since it may never end
_ADDRESS = re.compile(r"\b0x[0-9a-fA-F]{6,}\b")

_abbreviate = reprlib.Repr(maxstring=300, maxother=300, maxtuple=20, maxlist=20, maxdict=20)


class Keywords(dict[str, Any]):
    """The keyword arguments of an example, as its last item: `([2, 1], Keywords(reverse=True))`."""


def verify(original: object, examples: Iterable[Arguments | Callable[[], Arguments]]) -> None:
    """Check that the polyfill registered for `original` behaves as `original` does.

    Each side gets its own deep copy of an example. Where that is not possible or not faithful,
    give a function that builds the tuple; it is called once for each side.

    Raises:
        AssertionError: At the first difference in result, aliasing, exception, warnings or state
            of the arguments. A returned iterator is compared a step at a time.
        LookupError: If `original` has no polyfill.
    """
    substitution = lookup(original)
    if substitution is None:
        raise LookupError(f"{name_of(original)} has no polyfill")
    for index, example in enumerate(examples):
        for_original, for_polyfill = _two_copies(example)
        shown = _abbreviate.repr(for_original)
        expected = _observe(substitution.original, for_original)
        actual = _observe(substitution.traceable, for_polyfill)
        for wanted, got in zip(expected, actual, strict=True):
            if wanted != got:
                raise AssertionError(
                    f"the polyfill for {name_of(original)} differs in {wanted.aspect}\n"
                    f"  example {index}: {shown}\n"
                    f"  original: {wanted.text}\n"
                    f"  polyfill: {got.text}"
                    + ("\n  (they differ in aliasing or detail)" if wanted.text == got.text else "")
                )


def split_keywords(example: Arguments) -> tuple[Arguments, dict[str, Any]]:
    """Separate an example into positional and keyword arguments."""
    if example and isinstance(example[-1], Keywords):
        return example[:-1], dict(example[-1])
    return example, {}


class _CountingIterator(Iterator[Any]):
    """One side's view of an iterator that cannot be copied. Its state is how far it has got."""

    def __init__(self, items: Iterator[Any]) -> None:
        self._items = items
        self._requests = 0

    def __next__(self) -> Any:
        self._requests += 1
        return next(self._items)

    def __getstate__(self) -> int:
        return self._requests

    def __repr__(self) -> str:
        return f"<iterator after {self._requests} steps>"


def _two_copies(example: Arguments | Callable[[], Arguments]) -> tuple[Arguments, Arguments]:
    if callable(example):
        return example(), example()
    if not isinstance(example, tuple):
        raise TypeError(f"an example must be a tuple of arguments, got {example!r}")
    memos: list[dict[int, Any]] = [{}, {}]  # one a side, to keep the aliasing between arguments
    for argument in example:
        for memo, duplicate in zip(memos, _duplicates(argument, memos), strict=True):
            memo[id(argument)] = duplicate
    first, second = (tuple(memo[id(argument)] for argument in example) for memo in memos)
    return first, second


def _duplicates(argument: object, memos: list[dict[int, Any]]) -> list[Any]:
    sizes = [len(memo) for memo in memos]
    try:
        with warnings.catch_warnings(action="ignore"):
            return [copy.deepcopy(argument, memo) for memo in memos]
    except TypeError, RuntimeError, copy.Error:
        for memo, size in zip(memos, sizes, strict=True):
            while len(memo) > size:  # forget the half-made copies
                memo.popitem()
    if isinstance(argument, Iterator):
        return [_CountingIterator(items) for items in _replays(argument)]
    return [argument, argument]


def _replays(source: Iterator[Any]) -> list[Iterator[Any]]:
    """Like `itertools.tee`, but both branches also see the exception that ends the source."""

    def steps() -> Iterator[tuple[Any, Exception | None]]:
        try:
            for item in source:
                yield item, None
        except Exception as error:
            yield None, error

    def replay(branch: Iterator[tuple[Any, Exception | None]]) -> Iterator[Any]:
        for item, error in branch:
            if error is not None:
                raise error
            yield item

    return [replay(branch) for branch in itertools.tee(steps())]


@dataclass(frozen=True)
class _Observation:
    aspect: str
    tokens: list[object]
    text: str = field(compare=False)


def _observe(function: Callable[..., Any], example: Arguments) -> Iterator[_Observation]:
    args, kwargs = split_keywords(example)
    outcome = _Outcome(lambda: function(*args, **kwargs))
    yield from outcome.observations(example, "")
    iterator = outcome.value
    if isinstance(iterator, Iterator):
        for step in range(_ITEM_LIMIT):
            outcome = _Outcome(iterator.__next__)
            yield from outcome.observations(example, f" at item {step}")
            if outcome.error is not None:
                break


class _Outcome:
    """What came of running one step."""

    def __init__(self, step: Callable[[], Any]) -> None:
        self.value: Any = None
        self.error: Exception | None = None
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                self.value = step()
            except Exception as error:
                self.error = error
        self.warnings: list[object] = [(each.category, str(each.message)) for each in caught]

    def observations(self, example: Arguments, when: str) -> Iterator[_Observation]:
        shown = _abbreviate.repr(self.value)
        if self.error is None:
            yield _Observation(f"its exception{when}", [], f"returned {shown}")
        else:
            yield _Observation(f"its exception{when}", _error(self.error), f"raised {self.error!r}")
        yield _Observation(f"its warnings{when}", self.warnings, repr(self.warnings))

        # The arguments are numbered first, so that the result's tokens show which ones it holds.
        snapshot = _Snapshot()
        arguments = snapshot.tokens(example, drain=False)
        if isinstance(self.value, Iterator) and not when:
            result: list[object] = [Iterator, snapshot.number_of(self.value)]
        else:
            result = snapshot.tokens(self.value, drain=True)
        aspect = f"its mutation of the arguments{when}"
        yield _Observation(aspect, arguments, _abbreviate.repr(example))
        yield _Observation(f"its result{when}", result, shown)


def _error(error: Exception) -> list[object]:
    return [type(error), _ADDRESS.sub("0x", str(error))]


class _Snapshot:
    """Spells object graphs as flat token lists, equal when types, values, order and aliases are."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[int, object]] = {}  # holds each object, to keep its id taken

    def number_of(self, value: object) -> int | None:
        return self._seen[id(value)][0] if id(value) in self._seen else None

    def tokens(self, root: object, *, drain: bool) -> list[object]:
        tokens: list[object] = []
        pending = [root]
        while pending:
            value = pending.pop()
            kind = type(value)
            if kind in (float, complex):
                tokens.append((kind, repr(value)))  # tells -0.0 from 0.0, and lets nan equal nan
            elif kind in (type(None), bool, int, str, bytes) or isinstance(value, type | ModuleType):
                tokens.append((kind, value))
            elif id(value) in self._seen:
                tokens.append(("alias", self.number_of(value)))
            else:
                if not isinstance(value, tuple | frozenset | range):
                    self._seen[id(value)] = len(self._seen), value
                label, parts = _drained(value) if drain and hasattr(kind, "__next__") else _parts(value)
                tokens.append((label, len(parts)))
                pending.extend(reversed(parts))
        return tokens


def _drained(iterator: Any) -> tuple[object, list[Any]]:
    items: list[Any] = []
    try:
        items.extend(itertools.islice(iterator, _ITEM_LIMIT))
    except Exception as error:
        items.append(_error(error))
    return Iterator, items


def _parts(value: Any) -> tuple[object, list[Any]]:
    """Take an object apart into a label to compare and the objects that it holds."""
    kind = type(value)
    if kind in (tuple, list):
        return kind, list(value)
    if kind is dict:
        return kind, list(value.items())
    if kind is deque:
        return kind, [value.maxlen, *value]
    if kind in (set, frozenset):
        return kind, sorted(value, key=lambda item: _ADDRESS.sub("0x", repr(item)))
    if kind is FunctionType:
        return value.__code__, list(value.__closure__ or ())
    if kind is CellType:
        return kind, [] if value == CellType() else [value.cell_contents]
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return (kind, value.dtype, value.shape, value.device, value.requires_grad), [value.tolist()]
    return original_of(kind) or kind, _state(value)


def _state(value: Any) -> list[Any]:
    """Read the state of an arbitrary object as pickle would, or else as it prints."""
    try:
        with warnings.catch_warnings(action="ignore"):
            recipe = value.__reduce_ex__(4)
    except TypeError, RuntimeError:
        return [_ADDRESS.sub("0x", repr(value))]
    if isinstance(recipe, str):
        return [recipe]
    _, arguments, *rest = recipe
    arguments = tuple(original_of(argument) or argument for argument in arguments)
    return [arguments, *rest[:1], *(list(items or ()) for items in rest[1:3])]
