"""Prints facts as Python that checks each type before it loads through it.

Values with the same facts, such as the layers of a model, share one loop or one generated function,
so the source grows with the number of distinct things.
"""

from __future__ import annotations

import operator

from tracer.guards.gate import HOLE, LENGTH, Fact, Gate, Input, walk
from tracer.guards.shapes import Shape, classify
from tracer.guards.watching import add_watches

_MANY_ABSENT_KEYS = 8
_ITEMS_WORTH_A_LOOP = 4
_LINES_WORTH_A_CALL = 64  # that sharing must save
_NEGATIONS = {"is": "is not", "is not": "is", "==": "!=", "in": "not in", "not in": "in"}


class Miss(Exception):
    """A fact no longer holds."""


def _check(fact: Fact) -> str:
    subject, relation, expected, _, shortcut, _ = fact
    if shortcut is not None:
        return f"if not ({shortcut[1]} or {subject}): raise Miss"
    if relation in _NEGATIONS:
        return f"if {subject} {_NEGATIONS[relation]} {expected}: raise Miss"
    if subject.startswith("not ") and not relation:
        return f"if {subject[4:]}: raise Miss"
    return f"if not ({' '.join(fact[:3]).strip()}): raise Miss"


def print_guard(gate: Gate) -> tuple[list[str], list[str]]:
    """Functions, and statements that use them to raise unless every fact holds and to bind every named input."""
    gate.namespace["Miss"] = Miss
    gathered = set[Input]().union(*gate.packs.values())
    functions: list[str] = []
    checks = [*add_watches(gate, gathered)]
    exits = {each for check in checks for each in check.exits}
    printer = _Printer(gate, [check.root for check in checks], exits, functions)
    for check in checks:
        printer.define(check.name, check.root)

    printer = _Printer(gate, gate.roots, gathered, functions)
    positions = {source: position for position, source in enumerate(filter(gathered.__contains__, printer.inputs))}
    lines = ["found = []" if gathered else "found = None"]
    for step in gate.steps:
        if isinstance(step, Fact):
            lines.append(_check(step))
        elif step in gate.packs:
            pick = operator.itemgetter(*map(positions.__getitem__, gate.packs[step]))
            lines.append(f"{step.name} = {gate.constant(pick)}(found)")
        else:
            assert step.name is not None
            if step.step:
                lines.append(f"{step.name} = {step.step}")
            lines += printer.tree(step, step.name)
    return functions, lines


def _function(signature: str, body: list[str]) -> str:
    return "\n    ".join([f"def {signature}:", *body])


class _Printer:
    """The `gathered` inputs need no variables. The code appends each to the list `found`, as it passes."""

    def __init__(self, gate: Gate, roots: list[Input], gathered: set[Input], functions: list[str]) -> None:
        self._gate = gate
        self._gathered = gathered
        self._functions = functions
        self._function_names: dict[Shape, str] = {}
        self._root_names: dict[Shape, str] = {}
        self.inputs = walk(roots)
        self._shapes = classify(self.inputs, gathered)

    def define(self, name: str, root: Input) -> None:
        """Add a function that checks `root`, and gives what it gathers."""
        shape = self._shapes[root]
        if shape in self._root_names:
            self._functions.append(f"{name} = {self._root_names[shape]}")
        else:
            body = ["found = []", *self.tree(root, "root", shape.count), "return found"]
            self._functions.append(_function(f"{name}(root)", body))
            self._root_names[shape] = name

    def tree(self, root: Input, variable: str, uses: int = 1) -> list[str]:
        """The code for `root`, which also stands for `uses - 1` other inputs."""
        lines: list[str] = []
        pending = [(root, variable)]
        while pending:
            source, expression = pending.pop()
            shape = self._shapes[source]
            if source is not root:
                if (shape.count // uses - 1) * (shape.lines - 2) >= _LINES_WORTH_A_CALL:
                    lines.append(self._call_shared(source, expression))
                    continue
                if not expression.isidentifier() and not self._is_used_once(source):
                    name = source.name or self._gate.variable()
                    lines.append(f"{name} = {expression}")
                    expression = name
            below = [(c, c.step.replace(HOLE, expression)) for c in source.children or () if c in self._shapes]
            items = source.spread[1] if source.spread else []
            shapes = set(map(self._shapes.get, items))
            is_loop = len(items) >= _ITEMS_WORTH_A_LOOP and not below and _can_loop(shapes)
            is_unpacked = any(shapes) and not is_loop
            lines += self._facts(source, expression, is_unpacked)
            if source.spread and any(shapes):
                iterable = source.spread[0].replace(HOLE, expression)
                if is_loop:
                    lines += self._loop(items[0], iterable, uses * len(items))
                else:
                    targets = [(item.name or self._gate.variable()) if item in self._shapes else "_" for item in items]
                    lines.append(f"{', '.join(targets)}, = {iterable}")
                    below += [pair for pair in zip(items, targets, strict=True) if pair[1] != "_"]
            pending += reversed(below)
        return lines

    def _loop(self, item: Input, iterable: str, uses: int) -> list[str]:
        if not self._shapes[item].lines:  # so it is only gathered
            return [f"found += {iterable}"]
        variable = self._gate.variable()
        return [f"for {variable} in {iterable}:", *[f"    {line}" for line in self.tree(item, variable, uses)]]

    def _is_used_once(self, source: Input) -> bool:
        uses = self._shapes[source].lines + (source in self._gathered)
        if uses != 1 or source.name or source.absent:
            return False
        return not source.facts or not source.facts[0].shortcut

    def _facts(self, source: Input, name: str, is_unpacked: bool) -> list[str]:
        lines = []
        for fact in source.facts:
            if fact.shortcut and fact.shortcut[0]:
                lines.append(fact.shortcut[0].replace(HOLE, name))
            if fact.subject == HOLE and not fact.relation:  # which asks only that the load succeeds
                if not name.isidentifier():
                    lines.append(name)
            elif not (is_unpacked and fact.subject == LENGTH and fact.relation):  # unpacking checks the length
                lines.append(_check(fact).replace(HOLE, name))
        constant = self._gate.constant
        if len(source.absent) >= _MANY_ABSENT_KEYS:
            lines.append(f"if not dict.keys({name}).isdisjoint({constant(frozenset(source.absent))}): raise Miss")
        elif source.absent:
            lines.append(f"if {' or '.join(f'{constant(key)} in {name}' for key in source.absent)}: raise Miss")
        if source in self._gathered:
            lines.append(f"found.append({name})")
        return lines

    def _call_shared(self, source: Input, expression: str) -> str:
        shape = self._shapes[source]
        names = ", ".join([each.name for each in walk([source]) if each.name]) if shape.has_names else ""
        if shape not in self._function_names:
            function = self._function_names[shape] = f"check_{self._gate.variable()}"
            parameter = source.name or self._gate.variable()
            body = self.tree(source, parameter, shape.count)
            self._functions.append(_function(f"{function}({parameter}, found)", [*body, f"return {names or None}"]))
        call = f"{self._function_names[shape]}({expression}, found)"
        return f"{names} = {call}" if names else call


def _can_loop(shapes: set[Shape | None]) -> bool:
    """Whether items of these shapes all need the same code, and none must be kept in a variable."""
    return len(shapes) == 1 and all(shape is not None and not shape.has_names for shape in shapes)
