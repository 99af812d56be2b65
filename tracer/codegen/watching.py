"""Puts a Watch in front of each large tree of objects in a guard, such as a model, and of the globals and classes.

The watched parts of a tree are those whose facts follow from a snapshot. All else that it leads to is an exit,
whose facts are checked in every call.
"""

import collections
import types
from typing import NamedTuple

import torch

from tracer.codegen.patterns import Pattern, classify
from tracer.codegen.snapshots import Exit, Part, Route, Watch
from tracer.codegen.spelling import Source
from tracer.facts.facts import EMPTY, EXISTS, FILLED, HasKeys, Is, Length, Probe, TypeIs
from tracer.facts.inputs import Facts, Input, Spread, walk
from tracer.facts.terms import THIS, Attr, Call, Constant, Item, Local

_CHECKS_WORTH_A_WATCH = 32
_IMMUTABLE = frozenset({int, float, str, bytes, tuple, torch.device})
_WITH_STABLE_FIELDS = (types.FunctionType, types.MethodType, types.CellType, staticmethod, classmethod, property)
_DICTS = (dict, collections.OrderedDict)  # an order that `move_to_end` could change unseen is a probe


class FullCheck(NamedTuple):
    """A function that a Watch needs. It must check `roots`, and give a list of `exits` as they are passed."""

    name: str
    roots: list[Input]
    exits: set[Input]


def add_watches(facts: Facts, code: Source, gathered: set[Input]) -> tuple[list[Input | Probe], list[FullCheck]]:
    """Rearrange what is checked below what. The parents and steps of inputs, which reports follow, stay."""
    if len(facts.inputs) < _CHECKS_WORTH_A_WATCH:
        return facts.checks, []
    planner, checks = _Planner(code, gathered), facts.checks
    roots = [check for check in checks if isinstance(check, Input)]
    constants = [root for root in roots if root.is_constant and planner.part_of(root, takes_instances=False)]
    if (front := planner.watch_constants(constants)) is not None:
        watched = set(constants)
        checks = [front, *(check for check in checks if check not in watched)]
    pending = [check for check in checks if isinstance(check, Input)]
    while pending:
        source = pending.pop()
        if source.children and planner.part_of(source, takes_instances=True) is Part.INSTANCE:
            planner.watch_instance(source)
        pending += source.below
    return checks, planner.full_checks


