"""Records how each outside value was reached, and every answer that a capture got from it."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from typing import Any, Final, NamedTuple

_MOST_NAMED_ARGUMENTS = 30  # CPython passes no more than these on its stack
HOLE: Final = "\0"
"""Stands for a value in a piece of source. `repr` escapes it, so no user's text can pose as one."""

TYPE: Final = f"type({HOLE})"
LENGTH: Final = f"len({HOLE})"
UNREAD: Final[Any] = object()
_LITERAL_TYPES = frozenset({str, int, bool, bytes, type(None)})
_BUILTINS = dict(vars(builtins))


class Fact(NamedTuple):
    """Holds when the source text `subject relation expected` is true."""

    subject: str
    relation: str = ""
    expected: str = ""
    detail: str = ""  # an expression that says why it fails, where the subject's value does not
    shortcut: tuple[str, str] | None = None  # a statement, and a quick test that implies the fact
    wording: Callable[[], list[str]] | None = None  # for a fact whose source tells a reader little


LOADED: Final = (Fact(HOLE),)  # asks only that the load succeeds
FALSY: Final = (Fact(f"not {HOLE}"),)


class Input:
    """A value from outside, and the facts about it alone. Until it is looked at there are none."""

    __slots__ = (
        "absent",
        "children",
        "facts",
        "is_constant",
        "is_typed",
        "name",
        "parent",
        "path",
        "real",
        "spread",
        "step",
        "value",
    )

    def __init__(self, real: Any, parent: Input | None, step: str) -> None:
        self.real = real
        self.parent = parent
        self.step = step  # how to get it, with HOLE for the parent
        self.facts: tuple[Fact, ...] = ()  # with HOLE for this value
        self.absent: tuple[object, ...] = ()  # keys that it lacks
        self.children: list[Input] | None = None
        self.spread: tuple[str, list[Input]] | None = None  # children that one unpacking loads
        self.name: str | None = None  # its variable, if code other than its own facts needs it
        self.path: str | None = None
        self.value: Any = UNREAD
        self.is_typed = False
        self.is_constant = False

    def expect(self, subject: str, relation: str = "", expected: str = "") -> None:
        fact = Fact(subject, relation, expected)
        if fact not in self.facts:
            self.facts += (fact,)

    @property
    def below(self) -> list[Input]:
        """The values that are loaded through this one, in the order in which they are checked."""
        return [*(self.children or ()), *(self.spread[1] if self.spread else ())]

    def describe(self) -> str:
        """An expression for this value that is the same in every capture of a segment."""
        unnamed = []
        each = self
        while each.path is None and each.parent is not None:
            unnamed.append(each)
            each = each.parent
        path = each.step if each.path is None else each.path
        for each in reversed(unnamed):
            each.path = path = each.step.replace(HOLE, path)
        return path


def walk(roots: list[Input]) -> list[Input]:
    """`roots` and all that is below them, in the order in which they are checked."""
    found, pending = [], roots[::-1]
    while pending:
        source = pending.pop()
        found.append(source)
        if source.spread:
            pending += source.spread[1][::-1]
        if source.children:
            pending += source.children[::-1]
    return found


