"""Copies a frontend's tree into real containers around opaque leaves, so that an engine can run on it for real."""

import functools
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from types import NoneType
from typing import Any, NoReturn, Protocol

BUILT_IN_NODES = (dict, list, tuple, OrderedDict, defaultdict, deque)
MAX_DEPTH = 100  # deeper trees, and cyclic ones, are left to be traced

_BASE_TYPE_FLAG = 1 << 10


class NotStatic(Exception):
    """The work cannot be done for real, and has had no effect. It is traced instead."""


class Hole:
    """Stands, inside a real tree or spec, for a frontend's value."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __call__(self) -> NoReturn:  # only a callable can be a `default_factory`
        raise AssertionError("a hole was called")


class NodeReader(Protocol):
    """Reads a container that is a frontend's value, and guards what it reads. Any method may decline by raising."""

    def children(self, sequence: Any, /) -> Iterable[Any]:
        """The values in a list, deque or tuple."""

    def entries(self, mapping: Any, /) -> Iterable[tuple[object, Any]]:
        """Each real key with its value, in the order of `dict.items`."""

    def key_order(self, ordered_dict: Any, /) -> Iterable[object]:
        """The real keys in the order of iteration, which `move_to_end` sets apart from that of `entries`."""

    def setting(self, node: Any, name: str, /) -> Any:
        """The real `maxlen` or `default_factory`."""


class TreeReader(NodeReader, Protocol):
    def node_type(self, value: Any, /) -> type | None:
        """The class of a built-in node, or None for a leaf."""

    def remember(self, copy: Any, node: Any, /) -> object:
        """Note which value a container was copied from, since an engine can return a subtree."""


def skeleton_of(reader: TreeReader, tree: Any, depth: int = 0) -> Any:
    """The whole tree, with a `Hole` for each leaf."""
    cls = reader.node_type(tree)
    if cls is None:
        return Hole(tree)
    if depth > MAX_DEPTH:
        raise NotStatic
    copy = copy_node(reader, tree, cls, functools.partial(skeleton_of, reader, functools.Placeholder, depth + 1))
    if copy is not None:
        reader.remember(copy, tree)
    return copy


def copy_node(reader: NodeReader, node: Any, cls: Any, copy_child: Callable[[Any], object] = Hole) -> Any:
    """One level: a built-in node, a namedtuple or a structseq, made without any constructor of the user's."""
    if cls is NoneType:
        return None
    if issubclass(cls, dict):
        mapping: Any = cls(reader.setting(node, "default_factory")) if cls is defaultdict else cls()
        for key, child in reader.entries(node):
            mapping[key] = copy_child(child)
        for key in reader.key_order(node) if cls is OrderedDict else ():
            mapping.move_to_end(key)
        return mapping
    children = list(map(copy_child, reader.children(node)))
    if cls is list:
        return children
    if cls is deque:
        return deque(children, reader.setting(node, "maxlen"))
    is_structseq = not cls.__flags__ & _BASE_TYPE_FLAG  # a class written in Python can be subclassed
    return cls(children) if is_structseq else tuple.__new__(cls, children)


def is_plain_namedtuple_class(cls: Any) -> bool:
    """Whether calling a class runs only the code that `collections.namedtuple` generated."""
    is_generated = str(getattr(cls.__new__, "__module__", "")).startswith("namedtuple_")
    return is_generated and cls.__init__ is object.__init__ and type(cls) is type
