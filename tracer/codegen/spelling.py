"""Terms and facts as Python expressions. Generated code and reports differ only in how they name things."""

import builtins
import operator
from typing import Any, Final

from tracer.facts.facts import EMPTY, EXISTS, FILLED, Equals, Fact, HasKeys, Is, Lacks, Length, Probe, TypeIs, has_keys
from tracer.facts.inputs import Input, Pack, address
from tracer.facts.terms import THIS, Attr, Call, Constant, Display, Item, Local, Nth, Output, Term

OPERATOR_SYMBOLS: Final[dict[object, str]] = {
    operator.add: "+", operator.sub: "-", operator.mul: "*", operator.truediv: "/",
    operator.floordiv: "//", operator.mod: "%", operator.pow: "**", operator.matmul: "@",
    operator.lshift: "<<", operator.rshift: ">>", operator.and_: "&", operator.or_: "|",
    operator.xor: "^", operator.eq: "==", operator.ne: "!=", operator.lt: "<", operator.le: "<=",
    operator.gt: ">", operator.ge: ">=", operator.is_: "is",
}  # fmt: skip
_INFIX = {address(function): symbol for function, symbol in OPERATOR_SYMBOLS.items()}
_BRACKETS: dict[type, str] = {tuple: "()", list: "[]", dict: "{}"}
_LITERAL_TYPES = frozenset({str, int, bool, bytes, type(None)})
_BUILTINS = dict(vars(builtins))
_MOST_NAMED_ARGUMENTS = 30  # CPython passes no more than these on its stack
_MANY_ABSENT_KEYS = 8


class Spelling:
    def name(self, real: Any) -> str:
        """Stands for the very object."""
        raise NotImplementedError

    def variable(self, term: Input | Local | Output) -> str:
        raise NotImplementedError

    def pack(self, pack: Pack) -> str:
        return ", ".join(map(self.variable, pack.members))

    def constant(self, constant: Constant) -> str:
        real, kind = constant.real, type(constant.real)
        if kind in _LITERAL_TYPES and (kind is not int or real.bit_length() < 64):
            return repr(real) if kind is not int or real >= 0 else f"({real})"
        return self.name(real)

    def term(self, term: Term, this: str = "") -> str:
        match term:
            case Output() | Input() | Local():
                return self.variable(term)
            case Constant():
                return self.constant(term)
            case Item(key):
                return f"{this}[{self.constant(key)}]"
            case Attr(name):
                return f"{this}.{name}"
            case Display(cls, items):
                texts = [self.term(item, this) for item in items]
                texts = [*map("{}: {}".format, texts[::2], texts[1::2])] if cls is dict else texts
                return _BRACKETS[cls][0] + "".join([f"{text}, " for text in texts]) + _BRACKETS[cls][1]
            case Call(function, args):
                texts = [self.term(arg, this) for arg in args]
                symbol = _INFIX.get(address(function.real))
                return f"({texts[0]} {symbol} {texts[1]})" if symbol else self._call(function.real, *texts)
            case Nth(iterable, index):
                return f"[*{self.term(iterable, this)}][{index}]"
            case Pack():
                return self.pack(term)
        assert term is THIS
        return this

    def _call(self, function: object, *args: str) -> str:
        return f"{self.name(function)}({', '.join(args)})"

    def comparison(self, fact: Fact, this: str) -> tuple[str, str, str] | None:
        """A fact as a subject, a relation and what is expected, if it has that form."""
        match fact:
            case TypeIs(cls):
                return f"type({this})", "is", self.name(cls.real)
            case Is(other, answer):
                return this, "is" if answer else "is not", self.name(other.real)
            case Equals(other):
                return this, "==", self.constant(other)
            case Length(size):
                return f"len({this})", "==", str(size)
            case Probe(call, answer):
                is_singleton = answer.real is None or type(answer.real) is bool or isinstance(answer.real, type)
                return self.term(call, this), "is" if is_singleton else "==", self.constant(answer)
        return None

    def fact(self, fact: Fact, this: str) -> str:
        """An expression that is true when the fact holds."""
        match fact:
            case Lacks(keys) if len(keys) >= _MANY_ABSENT_KEYS:
                return f"dict.keys({this}).isdisjoint({self.name(frozenset([key.real for key in keys]))})"
            case Lacks(keys):
                return " and ".join([f"{self.constant(key)} not in {this}" for key in keys])
            case HasKeys(view, keys):
                return self._call(has_keys, self.term(view, this), self.name(keys))
        if parts := self.comparison(fact, this):
            return " ".join(parts)
        return {EMPTY: f"not {this}", FILLED: f"len({this})", EXISTS: f"({this},)"}[fact]


class Source(Spelling):
    """For generated code. Only what is spelled gets a variable."""

    def __init__(self) -> None:
        self.namespace: dict[str, Any] = {"__builtins__": _BUILTINS, "__name__": __name__}
        self.variables: dict[Input | Local | Output, str] = {}
        self.packs: dict[tuple[Input, ...], str] = {}  # those that are too large to name each member
        self._names: dict[int, str] = {address(each): repr(each) for each in (None, True, False)}
        self._count = 0

    def name(self, real: Any) -> str:
        name = self._names.get(address(real))
        if name is None:
            kind = type(real)
            label = real.__name__ if issubclass(kind, type) or kind is type(len) else "c"
            if _BUILTINS.get(label) is real:
                name = label
            else:
                label = label.strip("_") if label.isascii() and label.isidentifier() else "c"
                name = f"{label if label.isidentifier() else 'c'}_{len(self.namespace)}"
                self.namespace[name] = real
            self._names[address(real)] = name
        return name

    def new_variable(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def variable(self, term: Input | Local | Output) -> str:
        name = self.variables.get(term)
        if name is None:
            if type(term) is Input and type(term.step) is Constant:
                return self.name(term.step.real)
            name = self.variables[term] = self.new_variable()
        return name

    def pack(self, pack: Pack) -> str:
        if len(pack.members) <= _MOST_NAMED_ARGUMENTS:
            return super().pack(pack)
        if pack.members not in self.packs:
            self.packs[pack.members] = self.new_variable()
        return f"*{self.packs[pack.members]}"
