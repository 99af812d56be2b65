"""A finished graph, with all that a backend may need to know about its nodes."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from tracer.errors import Location
from tracer.facts.inputs import Input
from tracer.graph.behaviour import Behaviour
from tracer.graph.metas import Meta
from tracer.graph.modes import SavedTensorHooks, Settings
from tracer.graph.symbols import Symbol
from tracer.machine.frame import Activation


class Argument(NamedTuple):
    node: fx.Node
    source: Input
    example: Any


class Op(NamedTuple):
    """One operation. Nodes that only pick a result, compute a size or set a mode have none."""

    behaviour: Behaviour
    operands: list[fx.Node]  # the tensors, which the positions of the behaviour count
    results: list[fx.Node]  # the new ones
    settings: Settings  # a switch that is missing is as it was at the start
    activation: Activation
    pc: int


@dataclasses.dataclass
class Notes:
    ops: dict[fx.Node, Op] = dataclasses.field(default_factory=dict)
    metas: dict[fx.Node, Meta] = dataclasses.field(default_factory=dict)
    bases: dict[fx.Node, fx.Node] = dataclasses.field(default_factory=dict)
    """For each tensor that may share the memory of another, the one that owns it."""
    unfused: dict[fx.Node, str] = dataclasses.field(default_factory=dict)
    """The operations that must run as they are, whatever the backend, each with the reason."""
    switches: set[fx.Node] = dataclasses.field(default_factory=set)
    transforms: dict[fx.Node, fx.Node] = dataclasses.field(default_factory=dict)
    """The first and last node of each outermost transform."""
    barriers: set[fx.Node] = dataclasses.field(default_factory=set)
    """No operation may move past these."""
    watched: set[fx.Node] = dataclasses.field(default_factory=set)
    """Tensors whose gradients the graph itself asks for or starts from."""
    reshaped: set[fx.Node] = dataclasses.field(default_factory=set)
    """Tensors whose metadata is only right for a time."""
    unversioned: set[fx.Node] = dataclasses.field(default_factory=set)
    """Aliases through `data`, a write to which autograd does not notice."""
    copies: set[fx.Node] = dataclasses.field(default_factory=set)
    """Calls of `contiguous` that are expected to return their operand."""


def calls_of(op: Op) -> Iterator[tuple[Activation, int]]:
    """The frames that led to an operation, from the innermost, each with where it stood."""
    activation: Activation | None = op.activation
    pc = op.pc
    while activation is not None:
        yield activation, pc
        pc, activation = activation.call_pc, activation.caller


def stack_of(op: Op) -> list[Location]:
    """The user's, from the outermost."""
    return [activation.routine.location(pc) for activation, pc in calls_of(op) if not activation.is_ours][::-1]


def gradient_edges(op: Op) -> Iterator[tuple[fx.Node, list[fx.Node]]]:
    """Each tensor to which `op` gives a history, with the operands that get its gradient."""
    ends = [*op.results, *[op.operands[position] for position in op.behaviour.writes]]
    for end, positions in zip(ends, op.behaviour.flows, strict=False):
        if positions:
            yield end, [op.operands[position] for position in positions]


class Risks(NamedTuple):
    """What a rollback needs to know."""

    written: dict[fx.Node, list[fx.Node]]  # each input that is written to, with the operations that do it
    undone_otherwise: set[fx.Node]  # those of the operations for which no copy of the input is needed
    before_check: set[fx.Node]  # those that may have run when a prediction is found to be wrong
    logs: bool  # whether the graph adds to the undo log
    point_of_no_return: fx.Node | None  # the first operation that cannot be undone
    has_handlers: bool  # whether the program may catch what an operation raises


@dataclasses.dataclass
class Graph:
    module: fx.GraphModule
    arguments: list[Argument]
    notes: Notes
    risks: Risks
    initial: Settings
    had_levels: bool
    hooks: SavedTensorHooks
    symbols: list[Symbol]
    shape_env: Any
    fake_mode: Callable[[], Any]
    unfused_whole: str | None
    """Why none of it may be fused, if that is so."""
    parameter_names: Sequence[str] = ()  # of the function, for naming its inputs

    @property
    def outputs(self) -> tuple[fx.Node, ...]:
        outputs: tuple[fx.Node, ...] = self.module.graph.find_nodes(op="output")[0].args[0]
        return outputs

    @property
    def gpus(self) -> set[torch.device]:
        return {meta.device for meta in set(self.notes.metas.values()) if meta.device.type == "cuda"}
