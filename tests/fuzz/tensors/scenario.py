"""A tensor program together with its callers, as a script that needs no other file.

Its source defines `scenario(jit, see)`, which makes all its own state, compiles with `jit`, and gives `see` what is
to be compared.
"""

import ast
import dataclasses
import pathlib
import random
import re

from tests.fuzz.settings import Settings, draw_settings
from tests.fuzz.writing import Writer

BREAK = "torch._dynamo.graph_break()"
_PROPS = ast.parse(pathlib.Path(__file__).with_name("props.py").read_text()).body[1:]


@dataclasses.dataclass(frozen=True)
class Scenario(Settings):
    source: str
    numbers_are_exact: bool = False  # those that reach Python, whatever the order of sums

    @property
    def script(self):
        """The source, after those props that it uses."""
        text = self.source
        for prop in reversed(_PROPS):
            named = prop.names[0] if isinstance(prop, (ast.Import, ast.ImportFrom)) else prop
            name = getattr(named, "asname", None) or named.name
            if name == "torch" or re.search(rf"(?<![\w.]){name}\b(?!=)", text):
                text = ast.unparse(prop) + ("\n\n" if named is prop else "\n") + text
        return text

    def __str__(self):
        lines = [self.script, "", "import tracer"]
        if self.forced_steps or self.counts_as_large:
            forced = Settings(forced_steps=self.forced_steps, counts_as_large=self.counts_as_large)
            lines += ["from tests.fuzz.settings import Settings", f"forced = {forced}.forced()", "forced.__enter__()"]
        compiled = f"tracer.compile(f, backend={self.backend!r}, dynamic={self.dynamic})"
        lines += [f"for jit in (lambda f: f, lambda f: {compiled}):", "    torch.manual_seed(0)"]
        return "\n".join([*lines, "    scenario(jit, lambda **seen: print(seen))", "    print(torch.rand(1))"])


class ScenarioWriter(Writer):
    def __init__(self, seed, grammar):
        super().__init__(random.Random(seed), grammar)
        self.lines.append("def scenario(jit, see):")
        self.forces_breaks = self.chance(0.1)

    def chance(self, probability):
        return self.rng.random() < probability

    def some(self, templates, indent, fewest=1, most=1):
        for _ in range(self.rng.randint(fewest, most)):
            self.statement(self.choose(templates), indent)

    def finish(self, **traits):
        source = ast.unparse(ast.parse("\n".join(self.lines)))  # drops spare brackets
        return Scenario(source, **traits, **draw_settings(self.rng, self.forces_breaks))
