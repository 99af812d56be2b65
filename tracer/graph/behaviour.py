"""What one call into torch is seen to do, from the ATen ops under it."""

import functools
from typing import Any, NamedTuple

import torch

from tracer import internals
from tracer.graph.traits import Trait, traits_of
from tracer.heap.kinds import is_wrapper

_OWN_NAMESPACES = ("aten", "prims")
_STATISTICS = ("running_mean", "running_var")
_TRAINING = 5  # the position of that flag among the arguments of a batch norm


class Behaviour:
    """Like operations on like operands share one. Positions count an operation's tensor operands."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.traits = traits_of(name)
        self.dispatches = False
        self.is_torchs = False  # whether it was predicted, and not put together by a rule
        self.changes_modes = False
        self.is_elementwise = True
        self.is_random = False
        self.can_fail = False  # because of the values in a tensor, and with an exception
        self.is_foreign = False  # code other than ATen's runs, which may have effects
        self.warns = False
        self.reads_data = False  # to learn a number or a shape
        self.is_checked = False  # whether its first run may show that the capture was wrong about it
        self.writes: tuple[int, ...] = ()
        self.bumps_versions = True  # of what it writes
        self.saves: frozenset[int] = frozenset()  # for backward. After the operands come results, then the rest.
        self.flows: tuple[tuple[int, ...], ...] = ()  # for each result, then each write, who gets its gradient

    def include(self, other: Behaviour) -> None:
        """Add the effects of an operation that this one runs."""
        self.is_random |= other.is_random
        self.can_fail |= other.can_fail
        self.is_foreign |= other.is_foreign
        self.reads_data |= other.reads_data


class _Schema(NamedTuple):
    traits: frozenset[Trait]
    written: tuple[tuple[int, str], ...]  # the position and name of each argument that it changes
    is_foreign: bool
    is_random: bool
    may_read_data: bool


@functools.cache
def _schema_of(op: Any) -> _Schema:
    is_foreign = is_foreign_op(op)
    traits = frozenset() if is_foreign else traits_of(op._opname)
    written = tuple(
        (position, argument.name)
        for position, argument in enumerate(op._schema.arguments)
        if (argument.alias_info and argument.alias_info.is_write)
        or (Trait.UPDATES_STATISTICS in traits and argument.name in _STATISTICS)
    )
    is_random = torch.Tag.nondeterministic_seeded in op.tags and Trait.NOT_RANDOM not in traits
    may_read_data = torch.Tag.dynamic_output_shape in op.tags or torch.Tag.data_dependent_output in op.tags
    return _Schema(traits, written, is_foreign, is_random, may_read_data)


def is_foreign_op(op: Any) -> bool:
    """For an operator of `torch.ops`, or one of its overloads."""
    return getattr(op, "overloadpacket", op)._qualified_op_name.partition("::")[0] not in _OWN_NAMESPACES


class Observer:
    def __init__(self, behaviour: Behaviour) -> None:
        self.behaviour = behaviour
        behaviour.is_torchs = True
        self.written: set[int] = set()  # storages
        self.saved: set[int] = set()
        self.may_depend_on_data = False
        self.needs_valid_data = False  # even where an error would not be an exception

    def note(self, op: Any, args: Any, kwargs: dict[str, Any]) -> None:
        schema, seen = _schema_of(op), self.behaviour
        traits = schema.traits
        seen.dispatches = True
        seen.is_elementwise &= Trait.ELEMENTWISE in traits
        seen.is_random |= schema.is_random
        seen.is_foreign |= schema.is_foreign
        self.may_depend_on_data |= schema.may_read_data and not _indexes_by_positions(op, args)
        if _can_fail(op, traits, args, kwargs):
            self.needs_valid_data = True
            seen.can_fail |= Trait.INDEXES not in traits or args[0].device.type == "cpu"
        if Trait.UPDATES_STATISTICS in traits:
            seen.bumps_versions = False
            if not args[_TRAINING]:
                return
        for position, name in schema.written:
            target = args[position] if position < len(args) else kwargs.get(name)
            for tensor in target if isinstance(target, (list, tuple)) else [target]:
                if tensor is not None:
                    self.written.add(storage_of(tensor))

    def pack(self, tensor: torch.Tensor) -> torch.Tensor:
        """A hook for saved tensors. What it is given is kept, so that nothing else gets its address."""
        self.saved.add(storage_of(tensor))
        is_plain = tensor.layout is torch.strided and not is_wrapper(type(tensor))
        return tensor.untyped_storage() if is_plain else tensor.detach()  # type: ignore[return-value]


def _indexes_by_positions(op: Any, args: Any) -> bool:
    """Only a mask makes the shape of `index` depend on data."""
    is_index = op is torch.ops.aten.index.Tensor
    return is_index and all(each is None or each.dtype not in (torch.bool, torch.uint8) for each in args[1])


def _can_fail(op: Any, traits: frozenset[Trait], args: Any, kwargs: dict[str, Any]) -> bool:
    if Trait.DIVIDES in traits:
        divisor = args[1]
        is_exact = op._opname not in ("div", "div_") or kwargs.get("rounding_mode") is not None
        return is_exact and isinstance(divisor, torch.Tensor) and not divisor.is_floating_point()
    return Trait.INFALLIBLE not in traits and op is not torch.ops.aten.bernoulli_.float


def storage_of(tensor: torch.Tensor) -> int:
    while internals.functorch.is_functorch_wrapped_tensor(tensor):
        tensor = internals.functorch.get_unwrapped(tensor)
    if is_wrapper(type(tensor)):  # its first part stands for them all
        return storage_of(getattr(tensor, tensor.__tensor_flatten__()[0][0]))  # type: ignore[attr-defined]
    return tensor.untyped_storage()._cdata if tensor.layout is torch.strided else id(tensor)
