"""What surrounds a captured graph, as plain data for other frontends."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tracer.facts import terms
from tracer.facts.inputs import Input, Pack


class Argument(NamedTuple):
    name: str
    """`"fn"`, `"args"` or `"kwargs"`."""


class Constant(NamedTuple):
    value: Any


class Attribute(NamedTuple):
    owner: Expression
    name: str


class Item(NamedTuple):
    container: Expression
    key: Any


class Call(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Expression, ...]


class Build(NamedTuple):
    """A new tuple, list or dict. The items of a dict are its keys and values in turn."""

    cls: type
    items: tuple[Expression, ...]


class Output(NamedTuple):
    position: int


class Once(NamedTuple):
    """A value that is made where its `number` first appears, and is the same object from then on."""

    number: int
    definition: Expression


type Expression = Argument | Constant | Attribute | Item | Call | Build | Output | Once


class Evaluator:
    """Works expressions out for one call. Inputs and `reads` must all come before any write."""

    def __init__(self, fn: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.outputs: Sequence[Any] = ()
        self._known: dict[str | int, Any] = {"fn": fn, "args": args, "kwargs": kwargs}

    def __call__(self, expression: Expression) -> Any:
        match expression:
            case Argument(name):
                return self._known[name]
            case Constant(value):
                return value
            case Attribute(owner, name):
                return getattr(self(owner), name)
            case Item(container, key):
                return self(container)[key]
            case Call(function, args):
                return function(*map(self, args))
            case Build(cls, items):
                values = [*map(self, items)]
                return cls(zip(values[::2], values[1::2], strict=True) if cls is dict else values)
            case Output(position):
                return self.outputs[position]
            case Once(number, definition):
                if number not in self._known:
                    self._known[number] = self(definition)
                return self._known[number]


class Translator:
    def __init__(self) -> None:
        self.reads: list[Expression] = []
        self._once: dict[terms.Term, Expression] = {}

    def after_graph(self, term: terms.Term) -> Expression:
        """The outside values in `term` join `reads`, since a write could change the way to one."""
        if isinstance(term, Input) and not term.is_constant:
            is_new = term not in self._once
            expression = self._define(term, self.path)
            self.reads += [expression] * is_new
            return expression
        if isinstance(term, terms.Local):
            return self._define(term, lambda local: self.after_graph(local.definition))
        if isinstance(term, terms.Call):
            return Call(term.function.real, tuple(map(self.after_graph, term.args)))
        if isinstance(term, terms.Display):
            return Build(term.cls, tuple(map(self.after_graph, term.items)))
        return Output(term.position) if isinstance(term, terms.Output) else self.path(term)

    def _define(self, term: Any, translate: Callable[[Any], Expression]) -> Expression:
        if term not in self._once:
            definition = translate(term)
            self._once.setdefault(term, Once(len(self._once), definition))
        return self._once[term]

    def path(self, term: terms.Term, this: Expression = Constant(None)) -> Expression:  # noqa: B008
        match term:
            case Input(parent=None, step=terms.Call()):  # which the guard calls once, as it does to draw a number
                return self._define(term.step, self.path)
            case Input():
                return self.path(term.step, this if term.parent is None else self.path(term.parent))
            case terms.Parameter(label):
                return Argument(label)
            case terms.Constant(real):
                return Constant(real)
            case terms.Attr(name):
                return Attribute(this, name)
            case terms.Item(key):
                return Item(this, key.real)
            case terms.Nth(iterable, index):
                return Item(Call(list, (self.path(iterable, this),)), index)
            case terms.Call(function, args):
                spread = [each for arg in args for each in (arg.members if isinstance(arg, Pack) else (arg,))]
                return Call(function.real, tuple([self.path(each, this) for each in spread]))
        return this
