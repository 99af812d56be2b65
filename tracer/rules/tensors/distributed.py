"""Collectives and DTensor. A collective is an operation that cannot be undone, so it is never run a second time."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch

from tracer.errors import Unsupported
from tracer.graph.behaviour import Behaviour
from tracer.graph.checks import refuse_tracing
from tracer.graph.operands import Operands
from tracer.heap.values import Value
from tracer.rules.ambient.probes import probe, probed
from tracer.rules.defining import family, function_rule, rule
from tracer.rules.tensors.wrappers import as_one_operation
from tracer.space.rulebook import Rule
from tracer.space.space import Space

_C10D = "torch.distributed.distributed_c10d"
_WRITING = """all_reduce broadcast reduce scatter all_gather all_gather_into_tensor all_gather_single reduce_scatter
    reduce_scatter_tensor reduce_scatter_single all_to_all all_to_all_single""".split()  # to their first parameter


def _ask(space: Space, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    return probe(space, space.real_object(function), args, kwargs)


function_rule(_C10D, "get_rank", "get_world_size", "is_initialized", "get_backend", "_get_default_group")(_ask)
function_rule(_C10D, "get_global_rank", "get_group_rank", "_get_group_size_by_name")(_ask)
function_rule(
    "torch.distributed.device_mesh",
    *[f"DeviceMesh.{name}" for name in "size ndim shape get_group get_rank get_local_rank __getitem__ __eq__".split()],
)(_ask)
function_rule(
    "torch.distributed.tensor._api",
    *[f"DTensor.{name}" for name in ("from_local", "to_local", "redistribute", "full_tensor")],
)(as_one_operation)


def _members(cls: type, names: str) -> list[object]:
    found = [vars(cls)[name] for name in names.split() if vars(cls).get(name)]
    return [getattr(each, "fget", None) or getattr(each, "__func__", each) for each in found]


_NATIVE = [*vars(torch._C._distributed).values()]
_PLACEMENTS = tuple(each for each in _NATIVE if isinstance(each, type) and hasattr(each, "is_shard"))
_OF_PLACEMENTS = "dim reduce_op is_shard is_replicate is_partial __eq__ __hash__"
_QUESTIONS = [each for cls in _PLACEMENTS for each in _members(cls, _OF_PLACEMENTS)]
if torch.distributed.is_available():
    _QUESTIONS += _members(torch.distributed.ProcessGroup, "group_name rank size name")
for _question in _QUESTIONS:
    rule(_question)(probed(_question))

_make_once = functools.cache(lambda cls, *args, **kwargs: cls(*args, **kwargs))


@family
def _placements(real: Any) -> Rule | None:
    def make(space: Space, /, *args: Value, **kwargs: Value) -> Value:
        keywords = {name: space.real_object(value) for name, value in kwargs.items()}
        return space.pinned(space.native(_make_once, real, *space.real_object(args), **keywords))

    is_torchs = isinstance(real, type) and str(real.__module__).startswith("torch.")
    return make if is_torchs and issubclass(real, _PLACEMENTS) else None


def communicate(collective: Callable[..., object], /, **arguments: object) -> None:
    refuse_tracing()
    collective(**arguments)


@function_rule(_C10D, *_WRITING, "barrier", "send")
def _collective(space: Space, function: Value, /, *args: Value, **kwargs: Value) -> None:
    real, graph = space.real_object(function), space.graph
    given = space.native(inspect.signature(real).bind, *args, **kwargs).arguments
    if space.force(given.get("async_op")) or graph.modes.levels or graph.region is not graph.main:
        raise Unsupported(f"`{real.__name__}` is asynchronous, or is inside a transform or a subgraph")
    graph.modes.expect_same_state()
    written, everything = (Operands(graph, None, None, takes_objects=True) for _ in range(2))
    for value in [*given.values()][: real.__name__ in _WRITING]:
        written.convert(value)
    arguments = {name: everything.convert(value) for name, value in given.items()}
    behaviour = Behaviour(real.__name__)
    behaviour.is_foreign = behaviour.dispatches = True
    behaviour.writes, behaviour.bumps_versions = tuple(range(len(written.nodes))), False
    operands = written.nodes + everything.nodes
    node = graph.emit("call_function", communicate, (graph.constant_node(real),), arguments, behaviour, operands)
    graph.keep_unfused(node, "it is a collective that works in place")
    graph.note_writes(node, written.tensors)
