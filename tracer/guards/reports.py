"""Facts in words: all that a guard checks, and the first that no longer holds."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Iterator, Sequence
from typing import Any

from tracer.guards.gate import HOLE, Fact, Gate, Input

_NAME_OR_STRING = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[A-Za-z_]\w*""")
_brief = reprlib.Repr()
_brief.maxother = _brief.maxstring = 100
_brief.maxlist = _brief.maxtuple = 12
_MAX_LENGTH = 400


def _in_order(gate: Gate) -> Iterator[Input | Fact]:
    """Each step, followed by all that was reached through it."""
    reached: dict[object, list[Input]] = {}
    for source in reversed(gate.inputs):
        reached.setdefault(source.parent, []).append(source)
    pending = gate.steps[::-1]
    while pending:
        step = pending.pop()
        yield step
        pending += reached.get(step, ())


class _Wording:
    def __init__(self, gate: Gate) -> None:
        self._constants = gate.namespace
        self._inputs = {source.name: source for source in gate.inputs if source.name}

    def __call__(self, text: str, source: Input | None = None, depth: int = 4) -> str:
        def replace(match: re.Match[str]) -> str:
            word = match[0]
            named = self._inputs.get(word)
            if named is not None and depth and named.describe() != word:
                return self(named.describe(), depth=depth - 1)
            if word in self._inputs and self._inputs[word].is_constant and self._inputs[word].path != word:
                return str(self._inputs[word].path)
            if word not in self._constants:
                return word
            constant = self._constants[word]
            name = getattr(constant, "__qualname__", None) or getattr(constant, "__name__", None)
            if not isinstance(name, str):
                return _brief.repr(constant)
            return name.rpartition(".")[2] if "pybind11" in name else name

        if source is not None:
            text = text.replace(HOLE, source.describe())
        if len(text) > _MAX_LENGTH:
            text = f"{text[:_MAX_LENGTH]}..."
        return _NAME_OR_STRING.sub(replace, text)

    def fact(self, fact: Fact, source: Input | None) -> str:
        if fact == Fact(HOLE):
            return f"{self(HOLE, source)} exists"
        return self(" ".join(fact[:3]).strip(), source)


def describe_facts(gate: Gate) -> list[str]:
    words = _Wording(gate)
    lines: list[str] = []
    for step in _in_order(gate):
        if isinstance(step, Fact):
            lines += map(words, step.wording()) if step.wording else [words.fact(step, None)]
        else:
            lines += [words.fact(fact, step) for fact in gate.all_facts(step)]
    return lines


def first_failure(gate: Gate, arguments: Sequence[Any]) -> str | None:
    """Say which fact fails for `arguments`, what it was and what it is now."""
    words = _Wording(gate)
    variables = dict(gate.namespace)
    values = dict(zip(gate.parameters, arguments, strict=True))

    def evaluate(text: str, value: Any = None) -> Any:
        variables["value"] = value
        return eval(text.replace(HOLE, "value"), variables)

    def failure(fact: Fact, source: Input | None, value: Any = None) -> str | None:
        if fact == Fact(HOLE) or evaluate(" ".join(fact[:3]), value):
            return None
        if fact.detail:
            return words(str(evaluate(fact.detail, value)))
        if fact.relation not in ("is", "=="):
            return f"{words.fact(fact, source)} no longer holds"
        now = _brief.repr(evaluate(fact.subject, value))
        return f"{words(fact.subject, source)} was {words(fact.expected, source)}, and is now {now}"

    for step in _in_order(gate):
        try:
            if isinstance(step, Fact):
                found = failure(step, None)
            else:
                if step.is_constant:
                    values[step] = evaluate(str(step.name))
                elif step in gate.packs:
                    values[step] = tuple(map(values.__getitem__, gate.packs[step]))
                elif step not in values:
                    values[step] = evaluate(step.step, step.parent and values[step.parent])
                if step.name and not step.is_constant:
                    variables[step.name] = values[step]
                failures = (failure(fact, step, values[step]) for fact in gate.all_facts(step))
                found = next(filter(None, failures), None)
        except Exception as error:
            subject = words(step.subject if isinstance(step, Fact) else step.describe())
            return f"{subject} could be read, and now raises {error!r}"
        if found:
            return found
    return None
