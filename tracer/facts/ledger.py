"""Where the gate writes: it makes terms and facts, each distinct one once, and files them in order."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tracer.facts.facts import Fact, Probe
from tracer.facts.inputs import Facts, Input, Pack, Spread, address
from tracer.facts.terms import THIS, Call, Constant, Item, Parameter, Term

_BY_VALUE = frozenset({str, int, bytes})
_index_steps: list[Item] = []


def index_steps(count: int) -> list[Item]:
    """Steps to at least the first `count` items of a sequence. Captures take turns, so they can share them."""
    _index_steps.extend([Item(Constant(index)) for index in range(len(_index_steps), count)])
    return _index_steps


class Ledger:
    def __init__(self) -> None:
        self.facts = Facts([], [], [])
        self._inputs = self.facts.inputs
        self._made: dict[object, Any] = {}
        self._roots: dict[Term, Input] = {}
        self._filed: set[Fact] = set()

    def make[Made](self, kind: Callable[..., Made], *fields: object) -> Made:
        """The one term or fact with these fields."""
        made: Made | None = self._made.get((kind, fields))
        if made is None:
            made = self._made[kind, fields] = kind(*fields)
        return made

    def constant(self, real: object, key: object = None) -> Constant:
        """A term for `real`, or for an earlier object with the same `key`."""
        if key is None:
            key = (type(real), real) if type(real) in _BY_VALUE else address(real)
        made: Constant | None = self._made.get(key)
        if made is None:
            made = self._made[key] = Constant(real)
        return made

    def call(self, function: object, *operands: object) -> Call:
        """Operands that are not terms are constants."""
        terms = tuple([each if issubclass(type(each), Term) else self.constant(each) for each in operands])
        return self.make(Call, self.constant(function), terms)

    def pack(self, members: Iterable[Input]) -> Pack:
        return self.make(Pack, tuple(members))

    def parameter(self, real: object, label: str, cls: type | None = None) -> Input:
        """An argument of the segment. `cls` is its class, if the caller always passes that."""
        source = self._root(real, Parameter(label))
        source.cls = cls
        self.facts.parameters.append(source)
        return source

    def constant_input(self, real: object, label: str | None = None) -> Input:
        """An object that the guard holds on to, so that only its contents need facts."""
        constant = self.constant(real, address(real))
        constant.label = label or constant.label
        source = self._root(real, constant)
        source.cls = type(real)
        return source

    def _root(self, real: object, step: Term) -> Input:
        source = self._roots.get(step)
        if source is None:
            source = self._roots[step] = Input(real, None, step)
            self.facts.checks.append(source)
            self._inputs.append(source)
        return source

    def _child(self, parent: Input, real: object, step: Term) -> Input:
        source = Input(real, parent, step)
        if parent.children is None:
            parent.children = [source]
        else:
            parent.children.append(source)
        self._inputs.append(source)
        return source

    def _spread(self, parent: Input, iterable: Term, reals: Iterable[object], steps: Sequence[Term]) -> list[Input]:
        items = [Input(real, parent, step) for real, step in zip(reals, steps, strict=False)]
        parent.spread = Spread(iterable, items)
        self._inputs += items
        return items

    @staticmethod
    def _file(source: Input, fact: Fact) -> None:
        if fact not in source.facts:
            source.facts += (fact,)

    def _file_probe(self, function: object, operands: Sequence[object], answer: object) -> None:
        """A probe of one input is filed with it, so that like inputs can share their checks."""
        subjects = [each for each in operands if issubclass(type(each), Term)]
        if len(subjects) == 1 and type(subject := subjects[0]) is Input:
            call = self.call(function, *[THIS if each is subject else each for each in operands])
            self._file(subject, self.make(Probe, call, self.constant(answer)))
        else:
            self._file_apart(self.make(Probe, self.call(function, *operands), self.constant(answer)))

    def _file_apart(self, probe: Probe) -> None:
        if probe not in self._filed:
            self._filed.add(probe)
            self.facts.checks.append(probe)
