"""Turns a seed into a program, by expanding templates.

    $int   an expression of that kind       @int   a variable of that kind
    ~int   one that may use the int `e`     !int   a variable that may be assigned here
    &int   a new variable                   ^int   a parameter of the program
    ...    a block of statements            RISK   a statement that is likely to raise

A digit after the kind names the choice, so that a template can use one variable twice.
"""

import ast
import dataclasses
import itertools
import random
import re
import textwrap

from tests.fuzz.changes import CHANGES
from tests.fuzz.expressions import EXPRESSIONS
from tests.fuzz.leaves import LEAVES
from tests.fuzz.statements import COMPOUND, MEMBERS, RISKY, SIMPLE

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
_HOLE = re.compile(rf"([$~@!&^])({'|'.join(LEAVES)})(\d?)\b")
_INDENT = "    "
_MAX_NESTING = 2


@dataclasses.dataclass(frozen=True)
class Case:
    source: str
    changes: tuple[str, ...]  # one before each call
    mode: str
    dynamic: bool | None = None
    forced_steps: tuple[int, ...] = ()
    is_observed: bool = False
    counts_as_large: bool = False

    def __str__(self):
        settings = f"# {self.mode}, dynamic={self.dynamic}, forced steps {self.forced_steps}"
        calls = [f"{change}; program(*vars(given).values())" for change in self.changes]
        return "\n".join([settings, self.source, *calls])


@dataclasses.dataclass(frozen=True)
class _Variable:
    name: str
    kind: str
    indent: int


def generate(seed):
    rng = random.Random(seed)
    source = _Writer(rng).module()
    mode = MODES[seed % len(MODES)]
    steps = [1 + int(rng.expovariate(1 / mean)) for mean in (30, 20, 20)]
    return Case(
        source,
        changes=tuple(_changes(rng, source)),
        mode=mode,
        dynamic=rng.choice([None, None, None, False, True]),
        forced_steps=tuple(steps[: rng.randint(1, 3)]) if mode == "forced" else (),
        is_observed=rng.random() < 0.3,
        counts_as_large=rng.random() < 0.5,
    )


def _changes(rng, source):
    body = source.partition("seen = []")[2]
    outside = {**PARAMETERS, **GLOBALS, "helper": "fn"}
    used = [name for name in outside if re.search(rf"(?<![\w'.]){name}\b(?!')", body)]
    for chance in (0.4, 0.7, 1, 1):
        name = rng.choice(used or ["n"])
        change = rng.choice(CHANGES[outside[name]])
        change = change.replace("?", f"given.{name}" if name in PARAMETERS else name)
        yield change if rng.random() < chance else "pass"


class _Writer:
    def __init__(self, rng):
        self.rng = rng
        self.lines = []
        self.numbers = itertools.count()
        self.variables = [_Variable(*each, 0) for each in (GLOBALS | PARAMETERS).items()]
        self.assignable = {*PARAMETERS, *GLOBALS} - {"f", "G_fn"}

    def module(self):
        members = self.rng.sample(MEMBERS, self.rng.randint(1, 3))
        self.lines += ["class Node(Base):", *(textwrap.indent(each, _INDENT) for each in members)]
        self.lines.append(f"def program({', '.join(PARAMETERS)}):")
        self.lines += [f"    global {', '.join(GLOBALS)}", "    seen = []"]
        self.block(1, 0, self.rng.randint(2, 5))
        result = self.expression("tensor", 1)
        self.close_scopes(0)
        self.lines.append(f"    return seen, {result}")
        return ast.unparse(ast.parse("\n".join(self.lines)))  # drops spare brackets

    def block(self, indent, nesting, length):
        for _ in range(length):
            is_compound = nesting < _MAX_NESTING and self.rng.random() < (0.4, 0.15)[nesting]
            self.statement(self.rng.choice(COMPOUND if is_compound else SIMPLE), indent, nesting)

    def statement(self, template, base, nesting):
        chosen, outer_assignable = {}, self.assignable
        function = None
        for line in template.splitlines():
            text = line.lstrip()
            indent = base + (len(line) - len(text)) // len(_INDENT)
            self.close_scopes(indent)
            if indent == base:
                self.assignable = outer_assignable
            if text == "...":
                self.block(indent, nesting + 1, self.rng.choice([1, 1, 2]))
                continue
            if text == "RISK":
                self.statement(self.rng.choice(RISKY), indent, nesting)
                continue
            born = []
            self.lines.append(_INDENT * indent + self.fill(text, 2, chosen, born))
            if text.startswith("def "):
                self.assignable = set()
                function = born.pop(0) if text.startswith("def &") else None
            for name, kind in born:
                self.variables.append(_Variable(name, kind, indent + text.endswith(":")))
                self.assignable.add(name)
        self.close_scopes(base)
        self.assignable = outer_assignable
        if function is not None:  # only now, so that it cannot call itself
            self.variables.append(_Variable(*function, base))
            self.lines.append(f"{_INDENT * base}log.append({function[0]}(n))")

    def close_scopes(self, indent):
        """Forget deeper variables. Most are kept in `seen`; the rest test what never escapes."""
        while self.variables[-1].indent > indent:
            variable = self.variables.pop()
            use = {"iter": "list({})", "fn": "{}(1)"}.get(variable.kind, "{}")
            use = "{}" if self.rng.random() < 0.2 else use
            if self.rng.random() < 0.85:
                line = f"seen.append({use.format(variable.name)})"
                self.lines.append(_INDENT * variable.indent + line)

    def fill(self, template, depth, chosen, born):
        def replace(hole):
            sign, kind, label = hole.groups()
            if label and hole[0] in chosen:
                return chosen[hole[0]]
            if sign == "&":
                born.append((f"{kind}{next(self.numbers)}", kind))
                text = born[-1][0]
            elif sign == "$":
                text = self.expression(kind, depth)
            elif sign == "~":
                self.variables += [_Variable("e", "int", 0)] * 4
                text = self.expression(kind, max(depth, 1))
                del self.variables[-4:]
            else:
                allowed = {"!": self.assignable, "^": PARAMETERS}.get(sign)
                # A nested function may have nothing of its own to assign to.
                text = self.variable(kind, allowed) or f"globals()['G_{kind}']"
            chosen[hole[0]] = text
            return text

        return _HOLE.sub(replace, template)

    def variable(self, kind, allowed=None):
        names = [each.name for each in self.variables if each.kind == kind]
        names = [name for name in names if allowed is None or name in allowed]
        return self.rng.choices(names, range(1, len(names) + 1))[0] if names else None

    def expression(self, kind, depth):
        if depth > 0 and kind in EXPRESSIONS and self.rng.random() < (0.45, 0.85)[depth - 1]:
            return f"({self.fill(self.rng.choice(EXPRESSIONS[kind]), depth - 1, {}, [])})"
        name = self.variable(kind) if self.rng.random() < 0.8 else None
        if name is not None:
            return name
        leaf = self.fill(self.rng.choice(LEAVES[kind]), 0, {}, [])
        return f"({leaf})" if kind == "int" else leaf
