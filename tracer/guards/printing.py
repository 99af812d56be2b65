"""Prints facts as Python that checks each type before it loads through it.

Values with the same facts, such as the layers of a model, share one generated function, so the
source grows with the number of distinct things.
"""

from __future__ import annotations

from collections import Counter

from tracer.guards.gate import HOLE, Fact, Gate, Input

_MANY_ABSENT_KEYS = 8
_LINES_WORTH_A_CALL = 24  # that sharing must save
_NEGATIONS = {"is": "is not", "is not": "is", "==": "!=", "in": "not in", "not in": "in"}


class Miss(Exception):
    """A fact no longer holds."""


def all_facts(source: Input) -> tuple[Fact, ...]:
    return source.facts + tuple(Fact(key, "not in", HOLE) for key in source.absent)


def _check(fact: Fact) -> str:
    subject, relation, expected, _, shortcut, _ = fact
    if shortcut is not None:
        return f"if not ({shortcut[1]} or {subject}): raise Miss"
    if relation in _NEGATIONS:
        return f"if {subject} {_NEGATIONS[relation]} {expected}: raise Miss"
    if subject.startswith("not ") and not relation:
        return f"if {subject[4:]}: raise Miss"
    return f"if not ({' '.join(fact[:3]).strip()}): raise Miss"


class GuardPrinter:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        gate.namespace["Miss"] = Miss
        self.functions: list[str] = []
        self._shapes: dict[Input, int] = {}  # only of inputs that need any code
        self._lines: list[int] = []  # for each shape
        self._function_names: dict[int, str] = {}
        self._classify()
        self._counts = Counter(self._shapes.values())

    def _classify(self) -> None:
        """Number the inputs so that two share a number if they need the same code."""
        numbers: dict[object, int] = {}
        shapes, lines = self._shapes, self._lines
        for source in reversed(self._gate.inputs):
            children = spread = None
            size = len(source.facts)
            if source.children:
                children = tuple([(c.step, shapes[c]) for c in source.children if c in shapes])
                size += sum([lines[shape] + 1 for _, shape in children])
            if source.spread:
                items = tuple(map(shapes.get, source.spread[1]))
                if items.count(None) < len(items):
                    spread = (source.spread[0], items)
                    size += 1 + sum([lines[shape] for shape in items if shape is not None])
            if size or source.absent or source.name:
                key = (source.facts, source.absent, children, spread, source.name is None)
                shape = shapes[source] = numbers.setdefault(key, len(numbers))
                if shape == len(lines):
                    lines.append(size + len(source.absent))

    def body(self) -> list[str]:
        """Statements that raise unless every fact holds, and bind every named input."""
        lines: list[str] = []
        for step in self._gate.steps:
            if isinstance(step, Fact):
                lines.append(_check(step))
            else:
                assert step.name is not None
                if step.step:
                    lines.append(f"{step.name} = {step.step}")
                self._print_tree(step, step.name, lines, 1)
        return lines

    def _print_tree(self, root: Input, variable: str, lines: list[str], uses: int) -> None:
        """Print the code for `root`, in a function that stands for `uses` inputs."""
        pending = [(root, variable)]
        while pending:
            source, expression = pending.pop()
            shape = self._shapes[source]
            repeats = self._counts[shape] // uses - 1
            if source is not root and repeats * (self._lines[shape] - 2) >= _LINES_WORTH_A_CALL:
                call = f"{self._function_for(source)}({expression})"
                names = self._names_under(source)
                lines.append(f"{', '.join(names)} = {call}" if names else call)
                continue
            name = expression
            if source is not root and not self._is_used_once(source):
                name = source.name or self._gate.variable()
                if not expression.isidentifier():
                    lines.append(f"{name} = {expression}")
                elif source.name is None:
                    name = expression
            self._print_facts(source, name, lines)
            below = [
                (child, child.step.replace(HOLE, name)) for child in source.children or () if child in self._shapes
            ]
            if source.spread and any(map(self._shapes.__contains__, source.spread[1])):
                iterable, items = source.spread
                targets = [(item.name or self._gate.variable()) if item in self._shapes else "_" for item in items]
                lines.append(f"{', '.join(targets)}, = {iterable.replace(HOLE, name)}")
                below += [
                    (item, target)
                    for item, target in zip(items, targets, strict=True)
                    if target != "_" and self._lines[self._shapes[item]]
                ]
            pending += reversed(below)

    def _is_used_once(self, source: Input) -> bool:
        if source.name or source.absent or len(source.facts) != 1 or source.facts[0].shortcut:
            return False
        return self._lines[self._shapes[source]] == 1

    def _print_facts(self, source: Input, name: str, lines: list[str]) -> None:
        for fact in source.facts:
            # A fact of just HOLE asks only that the load succeeds.
            if fact.shortcut and fact.shortcut[0]:
                lines.append(fact.shortcut[0].replace(HOLE, name))
            if fact.relation or fact.subject != HOLE:
                lines.append(_check(fact).replace(HOLE, name))
            elif not name.isidentifier():
                lines.append(name)
        if len(source.absent) >= _MANY_ABSENT_KEYS:
            keys = ", ".join(source.absent)
            lines.append(f"if not dict.keys({name}).isdisjoint(({keys})): raise Miss")
        elif source.absent:
            test = " or ".join(f"{key} in {name}" for key in source.absent)
            lines.append(f"if {test}: raise Miss")

    def _function_for(self, source: Input) -> str:
        shape = self._shapes[source]
        if shape not in self._function_names:
            function = self._function_names[shape] = f"check{shape}"
            parameter = source.name or self._gate.variable()
            lines: list[str] = []
            self._print_tree(source, parameter, lines, self._counts[shape])
            if names := self._names_under(source):
                lines.append(f"return {', '.join(names)}")
            self.functions.append("\n    ".join([f"def {function}({parameter}):", *lines]))
        return self._function_names[shape]

    def _names_under(self, root: Input) -> list[str]:
        names, pending = [], [root]
        while pending:
            source = pending.pop()
            if source.name:
                names.append(source.name)
            pending += source.children or ()
            if source.spread:
                pending += source.spread[1]
        return names
