"""Writes source by expanding templates.

    $int   an expression of that kind       @int   a variable of that kind
    ~int   one that may use the int `e`     !int   a variable that may be assigned here
    &int   a new variable                   ^int   a parameter of the program
    ...    a block of statements            RISK   a statement that is likely to raise

A digit after the kind names the choice, so that a template can use one variable twice.
"""

import dataclasses
import functools
import itertools
import re
from collections.abc import Sequence

INDENT = "    "
_MAX_NESTING = 2


@dataclasses.dataclass(frozen=True)
class Grammar:
    leaves: dict[str, list[str]]  # has every kind
    expressions: dict[str, list[str]]
    simple: Sequence[str] = ()
    compound: Sequence[str] = ()
    risky: Sequence[str] = ()


@dataclasses.dataclass(frozen=True)
class Variable:
    name: str
    kind: str
    indent: int


@functools.cache
def _kinds_needed(template):
    return frozenset(re.findall(r"@([a-z]+)", template))


class Writer:
    def __init__(self, rng, grammar):
        self.rng, self.grammar = rng, grammar
        self.lines, self.variables = [], []
        self.assignable, self.parameters = set(), set()
        self._numbers = itertools.count()
        self._hole = re.compile(rf"([$~@!&^])({'|'.join(grammar.leaves)})(\d?)\b")

    def declare(self, indent, **kinds):
        """Make known the variables that were not written by `&`."""
        self.variables += [Variable(name, kind, indent) for name, kind in kinds.items()]

    def choose(self, templates):
        """One of those for whose every `@` there is a variable."""
        kinds = {each.kind for each in self.variables}
        return self.rng.choice([each for each in templates if _kinds_needed(each) <= kinds])

    def block(self, indent, nesting, length):
        for _ in range(length):
            is_compound = nesting < _MAX_NESTING and self.rng.random() < (0.4, 0.15)[nesting]
            templates = (is_compound and self.grammar.compound) or self.grammar.simple
            self.statement(self.choose(templates), indent, nesting)

    def statement(self, template, base, nesting=0):
        chosen, outer_assignable = {}, self.assignable
        function = None
        for line in template.splitlines():
            text = line.lstrip()
            indent = base + (len(line) - len(text)) // len(INDENT)
            self.close_scopes(indent)
            if indent == base:
                self.assignable = outer_assignable
            if text == "...":
                self.block(indent, nesting + 1, self.rng.choice([1, 1, 2]))
                continue
            if text == "RISK":
                self.statement(self.choose(self.grammar.risky), indent, nesting)
                continue
            born = []
            self.lines.append(INDENT * indent + self.fill(text, 2, chosen, born))
            if text.startswith("def "):
                self.assignable = set()
                function = born.pop(0) if text.startswith("def &") else None
            for name, kind in born:
                self.variables.append(Variable(name, kind, indent + text.endswith(":")))
                self.assignable.add(name)
        self.close_scopes(base)
        self.assignable = outer_assignable
        if function is not None:  # only now, so that it cannot call itself
            self.variables.append(Variable(*function, base))
            self.lines.append(f"{INDENT * base}log.append({function[0]}(n))")

    def close_scopes(self, indent):
        while self.variables and self.variables[-1].indent > indent:
            self.leave(self.variables.pop())

    def leave(self, variable):
        """Called as a variable goes out of scope."""

    def fill(self, template, depth, chosen, born):
        def replace(hole):
            sign, kind, label = hole.groups()
            if label and hole[0] in chosen:
                return chosen[hole[0]]
            if sign == "&":
                born.append((f"{kind}{next(self._numbers)}", kind))
                text = born[-1][0]
            elif sign == "$":
                text = self.expression(kind, depth)
            elif sign == "~":
                self.variables += [Variable("e", "int", 0)] * 4
                text = self.expression(kind, max(depth, 1))
                del self.variables[-4:]
            else:
                allowed = {"!": self.assignable, "^": self.parameters}.get(sign)
                # A nested function may have nothing of its own to assign to.
                text = self.variable(kind, allowed) or f"globals()['G_{kind}']"
            chosen[hole[0]] = text
            return text

        return self._hole.sub(replace, template)

    def variable(self, kind, allowed=None):
        names = [each.name for each in self.variables if each.kind == kind]
        names = [name for name in names if allowed is None or name in allowed]
        return self.rng.choices(names, range(1, len(names) + 1))[0] if names else None

    def expression(self, kind, depth):
        expressions = self.grammar.expressions
        if depth > 0 and kind in expressions and self.rng.random() < (0.45, 0.85)[depth - 1]:
            return f"({self.fill(self.choose(expressions[kind]), depth - 1, {}, [])})"
        name = self.variable(kind) if self.rng.random() < 0.8 else None
        return name or f"({self.fill(self.choose(self.grammar.leaves[kind]), 0, {}, [])})"
