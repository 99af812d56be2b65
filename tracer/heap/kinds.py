"""How the heap treats the instances of each real type."""

import collections
import enum
import re
import types
from typing import Any

import numpy
import torch

from polyfills import registry
from tracer import internals
from tracer.lowering.steps import Scope, is_our_module

_HEAP_TYPE = 1 << 9
IMMUTABLE_TYPE = 1 << 8

InstanceMethod = registry.InstanceMethod
METHOD_DESCRIPTORS = frozenset({types.MethodDescriptorType, types.WrapperDescriptorType})
FIELD_DESCRIPTORS = frozenset({types.GetSetDescriptorType, types.MemberDescriptorType})
BOUND_METHODS = {types.MethodType, types.BuiltinMethodType, types.MethodWrapperType, type(re.compile("").sub)}
TupleGetter = type(vars(collections.namedtuple("_", "field"))["field"])

SCALARS = frozenset({int, float, bool, str, bytes, complex, type(None)})
VARYING_NUMBERS = frozenset({int, float, numpy.float64})
"""Those that become symbolic when they change between calls."""

SINGLETONS = frozenset(
    {bool, type(None), type(...), type(NotImplemented), types.CodeType, types.ClassMethodDescriptorType, Scope}
    | {torch.dtype, torch.layout, torch.memory_format, torch.qscheme}
    | {sentinel, TupleGetter, *METHOD_DESCRIPTORS, *FIELD_DESCRIPTORS}
)
"""Immutable, and guarded by identity."""

EQUATABLE = frozenset({int, str, bytes, torch.device, re.Pattern})
"""Immutable, and guarded by `==`."""

PRINTABLE = frozenset({float, complex, range, torch.finfo, torch.iinfo, types.UnionType, types.GenericAlias})
"""Immutable, and guarded by `repr` too, since `==` overlooks a difference."""

ATOMS = SINGLETONS | EQUATABLE | PRINTABLE
"""Constants whose methods run no Python and read nothing that can change."""

_PINNED_BASES = (type, enum.Enum, internals.OperatorBase, internals.OpOverloadPacket)

CONTAINERS = (collections.OrderedDict, dict, list, tuple, set, frozenset, collections.deque)
DICT_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))


def is_pinned(cls: type) -> bool:
    """Whether instances stand for themselves, although they have attributes that can change."""
    if issubclass(cls, types.ModuleType):  # we could not look at one with a hook without its noticing
        return type(cls.__getattribute__) is types.WrapperDescriptorType
    return issubclass(cls, _PINNED_BASES)


def is_fixed_for_good(real: object) -> bool:
    """Whether an object is ours and holds no state, so that it stands for itself."""
    return is_our_function(real) and not real.__closure__  # type: ignore[attr-defined]


def is_foreign_scalar(cls: type) -> bool:
    """NumPy's numbers, and the enums of pybind11: immutable, with all their methods in C."""
    if type(cls).__module__ == "pybind11_builtins":
        return "__members__" in vars(cls)
    return cls.__module__ == "numpy" and issubclass(cls, (numpy.number, numpy.bool_))


class TensorKind(enum.Enum):
    PLAIN = enum.auto()
    OVERRIDING = enum.auto()  # with a `__torch_function__`
    WRAPPER = enum.auto()
    OTHER = enum.auto()  # with a `__torch_dispatch__`, and no way to take it apart


def tensor_kind(cls: type[Any]) -> TensorKind:
    if cls.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return TensorKind.WRAPPER if is_wrapper(cls) else TensorKind.OTHER
    is_plain = cls is torch.Tensor or cls.__torch_function__ is internals.disabled_torch_function
    return TensorKind.PLAIN if is_plain else TensorKind.OVERRIDING


def is_wrapper(cls: type) -> bool:
    return cls is not torch.Tensor and issubclass(cls, torch.Tensor) and hasattr(cls, "__tensor_unflatten__")


def is_immutable(cls: type) -> bool:
    """Whether the attributes of the class itself are fixed."""
    flags = cls.__flags__
    return not flags & _HEAP_TYPE or bool(flags & IMMUTABLE_TYPE) or is_our_class(cls)


def is_our_class(cls: type) -> bool:
    """Whether `cls` stands in for a C type. No instance of one may reach the user."""
    return is_our_module(vars(cls).get("__module__"))


def is_our_function(real: object) -> bool:
    return type(real) is types.FunctionType and is_our_module(real.__globals__.get("__name__"))


def native_base(cls: type) -> type[Any]:
    """The C type whose layout instances of `cls` have."""
    while True:
        flags = cls.__flags__
        allocator = vars(cls).get("__new__")
        if not flags & _HEAP_TYPE or flags & IMMUTABLE_TYPE or getattr(allocator, "__self__", None) is cls:
            return cls
        assert cls.__base__ is not None
        cls = cls.__base__


def container_base(cls: type) -> type[Any] | None:
    """The builtin container that holds the items of instances of `cls`."""
    return cls if cls in CONTAINERS else next((c for c in CONTAINERS if issubclass(cls, c)), None)


def is_struct_sequence(cls: type) -> bool:
    """Whether `cls` is a named tuple written in C, such as those of `torch.return_types`."""
    return cls.__base__ is tuple and "n_sequence_fields" in vars(cls) and native_base(cls) is cls


def is_slot(descriptor: Any) -> bool:
    """Whether a field was declared in `__slots__`."""
    return type(descriptor) is types.MemberDescriptorType and "__slots__" in vars(descriptor.__objclass__)


def is_writable(descriptor: Any) -> bool:
    """Whether storing to a field does no more than that."""
    if descriptor.__name__ == "grad" or is_slot(descriptor):
        return True
    owners = (types.FunctionType, types.CellType, BaseException, collections.defaultdict)
    fixed = ("__class__", "__dict__", "__code__", "__closure__", "__globals__", "__builtins__")
    return issubclass(descriptor.__objclass__, owners) and descriptor.__name__ not in fixed


def find_in_mro(cls: type, name: str, kinds: Any = None) -> Any:
    """The first class attribute `name`, of one of `kinds` if given, or None. Records no fact."""
    for each in cls.__mro__:
        found = vars(each).get(name)
        if found is not None and (kinds is None or type(found) in kinds):
            return found
    return None
