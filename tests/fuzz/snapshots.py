"""Describes objects as lines of text, so that two worlds can be compared, aliasing included."""

import collections
import enum
import functools
import itertools
import operator
import re
import types
from collections.abc import Iterator

import optree
import torch

_ATOMS = (int, float, complex, str, bytes, range, slice, types.NoneType, enum.Enum, torch.dtype)
_REDUCIBLE_ITERATORS = (type(iter([])), type(reversed([])), type(iter(range(0))))
_ADDRESS = re.compile(r"0x[0-9a-f]{6,}")
WORLD_NAME = "fuzzed"  # the module of the classes and functions that are looked into


def snapshot(roots):
    """One line for each object that `roots` reaches. It consumes iterators that it cannot read."""
    walk = Walk()
    for name, value in roots.items():
        walk.visit(name, value)
    return walk.lines


def first_difference(expected, actual, agree=operator.eq):
    for plain, compiled in itertools.zip_longest(expected, actual, fillvalue="nothing"):
        if not agree(plain, compiled):
            return f"plain:    {plain}\ncompiled: {compiled}"
    return None


class Walk:
    def __init__(self):
        self.lines = []
        self.seen = {}  # holds each object, so that no id is used twice
        self.storages = {}

    def visit(self, path, value):
        cls = type(value)
        if issubclass(cls, _ATOMS):
            self.lines.append(f"{path} = {cls.__name__} {_ADDRESS.sub('0x', repr(value))}")
            return
        has_identity = not issubclass(cls, (tuple, frozenset, types.MethodType, optree.PyTreeSpec))
        if has_identity and id(value) in self.seen:
            self.lines.append(f"{path} is {self.seen[id(value)][0]}")
            return
        self.seen[id(value)] = (path, value)
        self.lines.append(f"{path} = {cls.__qualname__} {self.summary(path, value)}")
        for name, part in _parts(value):
            self.visit(f"{path}.{name}", part)

    def tensor_summary(self, path, tensor):
        owner = self.storages.setdefault(tensor.untyped_storage().data_ptr(), path) if tensor.numel() else None
        layout = (tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.storage_offset())
        return f"{tensor.tolist()} {layout} grad={tensor.requires_grad, tensor.is_leaf} in {owner}"

    def summary(self, path, value):
        if isinstance(value, torch.Tensor):
            return self.tensor_summary(path, value)
        if isinstance(value, BaseException):
            return _ADDRESS.sub("0x", str(value))
        if isinstance(value, (set, frozenset)):
            members = list(map(repr, value))
            return members if all(type(each) is int for each in value) else sorted(members)
        if isinstance(value, (bytearray, optree.PyTreeSpec)):
            return repr(value)
        if isinstance(value, (type, types.FunctionType, types.BuiltinFunctionType)):
            return value.__qualname__
        return ""


def _parts(value):
    cls = type(value)
    is_ours = getattr(value if cls is type else cls, "__module__", "") == WORLD_NAME
    if isinstance(value, dict):
        for index, (key, item) in enumerate(list(value.items())):
            yield from ((f"key{index}", key), (f"value{index}", item))
    elif isinstance(value, (list, tuple, collections.deque)):
        yield from enumerate(list(value))
    elif cls is types.FunctionType and value.__module__ == WORLD_NAME:
        yield from (("defaults", value.__defaults__), ("kwdefaults", value.__kwdefaults__))
        yield from zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
    elif cls is type and is_ours:
        yield from ((name, each) for name, each in vars(value).items() if name[0] != "_")
    elif cls in _REDUCIBLE_ITERATORS:
        yield "state", value.__reduce__()[1:] if value.__length_hint__() else ()
    elif isinstance(value, Iterator) and not is_ours:
        yield "rest", _drain(value)
    if cls is not type and (is_ours or cls is types.SimpleNamespace):
        yield from list(getattr(value, "__dict__", {}).items())
    yield from _fields(value, is_ours and cls is not type)


_FIELDS = {
    BaseException: ("args", "__cause__", "__context__", "__suppress_context__"),
    collections.deque: ("maxlen",),
    collections.defaultdict: ("default_factory",),
    functools.partial: ("func", "args", "keywords"),
    types.MethodType: ("__func__", "__self__"),
    types.CellType: ("cell_contents",),
}


def _fields(value, has_our_slots):
    names = [name for cls, each in _FIELDS.items() if isinstance(value, cls) for name in each]
    if has_our_slots:
        names += getattr(type(value), "__slots__", ())
    for name in names:
        try:
            yield name, object.__getattribute__(value, name)
        except AttributeError, ValueError:  # an empty slot or cell
            yield name, "<empty>"


def _drain(iterator):
    items = []
    try:
        items.extend(itertools.islice(iterator, 20))
    except Exception as error:
        items.append(error)
    return items
