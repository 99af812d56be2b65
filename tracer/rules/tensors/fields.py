"""The attributes of a tensor, and the methods that only read its shape."""

import functools
import math
from collections.abc import Callable, Sized
from typing import Any

import torch

from tracer import internals
from tracer.errors import BreakEarlier, Unsupported
from tracer.facts.inputs import UNREAD, Input
from tracer.graph.metas import FROM_DATA
from tracer.heap.values import MISSING, OUTSIDE, TensorValue, Value
from tracer.internals import TensorBase
from tracer.rules.defining import rule
from tracer.rules.python.numbers import compute_in_graph
from tracer.rules.tensors.autograd import Applied
from tracer.rules.tensors.hooks import GradFn
from tracer.rules.tensors.operations import set_requires_grad
from tracer.rules.tensors.overrides import overridden_field
from tracer.rules.tensors.recording import record
from tracer.space import rulebook
from tracer.space.rulebook import DECLINED, Outcome
from tracer.space.space import RuleState, Space

_FROM_FAKES = (
    "T mT H mH real imag layout names itemsize nbytes is_cpu is_cuda is_meta is_mps is_xpu is_xla "
    "is_mtia is_mkldnn is_nested is_quantized is_sparse is_sparse_csr"
)


def _field(table: dict[int, Any], names: str) -> Callable[[Callable[..., Value]], None]:
    def register(handler: Callable[..., Value]) -> None:
        for name in filter(vars(TensorBase).__contains__, names.split()):

            def access(space: Space, tensor: Value, *value: Value, name: str = name) -> Outcome:
                if (result := overridden_field(space, vars(TensorBase)[name], tensor, *value)) is not DECLINED:
                    return result
                if type(tensor) is not TensorValue:
                    raise Unsupported(f"`{name}` of a {space.type_name(tensor)} is used")
                return handler(space, tensor, name, *value)

            table[id(vars(TensorBase)[name])] = access

    return register


def size(tensor: torch.Tensor, dim: int) -> int:
    return tensor.size(dim)


def _size_of(space: Space, tensor: TensorValue, dim: int) -> Value:
    found = tensor.meta.shape[dim]
    if found is FROM_DATA:
        return compute_in_graph(space, size, (tensor, dim), int, can_fail=False)
    return space.graph.symbols.value(found)


def _shape(space: Space, tensor: TensorValue) -> Value:
    meta = space.graph.meta(tensor)
    if meta.is_symbolic or meta.has_data_sizes:
        return space.new(torch.Size, tuple([_size_of(space, tensor, dim) for dim in range(len(meta.shape))]))
    return space.new(torch.Size, meta.shape)


_field(rulebook.GETTERS, "shape")(lambda space, tensor, _: _shape(space, tensor))
_field(rulebook.GETTERS, "ndim")(lambda space, tensor, _: len(space.graph.meta(tensor).shape))
_field(rulebook.GETTERS, "dtype device requires_grad")(lambda space, it, name: getattr(space.graph.meta(it), name))
_field(rulebook.GETTERS, _FROM_FAKES)(lambda space, tensor, name: record(space, getattr, "getattr", (tensor, name), {}))
_field(rulebook.GETTERS, "data")(lambda space, tensor, _: record(space, internals.data_of, "data", (tensor,), {}))


@_field(rulebook.GETTERS, "grad is_leaf grad_fn retains_grad _base _version _backward_hooks")
def _autograd_state(space: Space, tensor: TensorValue, name: str) -> Value:
    is_unchanged = tensor.source is not None and (name == "grad" or tensor.written_at == OUTSIDE)
    if is_unchanged or name in (tensor.members or ()):
        return space.member(tensor, name)
    if name == "grad" and space.member(tensor, name) is MISSING:
        return None
    if name in ("is_leaf", "grad_fn") and (not space.graph.meta(tensor).requires_grad or tensor.is_new_leaf):
        return True if name == "is_leaf" else None
    if name == "is_leaf" and tensor.base is None and not tensor.meta.is_opaque:
        return False
    cause = Unsupported(f"`{name}` of a tensor that the graph computes is read")
    applied = space.state(Applied).calls.get(tensor)
    if applied and name == "grad_fn" and space.frames[-1].scope.globals.get("__name__") == "torch.utils.hooks":
        return space.new(GradFn, applied)
    raise cause if applied is None else BreakEarlier(applied.step, cause)  # so that its Function stays a real one


