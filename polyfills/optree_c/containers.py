"""Takes one level of a container apart, and puts one together."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Sequence
from typing import Any

from polyfills.optree_c.conversions import as_tuple
from polyfills.optree_c.kinds import (
    CUSTOM,
    DEFAULTDICT,
    DEQUE,
    DICT,
    FROZENDICT,
    LIST,
    NAMEDTUPLE,
    NONE,
    ORDEREDDICT,
    SORTED_KINDS,
    STRUCTSEQUENCE,
    TUPLE,
)
from polyfills.optree_c.node import Node
from polyfills.optree_c.node_types import registration_of
from polyfills.registry import untraceable


def open_built_in(obj: Any, kind: int, sort_keys: bool) -> tuple[Any, Sequence[Any], Any, Any]:
    """Return `(container, keys, metadata, original_keys)`; the children are `container[key]`."""
    if kind in (LIST, TUPLE):
        return obj, range(len(obj)), None, None
    if kind in SORTED_KINDS:
        original_keys = list(obj)
        keys = sorted_keys(original_keys) if sort_keys else list(original_keys)
        return obj, keys, (obj.default_factory, keys) if kind == DEFAULTDICT else keys, original_keys
    if kind == ORDEREDDICT:
        keys = stored_keys(obj)
        return obj, keys, keys, None
    if kind == NONE:
        return (), (), None, None
    if kind == DEQUE:
        return list(obj), range(len(obj)), obj.maxlen, None
    items = as_tuple(obj)
    if kind == NAMEDTUPLE and len(items) != len(type(obj)._fields):
        untraceable("a namedtuple has more or fewer items than fields")  # no state can say so
    return items, range(len(items)), type(obj), None


def open_custom(obj: Any, namespace: str) -> tuple[Any, Any, Any]:
    """Call a registered flatten function, and return `(children, metadata, entries or None)`."""
    cls = type(obj)
    parts = as_tuple(registration_of(cls, namespace).flatten_func(obj))
    if len(parts) == 2:
        return parts[0], parts[1], None
    if len(parts) != 3:
        raise bad_flatten_function(cls, f"should return a 2- or 3-tuple, got {len(parts)}")
    return parts


def checked_entries(cls: type, entries: Any, num_children: int) -> tuple[Any, ...] | None:
    """Return a custom node's path entries as a spec holds them, if there is one for each child."""
    if entries is None:
        return None
    items = as_tuple(entries)
    if len(items) != num_children:
        raise bad_flatten_function(
            cls, f"returned inconsistent number of children ({num_children}) and number of entries ({len(items)})"
        )
    return entries if issubclass(type(entries), tuple) else items


def bad_flatten_function(cls: type, complaint: str) -> RuntimeError:
    return RuntimeError(f"PyTree custom flatten function for type {cls!r} {complaint}.")


def assemble(node: Node, children: list[Any], namespace: str) -> Any:
    """Build the container that a node stands for. It may be `children` itself."""
    kind, _, metadata, _, custom_type, _, _, original_keys = node
    if kind == LIST:
        return children
    if kind == TUPLE:
        return tuple(children)
    if kind == DICT:
        return _in_original_order(original_keys, metadata, children)
    if kind == CUSTOM:
        return registration_of(custom_type, namespace).unflatten_func(metadata, tuple(children))
    if kind == NAMEDTUPLE:
        return metadata(*children)
    if kind == ORDEREDDICT:
        return OrderedDict(zip(metadata, children, strict=True))
    if kind == DEFAULTDICT:
        return defaultdict(metadata[0], _in_original_order(original_keys, metadata[1], children))
    if kind == FROZENDICT:
        return frozendict(_in_original_order(original_keys, metadata, children))
    if kind == DEQUE:
        return deque(children, maxlen=metadata)
    if kind == STRUCTSEQUENCE:
        return metadata(tuple(children))
    return None


def _in_original_order(original_keys: Any, keys: list[Any], values: list[Any]) -> dict[Any, Any]:
    mapping = dict.fromkeys(original_keys)
    mapping.update(zip(keys, values, strict=True))
    return mapping


def stored_keys(mapping: Any) -> list[Any]:
    """The keys as C sees them: it reads an OrderedDict as a dict, and so misses `move_to_end`."""
    return list(mapping if type(mapping) is frozendict else dict.keys(mapping))


def sorted_keys(keys: Any) -> list[Any]:
    """Sort keys by value; failing that, by type name and then value; failing that, not at all."""
    for sort_key in (None, _type_name_then_value):
        try:
            return sorted(keys, key=sort_key)
        except TypeError:
            pass
    return list(keys)


def _type_name_then_value(key: object) -> tuple[str, object]:
    cls = type(key)
    return f"{cls.__module__}.{cls.__qualname__}", key


def has_exactly(mapping: dict[Any, Any], keys: list[Any]) -> bool:
    if len(mapping) != len(keys):
        return False
    for key in keys:  # noqa: SIM110 - a generator could not be resumed after a graph break
        if key not in mapping:
            return False
    return True


def key_mismatch(expected: list[Any], mapping: dict[Any, Any]) -> str:
    """Start the error message for a mapping that does not have exactly the expected keys."""
    found = sorted_keys(stored_keys(mapping))
    missing = sorted_keys(set(expected) - set(mapping))
    extra = sorted_keys(set(mapping) - set(expected))
    message = f"dictionary key mismatch; expected key(s): {expected!r}, got key(s): {found!r}"
    if missing:
        message += f", missing key(s): {missing!r}"
    if extra:
        message += f", extra key(s): {extra!r}"
    return message