class _Planner:
    def __init__(self, code: Source, gathered: set[Input]) -> None:
        self._code = code
        self._gathered = gathered
        self.full_checks: list[FullCheck] = []

    def part_of(self, source: Input, takes_instances: bool) -> Part | None:
        """What it takes to vouch for the facts about `source` and to reach what is below it, if anything can."""
        cls, below = source.cls, source.below
        if source.is_volatile or source in self._gathered:
            return None
        if cls in _IMMUTABLE:
            return Part.FIXED if all(type(each.step) is Item for each in below) else None
        asked = [fact for fact in source.facts if fact is not EXISTS and type(fact) not in (TypeIs, Is)]
        if cls in _DICTS:
            is_versioned = all(fact in (EMPTY, FILLED) or type(fact) in (Length, HasKeys) for fact in asked)
            return Part.DICT if is_versioned and all(type(each.step) is Item for each in below) else None
        if not below and not source.absent and asked == [EMPTY]:
            return Part.EMPTY
        if asked or source.absent or not all(type(each.step) is Attr for each in below):
            return None
        if not below and TypeIs not in map(type, source.facts):
            return Part.FIXED
        assert cls is not None
        names = [each.step.name for each in below]  # type: ignore[attr-defined]
        if cls in _WITH_STABLE_FIELDS or (issubclass(cls, type) and names == ["__mro__"]):
            return Part.FIXED if "__dict__" not in names or self._has_plain_attributes(source) else None
        can_be_held = cls.__weakrefoffset__ and not issubclass(cls, torch.Tensor)  # `swap_tensors` allows no reference
        is_instance = takes_instances and can_be_held and names == ["__dict__"] and self._has_plain_attributes(source)
        return Part.INSTANCE if is_instance else None

    def _has_plain_attributes(self, owner: Input) -> bool:
        attributes = [each for each in owner.below if each.step.name == "__dict__"]  # type: ignore[attr-defined]
        return all(each not in self._code.variables and self.part_of(each, False) is Part.DICT for each in attributes)

    def _divide(self, roots: list[Input], root_part: Part | None) -> tuple[dict[Input, Part], list[Input]]:
        """The parts that can be watched from `roots`, parents first, and their exits."""
        named, takes_instances = self._code.variables, root_part is Part.INSTANCE
        parts = {root: root_part or self.part_of(root, False) or Part.FIXED for root in roots}
        pending, exits = list(roots), []
        for owner in pending:
            for each in owner.below:
                part = self.part_of(each, takes_instances)
                if part is not None and (each.children or each.spread or each not in named):
                    parts[each] = part
                    pending.append(each)
                else:
                    exits.append(each)
        worth = sum([len(each.facts) + len(each.absent) for each in parts])
        return (parts, exits) if worth >= _CHECKS_WORTH_A_WATCH else ({}, [])

    def watch_constants(self, roots: list[Input]) -> Input | None:
        """An input that stands for `roots` among the checks, if they are worth a watch."""
        parts, exits = self._divide(roots, None)
        if not parts:
            return None
        front = Input(None, None, Constant(_Constants()))
        front.children = [self._watch(roots, parts, exits)]
        return front

    def watch_instance(self, root: Input) -> None:
        parts, exits = self._divide([root], Part.INSTANCE)
        if parts:
            watched = Input(None, None, THIS)
            watched.children = root.children
            root.children = [self._watch([watched], parts, exits)]

    def _watch(self, roots: list[Input], parts: dict[Input, Part], exits: list[Input]) -> Input:
        """Move `parts` to a function of their own. Gives the call of the watch, with the exits below it."""
        code, positions = self._code, {part: position for position, part in enumerate(parts)}
        routes = [
            Route(positions[each.parent], each.step, part)
            if each.parent in positions and each.parent
            else Route(None, each.step if roots[0].is_constant else THIS, part)
            for each, part in parts.items()
        ]
        for each, route in zip(parts, routes, strict=True):
            if each in code.variables and each.parent and route.parent is not None:  # it is loaded once more
                twin = Input(None, each.parent, each.step)
                code.variables[twin] = code.variables.pop(each)
                (each.parent.children or self._adopt(each.parent)).append(twin)
                exits.append(twin)

        patterns = classify(walk(exits), code.variables, self._gathered)
        groups: dict[Pattern | None, list[Input]] = {}
        for each in exits:
            groups.setdefault(patterns.get(each), []).append(each)
        stand_ins = {each: Input(None, None, each.step) for group in groups.values() for each in group}
        for owner in {each.parent for each in exits if each.parent}:
            for below in (owner.children or [], owner.spread.items if owner.spread else []):
                below[:] = map(stand_ins.get, below, below)

        check = FullCheck(f"check_{code.new_variable()}", roots, set(stand_ins.values()))
        self.full_checks.append(check)
        passed = {each: position for position, each in enumerate(filter(check.exits.__contains__, walk(roots)))}
        leaving = [Exit(positions[each.parent], each.step) for each in stand_ins if each.parent]
        watch = Watch(routes, leaving, [passed[each] for each in stand_ins.values()])
        function = Local(THIS)
        code.variables[function] = check.name

        values = Input(None, None, Call(Constant(watch.check), (THIS, function)))
        values.facts, values.children, start = (EXISTS,), [], 0
        for group in groups.values():
            values.children.append(Input(None, None, Item(Constant(slice(start, start + len(group))))))
            values.children[-1].spread = Spread(THIS, group)
            start += len(group)
        return values

    @staticmethod
    def _adopt(owner: Input) -> list[Input]:
        owner.children = []
        return owner.children


class _Constants:
    """The root of the watch on globals and classes."""