class Gate:
    """The facts of one capture. They form trees under `steps`, which are checked in order."""

    def __init__(self) -> None:
        self.parameters: list[Input] = []
        self.steps: list[Input | Fact] = []
        self.inputs: list[Input] = []  # parents come before their children
        self.packs: dict[Input, tuple[Input, ...]] = {}  # tuples of many inputs, each with its members
        self.namespace: dict[str, Any] = {"__builtins__": _BUILTINS}
        self._constant_names: dict[object, str] = {}
        self._constants: dict[int, Input] = {}
        self._derived: dict[str, Input] = {}
        self._facts: set[Fact] = set()
        self._variables = 0

    def parameter(self, real: Any, label: str) -> Input:
        source = self._root(real, "")
        source.path = label
        self.name(source)
        self.parameters.append(source)
        return source

    def constant_input(self, real: Any, label: str | None = None) -> Input:
        """An object that the guard holds on to, so that only its contents need facts."""
        source = self._constants.get(id(real))
        if source is None:
            source = self._constants[id(real)] = self._root(real, "")
            source.name = source.path = self.constant(real)
            source.is_constant = source.is_typed = True
        if label is not None:
            source.path = label
        return source

    def derive(self, real: Any, expression: str) -> Input:
        """The value of `expression`, over variables from `name`. It is always evaluated."""
        source = self._derived.get(expression)
        if source is None:
            source = self._derived[expression] = self._root(real, expression)
            self.name(source)
        return source

    def listed(self, sources: Sequence[Input]) -> str:
        """Source for `sources` as the arguments of a call. Many become a pack, which later calls share."""
        if len(sources) <= _MOST_NAMED_ARGUMENTS:
            return "".join([f"{self.name(source)}, " for source in sources])
        members = tuple(sources)
        pack = next((pack for pack, others in self.packs.items() if others == members), None)
        if pack is None:
            pack = self._root(None, f"({members[0].describe()}, ..., {members[-1].describe()})")
            self.packs[pack] = members
        return f"*{self.name(pack)}, "

    @property
    def roots(self) -> list[Input]:
        return [step for step in self.steps if isinstance(step, Input)]

    def _root(self, real: Any, step: str) -> Input:
        source = Input(real, None, step)
        self.steps.append(source)
        self.inputs.append(source)
        return source

    def child(self, parent: Input, real: Any, step: str) -> Input:
        source = Input(real, parent, step)
        if parent.children is None:
            parent.children = [source]
        else:
            parent.children.append(source)
        self.inputs.append(source)
        return source

    def spread(self, parent: Input, iterable: str, reals: Any, steps: Any) -> list[Input]:
        """All the items of `iterable`, whose length some fact must fix."""
        sources = [Input(real, parent, step) for real, step in zip(reals, steps, strict=False)]
        parent.spread = (iterable, sources)
        self.inputs += sources
        return sources

    def expect(self, subject: str, relation: str = "", expected: str = "", **more: Any) -> None:
        """Record a fact about several values, or about none."""
        fact = Fact(subject, relation, expected, **more)
        if fact not in self._facts:
            self._facts.add(fact)
            self.steps.append(fact)

    def name(self, source: Input) -> str:
        """The variable that holds `source` in generated code."""
        if source.name is None:
            source.name = self.variable()
        return source.name

    def name_aside(self, source: Input) -> str:
        """As `name`, by loading it once more. So what is below it can still be checked along with its owner."""
        parent = source.parent
        if source.name or parent is None or parent.spread or not source.below or not source.step.startswith(HOLE + "["):
            return self.name(source)
        return self.name(self.child(parent, source.real, source.step))

    def variable(self) -> str:
        self._variables += 1
        return f"v{self._variables}"

    def constant(self, real: Any, key: object = None) -> str:
        """Source text for an object. Those with equal keys share one, as do identical ones."""
        kind = type(real)
        if kind in _LITERAL_TYPES and (kind is not int or real.bit_length() < 64):
            return repr(real) if kind is not int or real >= 0 else f"({real})"
        return self.hold(real, key)

    def hold(self, real: Any, key: object = None) -> str:
        """A name for the object itself, even if it could be written as a literal."""
        kind = type(real)
        key = id(real) if key is None else key
        name = self._constant_names.get(key)
        if name is None:
            label = real.__name__ if issubclass(kind, type) or kind is type(len) else "c"
            if _BUILTINS.get(label) is real:
                name = label
            else:
                label = label.strip("_") if label.isascii() and label.isidentifier() else "c"
                name = f"{label if label.isidentifier() else 'c'}_{len(self.namespace)}"
                self.namespace[name] = real
            self._constant_names[key] = name
        return name

    def all_facts(self, source: Input) -> tuple[Fact, ...]:
        return source.facts + tuple(Fact(self.constant(key), "not in", HOLE) for key in source.absent)

    def value_of(self, constant: str) -> object:
        """The inverse of `constant`."""
        return self.namespace[constant] if constant in self.namespace else eval(constant, {})

    def release(self) -> None:
        """Let go of the values that were captured from. The facts stay, to explain a miss."""
        for source in self.inputs:
            source.real = source.value = None
        self._constants.clear()
        self._derived.clear()
        self._facts.clear()
