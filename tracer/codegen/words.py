"""Facts in words: all that a guard checks, and the first that no longer holds."""

import contextlib
import reprlib
import types
from collections.abc import Iterator, Sequence
from typing import Any

from tracer.codegen.spelling import Source, Spelling
from tracer.facts.facts import EXISTS, Fact, Lacks, Probe
from tracer.facts.inputs import Facts, Input, Pack
from tracer.facts.terms import Constant, Local, Output, Parameter


class _Brief(reprlib.Repr):
    def repr1(self, x: Any, level: int) -> str:
        if type(x) is int and x.bit_length() > _MAX_BITS:
            return f"<an int of {x.bit_length():,} bits>"
        try:
            return super().repr1(x, level)
        except Exception:  # reprlib trusts any class that is named as a builtin is
            return f"<{type(x).__qualname__} object>"


def own_name(real: Any) -> str | None:
    """The name that a function, a class or a module has. No `__getattr__` is asked, since one may do anything."""
    real = real.__func__ if type(real) is types.MethodType else real
    for attribute in ("__qualname__", "__name__"):
        with contextlib.suppress(Exception):
            name = object.__getattribute__(real, attribute)
            if type(name) is str and name:
                return name
    return None


_brief = _Brief()
_brief.maxother = _brief.maxstring = 100
_brief.maxlist = _brief.maxtuple = 12
_MAX_LENGTH = 400
_MAX_BITS = 2000  # Python may refuse to print an int of more than 640 digits


class Words(Spelling):
    def __init__(self) -> None:
        self._paths: dict[Input, str] = {}

    def name(self, real: Any) -> str:
        if type(real) is dict and "__builtins__" in real and type(real.get("__name__")) is str:
            return f"vars({real['__name__']})"  # what a module holds is no part of a report
        if type(real) is types.CodeType:
            return f"the code of {real.co_qualname}"
        name = own_name(real)
        if name is None:
            return _brief.repr(real)
        return name.rpartition(".")[2] if "pybind11" in name else name

    def constant(self, constant: Constant) -> str:
        return constant.label or super().constant(constant)

    def variable(self, term: Input | Local | Output) -> str:
        if not isinstance(term, Input):
            return f"outputs[{term.position}]" if isinstance(term, Output) else self.term(term.definition)
        unnamed, each = [], term
        while each not in self._paths:
            unnamed.append(each)
            if each.parent is None:
                break
            each = each.parent
        for each in reversed(unnamed):
            step, parent = each.step, self._paths[each.parent] if each.parent else ""
            path = step.label if isinstance(step, Parameter) else self.term(step, parent)
            self._paths[each] = path if len(path) <= _MAX_LENGTH else f"{path[:_MAX_LENGTH]}..."
        return self._paths[term]

    def pack(self, pack: Pack) -> str:
        paths = [*map(self.variable, pack.members)]
        return ", ".join(paths if len(paths) <= _brief.maxlist else [paths[0], "...", paths[-1]])

    def sentences(self, fact: Fact, this: str) -> list[str]:
        if isinstance(fact, Probe) and fact.wording:
            return fact.wording.describe([*map(self.variable, _inputs_of(fact))])
        if isinstance(fact, Lacks):
            return [self.fact(Lacks((key,)), this) for key in fact.keys]
        return [f"{this} exists" if fact is EXISTS else self.fact(fact, this)]


def _inputs_of(probe: Probe) -> list[Input]:
    return [member for arg in probe.call.args if isinstance(arg, Pack) for member in arg.members]


def _in_order(facts: Facts) -> Iterator[Input | Probe]:
    """Each check, followed by all that was reached through it."""
    reached: dict[object, list[Input]] = {}
    for source in reversed(facts.inputs):
        reached.setdefault(source.parent, []).append(source)
    pending = facts.checks[::-1]
    while pending:
        check = pending.pop()
        yield check
        pending += reached.get(check, ())


def describe_facts(facts: Facts) -> list[str]:
    words, lines = Words(), []
    for check in _in_order(facts):
        for fact in check.all_facts if isinstance(check, Input) else (check,):
            lines += words.sentences(fact, words.variable(check) if isinstance(check, Input) else "")
    return lines


class _Evaluator(Source):
    """Works terms and facts out one at a time."""

    def __init__(self, values: dict[Input, Any]) -> None:
        super().__init__()
        self.values = values

    def variable(self, term: Input | Local | Output) -> str:
        assert isinstance(term, Input)
        return self.name(self.values[term])

    def pack(self, pack: Pack) -> str:
        return f"*{self.name([self.values[member] for member in pack.members])}"

    def name(self, real: Any) -> str:
        self.namespace[name := self.new_variable()] = real
        return name

    def evaluate(self, text: str, this: object = None) -> Any:
        return eval(text, self.namespace, {"this": this})


def first_failure(facts: Facts, arguments: Sequence[Any]) -> str | None:
    """Say which fact fails for `arguments`, what it was and what it is now."""
    words, code = Words(), _Evaluator(dict(zip(facts.parameters, arguments, strict=True)))

    def failure(fact: Fact, path: str, value: object) -> str | None:
        if code.evaluate(code.fact(fact, "this"), value):
            return None
        if isinstance(fact, Probe) and fact.wording:
            inputs = _inputs_of(fact)
            return fact.wording.explain_failure([*map(words.variable, inputs)], [code.values[i] for i in inputs])
        if isinstance(fact, Lacks):
            return f"{path} has gained {words.constant(next(key for key in fact.keys if key.real in value))}"  # type: ignore[operator]
        said, spelled = words.comparison(fact, path), code.comparison(fact, "this")
        if said is None or spelled is None or said[1] == "is not":
            return f"{words.fact(fact, path)} no longer holds"
        return f"{said[0]} was {said[2]}, and is now {_brief.repr(code.evaluate(spelled[0], value))}"

    for check in _in_order(facts):
        path = words.variable(check) if isinstance(check, Input) else words.term(check.call)
        try:
            if isinstance(check, Probe):
                found = failure(check, "", None)
            else:
                if check not in code.values:
                    parent = code.values[check.parent] if check.parent else None
                    code.values[check] = code.evaluate(code.term(check.step, "this"), parent)
                found = next(filter(None, (failure(fact, path, code.values[check]) for fact in check.all_facts)), None)
        except Exception as error:
            return f"{path} could be read, and now raises {_brief.repr(error)}"
        if found:
            return found
    return None
