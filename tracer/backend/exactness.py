"""Where Inductor would not compute, or not raise, what ATen does."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from tracer import internals

aten = torch.ops.aten

OPTIONS = {
    "fallback_random": True,  # draw what plain Python draws
    "joint_graph_constant_folding": False,  # which returns `x` itself for `x + 0`
    "emulate_precision_casts": True,  # or a cast to 16 bits and back is dropped
}


def _floor_divide(dividend: Any, divisor: Any) -> Any:
    """ATen takes the remainder off first, where Inductor would round the quotient and then take its floor."""
    tensor = dividend if isinstance(dividend, torch.Tensor) else divisor
    dtype = torch.result_type(dividend, divisor)
    if not dtype.is_floating_point:
        return NotImplemented
    wide = torch.promote_types(dtype, torch.float32)
    a, b = [
        each.to(wide) if isinstance(each, torch.Tensor) else tensor.new_full((), each, dtype=wide)
        for each in (dividend, divisor)
    ]
    remainder = torch.fmod(a, b)
    quotient = (a - remainder) / b - ((remainder != 0) & ((b < 0) != (remainder < 0))).to(wide)
    whole = quotient.floor()
    whole = torch.where(quotient == 0, torch.copysign(quotient, a / b), whole + (quotient - whole > 0.5).to(wide))
    return torch.where(b == 0, a / b, whole).to(dtype)


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = dict(internals.select_decomp_table())

    def first(ours: Callable[..., Any], op: Any) -> None:
        theirs = table.get(op, lambda *args, **kwargs: NotImplemented)

        def decompose(*args: Any, **kwargs: Any) -> Any:
            result = ours(*args, **kwargs)
            return theirs(*args, **kwargs) if result is NotImplemented else result

        table[op] = decompose

    def divide(dividend: Any, divisor: Any, *, rounding_mode: str | None = None) -> Any:
        return _floor_divide(dividend, divisor) if rounding_mode == "floor" else NotImplemented

    def rejecting_negatives(op: Any) -> None:
        """Inductor counts a negative index from the end."""
        theirs = table[op]

        def decompose(tensor: torch.Tensor, dim: int, index: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            past_the_end = tensor.size(dim) if tensor.dim() else 1
            return theirs(tensor, dim, torch.where(index < 0, past_the_end, index), *args, **kwargs)

        table[op] = decompose

    for op in (aten.div.Tensor_mode, aten.div.Scalar_mode):
        first(divide, op)
    for op in (aten.floor_divide.default, aten.floor_divide.Scalar):
        first(_floor_divide, op)
    for packet in (aten.index_select, aten.index_add, aten.index_add_, aten.index_copy, aten.index_copy_):
        rejecting_negatives(packet.default)
    return table


_NARROWEST_HEAD = 24  # below it, the CPU's kernel for flex attention can write past the end of a row of scores


def mend_attention(module: fx.GraphModule) -> bool:
    """Pads narrow queries and keys with zeros, which changes no score. Tells whether there is any flex attention."""
    graphs = [each.graph for each in module.modules() if isinstance(each, fx.GraphModule)]
    nodes = [n for graph in graphs for n in graph.nodes if getattr(n.target, "__name__", "") == "flex_attention"]
    for node in nodes:
        with node.graph.inserting_before(node):
            node.args = (*[node.graph.call_function(_widened, (each,)) for each in node.args[:2]], *node.args[2:])
        node.graph.owning_module.recompile()
    return bool(nodes)


def _widened(heads: torch.Tensor) -> torch.Tensor:
    missing = _NARROWEST_HEAD - heads.size(-1)
    return torch.constant_pad_nd(heads, (0, missing)) if heads.is_cpu and missing > 0 else heads


def _raise_if(is_bad: torch.Tensor) -> None:
    if is_bad.item():
        raise IndexError("an index is out of range, or a check of the program's has failed")


def _zero_unless(is_bad: torch.Tensor) -> torch.Tensor:
    _raise_if(is_bad)
    return is_bad.clone()


_library = torch.library.Library("polytrace", "DEF")
_library.define("zero_unless(Tensor is_bad) -> Tensor")
_library.define("raise_if(Tensor(a!) is_bad) -> ()")  # Inductor keeps an operation that may write
_library.impl("zero_unless", _zero_unless, "CPU")
_library.impl("zero_unless", torch.empty_like, "Meta")
_library.impl("raise_if", _raise_if, "CPU")
_library.impl("raise_if", lambda is_bad: None, "Meta")

_TAKE_A_DIMENSION = (aten.gather, aten.scatter, aten.scatter_add, aten.scatter_reduce)
_GIVE_VALID_INDICES = (aten.argmax, aten.argmin, aten.sort, aten.topk, aten.max, aten.min)


def raise_outside_kernels(graph: fx.Graph) -> None:
    """An error in a kernel with several threads ends the process, so each is raised from outside one."""
    for node in [*graph.nodes] if torch.get_num_threads() > 1 else ():
        op = getattr(node.target, "overloadpacket", None)
        if op is aten.embedding:
            node.update_arg(1, _checked(node, node.args[1], 0, may_be_negative=False))
        elif op in _TAKE_A_DIMENSION:
            node.update_arg(2, _checked(node, node.args[2], node.args[1], may_be_negative=False))
        elif op is aten._assert_async and node.all_input_nodes[0].meta["val"].is_cpu:
            with graph.inserting_before(node):
                is_bad = graph.call_function(aten.logical_not.default, node.args[:1])
            node.target, node.args = torch.ops.polytrace.raise_if.default, (is_bad,)
        elif op in (aten.index, aten.index_put):
            node.update_arg(1, [index and _checked(node, index, dim, True) for dim, index in enumerate(node.args[1])])


def _checked(user: fx.Node, index: Any, dim: Any, may_be_negative: bool) -> Any:
    indexed: Any = user.args[0]
    example, call = index.meta["val"], user.graph.call_function
    is_checkable = example.is_cpu and example.dtype in (torch.int32, torch.int64) and indexed.meta["val"].dim()
    if not (is_checkable and _comes_from_data(index)):
        return index
    with user.graph.inserting_before(user):
        size = indexed.meta["val"].size(dim)
        size = size if type(size) is int else call(aten.sym_size.int, (indexed, dim))
        lowest = 0 if not may_be_negative else -size if type(size) is int else call(operator.neg, (size,))
        outside = (call(aten.lt.Scalar, (index, lowest)), call(aten.ge.Scalar, (index, size)))
        is_bad = call(aten.logical_or.default, outside)
        zero = call(torch.ops.polytrace.zero_unless.default, (call(aten.any.default, (is_bad,)),))
        return call(aten.add.Tensor, (index, call(torch.ops.prims.convert_element_type.default, (zero, example.dtype))))


def _comes_from_data(index: fx.Node) -> bool:
    nodes = [index]
    for node in nodes:
        if node.op == "placeholder" and isinstance(node.meta.get("val"), torch.Tensor):
            return True
        if getattr(node.target, "overloadpacket", None) not in _GIVE_VALID_INDICES:
            nodes += [each for each in node.all_input_nodes if each not in nodes]
    return False
