"""Finds the large trees of objects in a guard, such as models, and puts a Watch in front of each.

The watched part of a tree is its instances and dicts, and the constants in them. All else that it
leads to is an exit, whose facts are checked in every call.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import NamedTuple

import torch

from tracer.guards.gate import FALSY, HOLE, TYPE, Gate, Input, walk
from tracer.guards.shapes import Shape, classify
from tracer.guards.snapshots import ATTRIBUTES, Route, Watch, versions_are_reliable

_INSTANCES_WORTH_A_WATCH = 4
_IMMUTABLE = frozenset({int, float, str, bytes, tuple})
_ATTRIBUTES_STEP = f"{HOLE}.__dict__"


class FullCheck(NamedTuple):
    """A function that a Watch needs. It must check `root`, and give a list of `exits` as they are passed."""

    name: str
    root: Input
    exits: set[Input]


def add_watches(gate: Gate, gathered: set[Input]) -> Iterator[FullCheck]:
    """Rearrange what is checked below what. The parents and steps of inputs, which reports follow, stay."""
    if _count_instances(gate.inputs) < _INSTANCES_WORTH_A_WATCH or not versions_are_reliable():
        return
    pending = gate.roots
    while pending:
        source = pending.pop()
        parts, exits = _divide(source, gathered) if _is_instance(source) else ([], [])
        if _count_instances(parts) >= _INSTANCES_WORTH_A_WATCH:
            yield _watch(gate, parts, exits, gathered)
            pending += exits
        else:
            pending += source.below


def _count_instances(inputs: list[Input]) -> int:
    return [source.step for source in inputs].count(_ATTRIBUTES_STEP)


def _divide(root: Input, gathered: set[Input]) -> tuple[list[Input], list[Input]]:
    """The instances and containers that can be watched from `root`, parents first, and their exits."""

    def is_passed_on(source: Input) -> bool:
        return source.name is not None or source in gathered

    def is_settled(source: Input) -> bool:
        """Whether its facts must hold for as long as it is the same object."""
        if is_passed_on(source):
            return False
        if source.is_typed and type(source.real) in _IMMUTABLE:
            return all(map(is_settled, source.below))
        return not (source.children or source.spread or source.absent) and _only_asks(source, HOLE)

    parts = [root]
    exits: list[Input] = []
    for part in parts:
        for child in part.below:
            if child.step == _ATTRIBUTES_STEP:
                parts.append(child)
            elif not is_settled(child):
                is_part = not is_passed_on(child) and (_is_container(child) or _is_instance(child))
                (parts if is_part else exits).append(child)
    return parts, exits


def _only_asks(source: Input, *subjects: str) -> bool:
    """Whether each fact is about the identity of one of `subjects`."""
    return all(fact.subject in subjects and fact.relation in ("", "is", "is not") for fact in source.facts)


def _is_instance(source: Input) -> bool:
    """Whether all that is read of it is its class and its `__dict__`."""
    if not source.children or source.children[0].step != _ATTRIBUTES_STEP or len(source.below) > 1 or source.absent:
        return False
    cls, attributes = type(source.real), source.children[0]
    can_be_held = cls.__weakrefoffset__ and not issubclass(cls, torch.Tensor)  # `swap_tensors` allows no weak reference
    return bool(can_be_held) and _only_asks(source, HOLE, TYPE) and not attributes.name and _is_container(attributes)


def _is_container(source: Input) -> bool:
    """Whether all that is read of it follows from its being empty, or from its version as a dict."""
    real, below = source.real, source.below
    if not below and FALSY[0] in source.facts:
        return True
    has_order_of_its_own = type(real) is collections.OrderedDict and len(real) > 1
    return (
        type(real) in (dict, collections.OrderedDict)
        and not has_order_of_its_own
        and all(child.step.startswith(f"{HOLE}[") for child in below)
    )


def _watch(gate: Gate, parts: list[Input], exits: list[Input], gathered: set[Input]) -> FullCheck:
    """Move what is below the first of `parts` to a function of its own, and put the exits there, sorted by shape."""
    shapes = classify(walk(exits), gathered)
    groups: dict[Shape | None, list[Input]] = {}
    for each in exits:
        groups.setdefault(shapes.get(each), []).append(each)
    stand_ins = {each: Input(None, None, each.step) for group in groups.values() for each in group}
    for part in {each.parent for each in exits if each.parent}:
        for below in (part.children or [], part.spread[1] if part.spread else []):
            below[:] = map(stand_ins.get, below, below)
    root, watched = parts[0], Input(None, None, "")
    watched.children = root.children

    positions = {part: position for position, part in enumerate(parts)}
    keys: dict[str, object] = {_ATTRIBUTES_STEP: ATTRIBUTES}

    def route(source: Input) -> Route:
        assert source.parent is not None
        if source.step not in keys:
            keys[source.step] = gate.value_of(source.step[2:-1])
        return Route(positions[source.parent], keys[source.step])

    gathered_here = set(stand_ins.values())
    passed = {each: position for position, each in enumerate(filter(gathered_here.__contains__, walk([watched])))}
    watch = Watch([*map(route, parts[1:])], [*map(route, stand_ins)], [passed[each] for each in stand_ins.values()])
    check = FullCheck(f"check_{gate.variable()}", watched, gathered_here)
    values = Input(None, None, f"{gate.constant(watch)}.check({HOLE}, {check.name})")
    values.expect(HOLE)
    root.children, values.children, start = [values], [], 0
    for group in groups.values():
        values.children.append(Input(None, None, f"{HOLE}[{start}:{start + len(group)}]"))
        values.children[-1].spread = (HOLE, group)
        start += len(group)
    return check
