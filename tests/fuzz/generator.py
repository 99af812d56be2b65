"""Turns a seed into a program that is mostly Python, with changes to make between its calls."""

import ast
import dataclasses
import random
import re
import textwrap

from tests.fuzz.changes import CHANGES
from tests.fuzz.expressions import EXPRESSIONS
from tests.fuzz.leaves import LEAVES
from tests.fuzz.settings import Settings, draw_settings
from tests.fuzz.statements import COMPOUND, MEMBERS, RISKY, SIMPLE
from tests.fuzz.writing import INDENT, Grammar, Writer

MODES = ("fullgraph", "breaks", "forced")
PARAMETERS = {
    "n": "int",
    "m": "int",
    "r": "float",
    "s": "str",
    "xs": "list",
    "ys": "list",
    "d": "dict",
    "t": "tensor",
    "u": "tensor",
    "o": "obj",
    "p": "obj",
    "f": "fn",
}
GLOBALS = {f"G_{kind}": kind for kind in CHANGES}
_GRAMMAR = Grammar(LEAVES, EXPRESSIONS, SIMPLE, COMPOUND, RISKY)


@dataclasses.dataclass(frozen=True)
class Case(Settings):
    source: str
    changes: tuple[str, ...]  # one before each call
    mode: str
    is_observed: bool = False

    def __str__(self):
        settings = f"# {self.mode} on {self.backend}, dynamic={self.dynamic}, forced steps {self.forced_steps}"
        calls = [f"{change}; program(*vars(given).values())" for change in self.changes]
        return "\n".join([settings, self.source, *calls])

    def simpler(self):
        changes = self.changes
        for index in reversed(range(len(changes))):
            if len(changes) > 1:
                yield dataclasses.replace(self, changes=changes[:index] + changes[index + 1 :])
            if changes[index] != "pass":
                yield dataclasses.replace(self, changes=(*changes[:index], "pass", *changes[index + 1 :]))
        yield from super().simpler()


def generate(seed):
    rng = random.Random(seed)
    source = _Writer(rng).module()
    mode = MODES[seed % len(MODES)]
    settings = draw_settings(rng, forces_breaks=mode == "forced")
    return Case(source, tuple(_changes(rng, source)), mode, is_observed=rng.random() < 0.3, **settings)


def _changes(rng, source):
    body = source.partition("seen = []")[2]
    outside = {**PARAMETERS, **GLOBALS, "helper": "fn"}
    used = [name for name in outside if re.search(rf"(?<![\w'.]){name}\b(?!')", body)]
    for chance in (0.4, 0.7, 1, 1):
        name = rng.choice(used or ["n"])
        change = rng.choice(CHANGES[outside[name]])
        change = change.replace("?", f"given.{name}" if name in PARAMETERS else name)
        yield change if rng.random() < chance else "pass"


class _Writer(Writer):
    def __init__(self, rng):
        super().__init__(rng, _GRAMMAR)
        self.declare(0, **GLOBALS, **PARAMETERS)
        self.parameters = set(PARAMETERS)
        self.assignable = {*PARAMETERS, *GLOBALS} - {"f", "G_fn"}

    def module(self):
        members = self.rng.sample(MEMBERS, self.rng.randint(1, 3))
        self.lines += ["class Node(Base):", *(textwrap.indent(each, INDENT) for each in members)]
        self.lines.append(f"def program({', '.join(PARAMETERS)}):")
        self.lines += [f"    global {', '.join(GLOBALS)}", "    seen = []"]
        self.block(1, 0, self.rng.randint(2, 5))
        result = self.expression("tensor", 1)
        self.close_scopes(0)
        self.lines.append(f"    return seen, {result}")
        return ast.unparse(ast.parse("\n".join(self.lines)))  # drops spare brackets

    def leave(self, variable):
        """Most variables are kept in `seen`; the rest test what never escapes."""
        use = {"iter": "list({})", "fn": "{}(1)"}.get(variable.kind, "{}")
        use = "{}" if self.rng.random() < 0.2 else use
        if self.rng.random() < 0.85:
            self.lines.append(f"{INDENT * variable.indent}seen.append({use.format(variable.name)})")
