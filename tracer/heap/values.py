"""The kinds of value that a capture computes with.

Constants stand for themselves, and so do tuples and slices of values. An `Input` is an outside
value that nothing has looked at yet. The rest are here.
"""

import enum
import operator
import re
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Final, NamedTuple, TypeGuard

import numpy
import torch

from tracer.facts.inputs import Input
from tracer.lowering.steps import Scope

type Scalar = "int | float | complex | str | bytes | numpy.generic | None"
type Descriptor = "types.GetSetDescriptorType | types.MemberDescriptorType"
type TorchSetting = "torch.dtype | torch.device | torch.layout | torch.memory_format | torch.finfo | torch.iinfo"
type Definition = "type | types.ModuleType | types.CodeType | types.UnionType | Scope | Callable[..., object]"
type Static = (
    "Scalar | Definition | Descriptor | TorchSetting | enum.Enum | range | re.Pattern[Any] | types.EllipsisType"
)
"""Real objects that stand for themselves."""

type Value = "Input | Obj | Bound | Sym | Identity | tuple[Value, ...] | slice | Static"


class _Sentinel(enum.Enum):
    MISSING = enum.auto()


MISSING: Final = _Sentinel.MISSING
NOT_IMPLEMENTED: Final[Value] = NotImplemented
OUTSIDE: Final = -1


def is_class(value: object) -> TypeGuard[type]:
    """Unlike `isinstance`, this asks the value nothing."""
    return issubclass(type(value), type)


@dataclass(eq=False, repr=False, slots=True)
class Obj:
    """An object with identity. It has a `source` if it existed before the capture."""

    cls: type
    born: int  # the step that made it
    data: Any = None  # what its C base type holds: for a container, a real one of values
    source: Input | None = None
    attrs: Obj | None = None  # its `__dict__`
    members: dict[str, Value] | None = None  # its slots, and other fields that C holds
    items_seen: dict[Value, Value] | None = None  # by key or index, while `data` is unread
    writes: Writes | None = None
    owner: Obj | type | None = None  # the new object or the class whose `__dict__` this is


class Writes:
    """The writes to one outside object, in order."""

    __slots__ = ("entries", "removals")

    def __init__(self) -> None:
        self.entries: dict[object, tuple[str, tuple[Value, ...]]] = {}
        self.removals = 0

    def add(self, method: str, args: tuple[Value, ...], key: object = MISSING) -> None:
        """Note a write. A store to `key` replaces the last, unless the layout changed since."""
        if key is MISSING:
            self.removals += 1
            self.entries[self.removals] = (method, args)
        else:
            self.entries[self.removals, method, key] = (method, args)


class TensorValue(Obj):
    __slots__ = ("base", "is_new_leaf", "is_recast", "may_be", "meta", "node", "viewed", "views", "written_at")

    def __init__(self, cls: type, born: int, source: Input | None = None) -> None:
        super().__init__(cls, born, None, source)
        self.meta: Any = None  # for an input, None until its metadata is needed and guarded
        self.node: Any = None
        self.base: TensorValue | None = None  # the tensor whose memory it shares
        self.viewed: TensorValue | None = None  # the one whose autograd history it shares
        self.views: tuple[TensorValue, ...] = ()
        self.may_be: TensorValue | None = None  # the very same object, if that has the strides that were predicted
        self.is_new_leaf = False  # whether the graph has made it require grad
        self.is_recast = False  # whether it is another Python object than its node gives, as `as_subclass` makes
        self.written_at = OUTSIDE  # the last step that changed its memory


class Reading(Obj):
    """A number that the graph computes, from the values in tensors. Python that needs to know it breaks the graph."""

    __slots__ = ("node",)

    def __init__(self, cls: type, born: int, node: Any) -> None:
        super().__init__(cls, born)
        self.node = node


class Opaque:
    """The class of a Reading that can only be passed on."""


class IntOrFloat(Opaque):
    """The class of a Reading that is one of the two, as the data decides."""


class Cursor(Obj):
    """An iterator over a builtin container. Its `data` is a real one over that container's."""

    __slots__ = ("is_exhausted", "maker", "origin", "size", "taken")

    def __init__(self, cls: type, born: int, data: Any, maker: Any, origin: Value) -> None:
        super().__init__(cls, born, data)
        self.maker: Callable[[Any], Any] = maker  # `maker(origin)` makes the real thing
        self.origin = origin
        self.size = 0 if type(origin) is range else operator.length_hint(data)  # of the container, at the start
        self.taken = 0
        self.is_exhausted = False


class Deferred(Obj):
    """A string that is only worked out if it is needed, such as the `repr` of a tensor.

    Python that looks at it fixes the numbers in it. If it has an `obstacle`, that breaks the graph.
    """

    __slots__ = ("args", "function", "obstacle", "operations")

    def __init__(
        self, born: int, function: Callable[..., str], args: tuple[Value, ...], obstacle: str | None, after: int = 0
    ) -> None:
        super().__init__(str, born)
        self.function = function
        self.args = args
        self.obstacle = obstacle
        self.operations = after  # how many the graph had by then


@dataclass(eq=False, repr=False, slots=True)
class Bound:
    """A method, Python's or C's, with the object that it was taken from."""

    function: Value
    owner: Value
    source: Input | None = None


class Recipe(NamedTuple):
    operator: Callable[..., Any]
    operands: Sequence[Value]


class Sym:
    """An int or float that differs between calls. The guard computes it, in Python."""

    __slots__ = ("is_size", "recipe", "source", "symint")

    def __init__(self, source: Input, recipe: Recipe | None = None, symint: torch.SymInt | None = None) -> None:
        self.source = source
        self.recipe = recipe  # if torch can follow it too
        self.symint = symint
        self.is_size = symint is not None


@dataclass(eq=False, repr=False, slots=True)
class Identity:
    """The `id` or the default `hash` of a value: an int that can only be compared."""

    function: Callable[[Any], int]
    of: Value
