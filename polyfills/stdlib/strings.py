"""Joining and formatting. C parses the template; we look values up and convert them."""

import operator
import re
from collections import deque
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any

from polyfills.naming import qualified_name, type_name
from polyfills.registry import untraceable
from polyfills.stdlib._support import as_double, folded, iterate, replaces

_string = import_module("_string")

_PERCENT_FIELD = re.compile(r"%(?:\(([^()]*)\))?([-+ #0]*\d*(?:\.\d*)?)[hlL]?([sradiuoxXeEfFgGc])")
_NOT_MAPPINGS = (tuple, str, deque)  # though they have `__getitem__`
_DEEPEST_SPEC = 2
_CONVERSIONS: dict[str, Callable[[object], str]] = {"s": str, "r": repr, "a": ascii}


def _copied(text: str, may_be_whole: bool) -> str:
    """The characters of a `str` subclass. Where they are the whole result, C returns the object itself."""
    if may_be_whole:
        untraceable("formatting that may give an instance of a subclass of str")
    return str.__str__(text)


def _template(text: str, marker: str) -> str:
    return text if type(text) is str else _copied(text, marker not in str.__str__(text))


@folded
def _join(separator: str, parts: tuple[str, ...]) -> str:
    return separator.join(parts)


@replaces(str.join, pure=True)
def join(self: str, iterable: Iterable[Any], /) -> str:
    parts = list(iterate(iterable, "can only join an iterable"))
    for position, part in enumerate(parts):
        if type(part) is not str:
            if not issubclass(type(part), str):
                raise TypeError(f"sequence item {position}: expected str instance, {type_name(type(part))} found")
            parts[position] = str.__str__(part)
    return _join(str.__str__(self), tuple(parts))


@folded
def _parse_braces(template: str) -> tuple[Any, ...] | None:
    """Rows of literal, argument, path from it, spec and conversion; `None` if malformed."""
    rows = []
    try:
        for literal, field, spec, conversion in _string.formatter_parser(template):
            if conversion not in (None, *_CONVERSIONS):
                return None
            first, path = (None, ()) if field is None else _string.formatter_field_name_split(field)
            rows.append((literal, first, tuple(path), spec, conversion))
    except ValueError:
        return None
    return tuple(rows)


class _BraceFormatter:
    """One call of `format` or `format_map`: nested specs share its field numbering."""

    def __init__(self, positional: tuple[Any, ...] | None, named: Any) -> None:
        self.positional = positional
        self.named = named
        self.next_automatic = 0
        self.is_manual = False

    def render(self, template: str, depth: int = 1) -> str:
        if depth > _DEEPEST_SPEC:
            raise ValueError("Max string recursion exceeded")
        rows = _parse_braces(template)
        if rows is None:
            untraceable("a malformed format string")
        text = ""
        for literal, first, path, spec, conversion in rows:
            text += literal
            if first is None:
                continue
            value = self.argument(first)
            for is_attribute, step in path:
                value = getattr(value, step) if is_attribute else value[step]
            if conversion is not None:
                value = _CONVERSIONS[conversion](value)
            part = format(value, self.render(spec, depth + 1) if "{" in spec else spec)
            text += part if type(part) is str else _copied(part, not text)
        return text

    def argument(self, field: int | str) -> Any:
        if isinstance(field, int):
            if self.next_automatic:
                raise ValueError("cannot switch from automatic field numbering to manual field specification")
            self.is_manual = True
        elif field:
            return self.named[field]
        else:
            if self.is_manual:
                raise ValueError("cannot switch from manual field specification to automatic field numbering")
            field = self.next_automatic
            self.next_automatic += 1
        if self.positional is None:
            raise ValueError("Format string contains positional fields")
        if field >= len(self.positional):
            raise IndexError(f"Replacement index {field} out of range for positional args tuple")
        return self.positional[field]


@replaces(str.format, pure=True)
def format_(self: str, /, *args: Any, **kwargs: Any) -> str:
    return _BraceFormatter(args, kwargs).render(_template(self, "{"))


@replaces(str.format_map, pure=True)
def format_map(self: str, mapping: Any, /) -> str:
    return _BraceFormatter(None, mapping).render(_template(self, "{"))


@folded
def _parse_percents(template: str) -> tuple[tuple[Any, ...], str] | None:
    """Rows of literal, key, flags and conversion, then the last literal; `None` if unusual."""
    rows = []
    literal, position = "", 0
    while (start := template.find("%", position)) >= 0:
        literal += template[position:start]
        if template.startswith("%%", start):
            literal, position = literal + "%", start + 2
        elif field := _PERCENT_FIELD.match(template, start):
            rows.append((literal, *field.groups()))
            literal, position = "", field.end()
        else:
            return None
    if len({key is None for _, key, _, _ in rows}) > 1:
        return None
    return tuple(rows), literal + template[position:]


@folded
def _percent_constant(field: str, value: object, place: int | str | None) -> str:
    """An error names the `place` of the value: its index, its key, or nothing if it stands alone."""
    if isinstance(place, str):
        return f"%({place}){field}" % {place: value}
    return f"%{field}" % value if place is None else f"{'%s' * place}%{field}" % (*[""] * place, value)


def _percent_field(value: Any, flags: str, conversion: str, before: str, place: int | str | None) -> str:
    kind = type(value)
    if conversion in "sra":
        text = _CONVERSIONS[conversion](value)
        if type(text) is not str:
            text = _copied(text, not before)
        value, conversion = text, "s"
        if not flags:
            return text  # unread, so that a tracer need not know its characters
    elif value is None or kind in (int, float, str):
        pass
    elif conversion in "eEfFgG" and (hasattr(kind, "__float__") or hasattr(kind, "__index__")):
        value = as_double(value)
    elif issubclass(kind, int):
        value = int.__index__(value)
    elif conversion in "diu" and hasattr(kind, "__int__"):
        value = int(value)
    elif hasattr(kind, "__index__"):
        value = operator.index(value)
    else:
        untraceable(f"%{conversion} of a {kind.__name__}")
    return _percent_constant(flags + conversion, value, place)


@replaces(str.__mod__, pure=True)
def percent(self: str, values: Any, /) -> str:
    parsed = _parse_percents(_template(self, "%"))
    if parsed is None:
        untraceable("a % template that is malformed, has a * or mixes keys with positions")
    rows, tail = parsed
    kind = type(values)
    is_mapping = hasattr(kind, "__getitem__") and not issubclass(kind, _NOT_MAPPINGS)
    is_tuple = issubclass(kind, tuple)
    given = list(tuple.__iter__(values)) if is_tuple else [values]
    text = ""
    for index, (literal, key, flags, conversion) in enumerate(rows):
        if key is None and index == len(given):
            raise TypeError(f"not enough arguments for format string (got {len(given)})")
        if key is not None and not is_mapping:
            raise TypeError(f"format requires a mapping, not {qualified_name(kind)}")
        value, place = (given[index], index if is_tuple else None) if key is None else (values[key], key)
        text += literal
        text += _percent_field(value, flags, conversion, text, place)
    if len(rows) < len(given) and not is_mapping:
        counts = f"required {len(rows)}, got {len(given)}"
        raise TypeError(f"not all arguments converted during string formatting ({counts})")
    return text + tail
