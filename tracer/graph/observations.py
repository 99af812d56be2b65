"""What the ATen ops under one call into torch are seen to do."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import torch

# ATen ops that can raise because of the values in a tensor. Ops of other namespaces all can.
_FALLIBLE_WORDS = (
    "index", "gather", "scatter", "embedding", "take", "put", "nll_loss", "binary_cross_entropy",
    "margin", "assert", "check_errors", "multinomial", "bernoulli", "poisson", "normal.Tensor",
    "one_hot", "unpool", "floor_divide", "remainder", "fmod", "_mode", "linalg_eig", "cholesky",
)  # fmt: skip


class Traits(NamedTuple):
    written: tuple[tuple[int, str], ...]  # the position and name of each argument that it changes
    is_random: bool
    can_fail: bool
    is_predictable: bool  # whether the metadata of its result follows from that of its arguments


@functools.cache
def traits_of(op: Any) -> Traits:
    name, tags = op.name(), op.tags
    written = tuple(
        (position, argument.name)
        for position, argument in enumerate(op._schema.arguments)
        if (argument.alias_info and argument.alias_info.is_write)
        or argument.name in ("running_mean", "running_var")  # which schemas do not own up to
    )
    is_foreign = op.namespace not in ("aten", "prims")
    depends_on_data = torch.Tag.dynamic_output_shape in tags or torch.Tag.data_dependent_output in tags
    return Traits(
        written,
        is_random=is_foreign or (torch.Tag.nondeterministic_seeded in tags and "attention_for_cpu" not in name),
        can_fail=is_foreign or any(word in name for word in _FALLIBLE_WORDS),
        is_predictable=not is_foreign and not depends_on_data,
    )


class Observations:
    def __init__(self) -> None:
        self.dispatched = False
        self.written: set[int] = set()  # storages
        self.is_random = False
        self.can_fail = False

    def note(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Traits:
        traits = traits_of(op)
        self.dispatched = True
        self.is_random |= traits.is_random
        self.can_fail |= traits.can_fail
        if traits.written and not ("batch_norm" in op.name() and args[5:6] == (False,)):
            for position, name in traits.written:
                target = args[position] if position < len(args) else kwargs.get(name)
                for tensor in target if isinstance(target, (list, tuple)) else [target]:
                    if tensor is not None:
                        self.written.add(storage_of(tensor))
        return traits


def storage_of(tensor: torch.Tensor) -> int:
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()._cdata if tensor.layout is torch.strided else id(tensor)
