"""The only holder of the real objects that a capture starts from. It answers a question only by recording it.

No question runs the user's code: the caller asks for a value's class first, and names the C function to read it with.
"""

import collections
import math
import operator
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tracer.facts.facts import EMPTY, EXISTS, FILLED, Equals, HasKeys, Is, Length, Probe, TypeIs, Wording
from tracer.facts.inputs import Facts, Input, Pack, address
from tracer.facts.ledger import Ledger, index_steps
from tracer.facts.terms import THIS, Attr, Constant, Item, Nth, Term

_CACHED_INTS = {number: number for number in range(-5, 257)}
_SETTLED_BY_EQUALITY = frozenset({int, str, bytes, torch.device})
_PLAIN_MAPPINGS = (dict, collections.OrderedDict)
_ONLY_EXISTS = (EXISTS,)
_FEW_VALUES = 6  # which are quicker to index than to unpack
_float_bits = struct.Struct("d").pack


class Gate(Ledger):
    def __init__(self) -> None:
        super().__init__()
        self.probes = 0  # how many have been made
        self._outer_exception = sys.exception()
        self._type_facts: dict[int, tuple[TypeIs]] = {}
        self._item_steps: dict[str, Item] = {}
        self._first_paths: dict[int, Input] = {}
        self._distinct: dict[int, Input] = {}

    def close(self) -> Facts:
        """Let go of the real objects."""
        for source in self._inputs:
            source._real = source.value = None
        return self.facts

    def example(self, source: Input) -> Any:
        """The value in this call, with no fact. It may steer how a thing is compiled, and never what is computed."""
        return source._real

    # Class, identity and value

    def type_of(self, source: Input) -> type:
        cls = source.cls
        if cls is None:
            cls = source.cls = type(source._real)
            facts = self._type_facts.get(address(cls))
            if facts is None:
                facts = self._type_facts[address(cls)] = (TypeIs(self.constant(cls)),)
            source.facts = facts if source.facts is _ONLY_EXISTS else facts + source.facts
        return cls

    def pin(self, source: Input) -> Any:
        """The object itself, which must then be the same one in every call."""
        real = source._real
        if not source.is_constant:
            source.cls = type(real)
            others = [fact for fact in source.facts if type(fact) not in (TypeIs, Is) and fact is not EXISTS]
            source.facts = (self.make(Is, self.constant(real, address(real)), True), *others)
        return real

    def recognize[Answer](self, source: Input, classify: Callable[[Any], Answer]) -> Answer:
        """What `classify` says of the object, which is pinned if that is true.

        Otherwise there is no fact, so the caller must go on in a way that is right for any object.
        """
        answer = classify(source._real)
        if answer:
            self.pin(source)
        return answer

    def value(self, source: Input) -> Any:
        """An immutable object, of which every call must have one that nothing could tell from it."""
        real, cls = source._real, self.type_of(source)
        if cls is int and _CACHED_INTS.get(real) is real:
            return self.pin(source)  # one quick test, in place of the type and the value
        if cls is float and (real == 0 or math.isnan(real)):
            self.probe(_float_bits, source)
        elif cls is float or cls in _SETTLED_BY_EQUALITY:
            self._file(source, self.make(Equals, self.constant(real, (cls, real))))
        else:
            if real == real:  # NumPy has NaNs too
                self._file(source, self.make(Equals, self.constant(real)))
            self.probe(_bounds if cls is range else repr, source)
        return real

    def is_same(self, first: Input, second: Input) -> bool:
        answer = first._real is second._real
        if first.is_constant:
            first, second = second, first
        if not second.is_constant:
            self._file_probe(operator.is_, (first, second), answer)
        elif not first.is_constant:
            self._file(first, self.make(Is, second.step, answer))
        return answer

    def first_path(self, source: Input) -> Input:
        """The input through which the same object was first reached, so that each object has one value."""
        first = self._first_paths.setdefault(address(source._real), source)
        if first.is_constant:
            self.pin(source)
        elif first is not source:
            self.is_same(source, first)
        return first

    def keep_distinct(self, source: Input) -> None:
        """Rely on an object being none of the others given here."""
        self._distinct[address(source._real)] = source

    def expect_distinct(self) -> None:
        if len(self._distinct) > 1:
            self.probe(are_distinct, self.pack(self._distinct.values()))

    # Containers

    def is_empty_container(self, source: Input, classes: Sequence[type]) -> bool:
        """If so, only its being falsy is recorded. Otherwise there is no fact, as for `recognize`."""
        real = source._real
        if source.cls is not None or type(real) not in classes or real or address(real) in self._first_paths:
            return False
        source.facts = (EMPTY,)
        return True

    def is_filled(self, container: Input) -> bool:
        """The truth of an instance of exactly a builtin container."""
        self._file(container, FILLED if container._real else EMPTY)
        return bool(container._real)

    def length(self, container: Input, base: type[Any], is_like_base: bool = False) -> int:
        """The length as the builtin class `base` has it."""
        if container.cls is not base and not is_like_base:
            size: int = self.probe(base.__len__, container)
            return size
        size = len(container._real)
        self._file(container, self.make(Length, size) if size or is_like_base else EMPTY)
        return size

    def items(self, container: Input, base: type[Any], is_like_base: bool = False) -> list[Input]:
        """All the items of a sequence or a set. `is_like_base` tells that its class iterates as that does."""
        size = self.length(container, base, is_like_base)
        iterable = THIS if container.cls is base or is_like_base else self.call(base.__iter__, THIS)
        is_indexed = container.cls in (list, tuple, collections.deque)
        steps = index_steps(size) if is_indexed else [self.make(Nth, iterable, index) for index in range(size)]
        return self._spread(container, iterable, base.__iter__(container._real), steps)

    def list_item(self, container: Input, index: int) -> Input | None:
        """One item of a list. If it has none there, there is no fact."""
        if not -len(container._real) <= index < len(container._real):
            return None
        item = self._child(container, container._real[index], self._item_step(index))
        item.facts = _ONLY_EXISTS
        return item

    def item(self, mapping: Input, key: object) -> Input | None:
        """What a dict has under `key`, if anything."""
        real = dict.get(mapping._real, key, mapping)
        if mapping.cls not in _PLAIN_MAPPINGS:
            return self.load(mapping, dict.get, key) if self.probe(dict.__contains__, mapping, key) else None
        step = (type(key) is str and self._item_steps.get(key)) or self._item_step(key)
        if real is mapping:
            mapping.absent += (step.key,)
            return None
        item = self._child(mapping, real, step)
        item.facts = _ONLY_EXISTS
        return item

    def entry(self, namespace: dict[str, Any], name: str) -> Input:
        """A global that a module always has."""
        found = self.item(self.constant_input(namespace, f"vars({namespace['__name__']})"), name)
        assert found is not None
        return found

    def _item_step(self, key: object) -> Item:
        step = self.make(Item, self.constant(key))
        if type(key) is str:
            self._item_steps[key] = step
        return step

    def entries(self, mapping: Input, base: type[Any]) -> tuple[Sequence[str | int | Input], list[Input]]:
        """All the keys and values of a dict, as the class `base` has them."""
        real = mapping._real
        keys, values = [*base.keys(real)], self.call(base.values, THIS)
        is_exact = mapping.cls in (base, collections.defaultdict)
        are_literals = {str, int}.issuperset(map(type, keys))
        if not keys:
            self.length(mapping, base)
            return [], []
        if are_literals:
            view = THIS if is_exact else self.call(base.keys, THIS)
            mapping.facts += (self._made.setdefault((HasKeys, view, *keys), HasKeys(view, keys)),)
        else:
            listed = self._child(mapping, tuple(keys), self.call(tuple, self.call(base.keys, THIS)))
            listed.cls = tuple
            keys = self.items(listed, tuple)
        if not (are_literals and is_exact):
            positions = [self.make(Nth, values, index) for index in range(len(keys))]
            return keys, self._spread(mapping, values, base.values(real), positions)
        steps = [*map(self._item_step, keys)]
        if len(keys) > _FEW_VALUES:
            return keys, self._spread(mapping, values, base.values(real), steps)
        return keys, [self._child(mapping, item, step) for item, step in zip(base.values(real), steps, strict=True)]

    # Fields and calls

    def attribute(self, owner: Input, name: str, cls: type | None = None) -> Input:
        """An attribute that C holds. If it is an instance of exactly `cls`, it is taken always to be."""
        found = self._child(owner, getattr(owner._real, name), self.make(Attr, name))
        found.cls = cls if type(found._real) is cls else None
        return found

    def field(self, owner: Input, descriptor: Any, is_plain_attribute: bool) -> Input | None:
        """What a C descriptor gives, if it is set. `is_plain_attribute` tells that nothing hides it."""
        if not _is_set(descriptor, owner._real):
            self.probe(_is_set, descriptor, owner)
            return None
        step = self.make(Attr, descriptor.__name__) if is_plain_attribute else self.call(bind_in_c, descriptor, THIS)
        return self._child(owner, bind_in_c(descriptor, owner._real), step)

    def require(self, source: Input) -> None:
        """Have the guard load an input, whether or not anything looks at it."""
        source.facts = source.facts or _ONLY_EXISTS

    def load(self, owner: Input, function: Callable[..., object], *args: object) -> Input:
        """`function(owner, *args)`, which the guard only calls if it needs the result."""
        return self._child(owner, self._evaluate(function, (owner, *args)), self.call(function, THIS, *args))

    def derive(self, function: Callable[..., object], *operands: object, cls: type | None = None) -> Input:
        """The result of a call that every guard makes, once. `cls` is its class, if it can have no other."""
        call = self.call(function, *operands)
        self.probes += not any(issubclass(type(each), Term) for each in operands)
        source = self._roots.get(call) or self._root(self._evaluate(function, operands), call)
        source.cls = cls or source.cls
        return source

    def outer_exception(self) -> Input:
        """What was being handled when the capture began."""
        return self._root(self._outer_exception, self.call(sys.exception))

    def probe[Answer](
        self, function: Callable[..., Answer], *operands: object, wording: Wording | None = None
    ) -> Answer:
        """The answer of a call that only reads. It must be of a kind that `==` tells apart from any other."""
        answer = self._evaluate(function, operands)
        if wording is None:
            self._file_probe(function, operands, answer)
        else:
            self._file_apart(Probe(self.call(function, *operands), self.constant(answer), wording))
        return answer

    def _evaluate[Answer](self, function: Callable[..., Answer], operands: Sequence[object]) -> Answer:
        reals: list[object] = []
        for each in operands:
            if type(each) is Pack:
                reals += [member._real for member in each.members]
            else:
                reals.append(each._real if type(each) is Input else each.real if type(each) is Constant else each)
        try:
            return function(*reals)
        except Exception as error:  # which is an answer too
            self._file_probe(raised_by, (function, *operands), type(error))
            raise


_bounds = operator.attrgetter("start", "stop", "step")


def are_distinct(*objects: object) -> bool:
    return len({*map(address, objects)}) == len(objects)


def raised_by(function: Callable[..., object], *args: object) -> type | None:
    try:
        function(*args)
    except Exception as error:
        return type(error)
    return None


def bind_in_c(descriptor: Any, owner: object) -> Any:
    return descriptor.__get__(owner, type(owner))


def _is_set(descriptor: Any, owner: object) -> bool:
    return raised_by(bind_in_c, descriptor, owner) not in (AttributeError, ValueError)  # an unset slot or cell
