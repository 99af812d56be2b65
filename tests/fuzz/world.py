"""What every generated program can see. It is executed afresh for each world, never imported."""

# ruff: noqa: F401
import bisect
import contextlib
import copy
import dataclasses
import enum
import functools
import heapq
import itertools
import math
import operator
import types
from collections import ChainMap, Counter, OrderedDict, defaultdict, deque, namedtuple

import optree
import torch
from torch.utils import _pytree as pytree

log = []
grad_enabled = True
Pair = namedtuple("Pair", "left right")


class Colour(enum.IntEnum):
    RED = 0
    GREEN = 1


@dataclasses.dataclass
class Record:
    size: int
    tags: list = dataclasses.field(default_factory=list)


class Oops(ValueError):
    def __init__(self, code):
        super().__init__("oops", code)
        self.code = code


class Clamped:
    def __get__(self, owner, cls):
        return self if owner is None else getattr(owner, "stored", 0)

    def __set__(self, owner, value):
        owner.stored = min(value, 5)


class Fallback:
    def __get__(self, owner, cls):
        return cls.scale + 10


class Base:
    __match_args__ = ("a", "items")
    scale = 2
    clamped = Clamped()
    fallback = Fallback()

    def __init__(self, a, items=None):
        self.a = a
        self.items = [a, 1] if items is None else items

    @property
    def double(self):
        return self.a * 2

    @double.setter
    def double(self, value):
        self.a = value // 2

    @functools.cached_property
    def cached(self):
        log.append("computed")
        return self.a + 1

    def method(self, x, step=1):
        return (self.a + x * self.scale + step) % 11

    @classmethod
    def make(cls, a):
        return cls(a + cls.scale)

    @staticmethod
    def negate(x):
        return -x

    def __add__(self, other):
        return Base(self.a + other.a) if isinstance(other, Base) else NotImplemented

    def __radd__(self, other):
        return self.a + other

    def __lt__(self, other):
        return self.a < other.a

    def __getitem__(self, index):
        return self.items[index]


class Slotted:
    __slots__ = ("a", "b")

    def __init__(self, a):
        self.a = a


class Stack(list):
    def top(self):
        return self[-1]


class Sparse(dict):
    def __missing__(self, key):
        return len(key)


class Scope:
    def __init__(self, name, swallows=()):
        self.name, self.swallows = name, swallows

    def __enter__(self):
        log.append(("enter", self.name))
        return self.name

    def __exit__(self, kind, error, traceback):
        log.append(("exit", self.name, kind))
        return isinstance(error, self.swallows)


class Countdown:
    def __init__(self, left):
        self.left = left

    def __iter__(self):
        return self

    def __next__(self):
        if self.left <= 0:
            raise StopIteration
        self.left -= 1
        return self.left


@contextlib.contextmanager
def scaled(owner, scale):
    before, owner.scale = owner.scale, scale
    try:
        yield before
    finally:
        owner.scale = before


def helper(x, step=1, *, sign=1):
    return (x + step) * sign


def other_helper(x, step=2, *, sign=1):
    return x - step - sign


def total(*parts, **named):
    return sum(parts) + sum(named.values())


def noted(value):
    log.append(value)
    return value


def check(x):
    if x % 3 == 0:
        raise Oops(x)
    return x


def counter(count):
    def advance(x):
        nonlocal count
        count += 1
        return count + x

    return advance


def accumulate(count):
    try:
        for _ in range(3):
            count += (yield count) or 1
    except Oops as error:
        yield error.code
    return count


def ramp(*shape):
    return torch.arange(float(math.prod(shape))).reshape(shape) - 2


G_int, G_float, G_str = 4, 1.5, "b"
G_list, G_tuple, G_set = [5, 2, 7], (3, 0, 1), {1, 9, 4}
G_dict, G_deque = {"b": 1, "a": 2, "c": 0}, deque([1, 2, 3], maxlen=5)
G_tensor, G_obj, G_slots = ramp(2, 3) / 2, Base(3), Slotted(1)
G_fn, G_iter, G_bytes = counter(0), iter(list(range(12))), bytearray(b"abc")
G_tree = {"b": [1, (2, 3)], "a": Pair(4, None)}
G_record, G_weight = Record(2), ramp(3, 3).requires_grad_()

given = types.SimpleNamespace(
    n=2,
    m=5,
    r=0.25,
    s="a",
    xs=[1, 2, 3],
    ys=[4, 0, 6, 2],
    d={"a": 3, "b": 4},
    t=ramp(2, 3),
    u=ramp(2, 3) * 3,
    o=Base(1),
    p=Base(2),
    f=helper,
)