class Cleared(RuleState):
    def start(self) -> None:
        self.operations: dict[TensorValue, int] = {}  # how many came before each leaf's unused gradient was dropped


@_field(rulebook.SETTERS, "grad")
def _store_grad(space: Space, tensor: TensorValue, name: str, value: Value) -> None:
    value = space.force(value)
    if value is not None:
        if type(value) is not TensorValue or value is tensor:
            raise Unsupported("`grad` is set to something other than another plain tensor")
        ours, theirs = space.graph.meta(tensor), space.graph.meta(value)
        if (ours.shape, ours.dtype, ours.device) != (theirs.shape, theirs.dtype, theirs.device):
            raise Unsupported("`grad` is set to a tensor that does not fit")
    elif type(old := (tensor.members or {}).get(name)) is Input and old.value is UNREAD and old.cls is torch.Tensor:
        space.state(Cleared).operations[tensor] = space.graph.operations
    space.store_member(tensor, name, value)


@_field(rulebook.SETTERS, "data")
def _store_data(space: Space, tensor: TensorValue, name: str, value: Value) -> None:
    """The store is made after the graph has run, so the graph must have no further use for the tensor."""
    value, graph = space.force(value), space.graph
    if tensor.source is None or type(value) is not TensorValue or graph.modes.levels:
        raise Unsupported("`data` of a new tensor is set, or inside a transform")
    meta, users = graph.meta(tensor), graph.node(tensor).users
    if graph.metas.with_grad(graph.meta(value), meta.requires_grad) is not meta or value.meta.is_opaque:
        raise Unsupported("`data` is set to a tensor of another shape, layout or dtype")
    if any(user in graph.notes.metas and graph.notes.metas[user].requires_grad for user in users):
        raise Unsupported("`data` is set while a backward pass may still need the old one")
    space.journal.add_effect(setattr, tensor, name, record(space, None, "detach", (value,), {}))
    space.before_commit.append(functools.partial(_commit_data, space.step, users, len(users)))


def _commit_data(step: int, users: Sized, count: int) -> None:
    if len(users) > count:
        raise BreakEarlier(step, Unsupported("a tensor is used after its `data` is set", "Use `copy_`."))


@_field(rulebook.SETTERS, "requires_grad")
def _store_requires_grad(space: Space, tensor: TensorValue, name: str, value: Value) -> None:
    set_requires_grad(space, tensor, value)


@rule(TensorBase.dim, TensorBase.ndimension)
def _dim(space: Space, tensor: Value) -> Value:
    tensor = space.force(tensor)
    return len(space.graph.meta(tensor).shape) if type(tensor) is TensorValue else DECLINED


@rule(TensorBase.size)
def _size(space: Space, tensor: Value, dim: Value = None) -> Value:
    tensor, dim = space.force(tensor), space.concrete(dim)
    if type(tensor) is not TensorValue:
        return DECLINED
    meta = space.graph.meta(tensor)
    if dim is None:
        return _shape(space, tensor)
    is_valid = type(dim) is int and -len(meta.shape) <= dim < len(meta.shape)
    return _size_of(space, tensor, dim) if is_valid else DECLINED


@rule(TensorBase.numel, TensorBase.nelement, torch.numel)
def _numel(space: Space, tensor: Value) -> Value:
    tensor = space.force(tensor)
    if type(tensor) is not TensorValue:
        return DECLINED
    if space.graph.meta(tensor).has_data_sizes:
        return compute_in_graph(space, torch.numel, (tensor,), int, can_fail=False)
    return space.graph.symbols.value(math.prod(tensor.meta.shape))
