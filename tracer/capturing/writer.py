"""Works out the statements that make a capture real: new objects, writes to old ones, and the result."""

import operator
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from torch import fx

from tracer import internals
from tracer.errors import BreakEarlier, Unsupported
from tracer.facts.gate import bind_in_c
from tracer.facts.inputs import Input
from tracer.facts.terms import Call, Display, Local, Output, Term
from tracer.graph.metas import FROM_DATA
from tracer.heap import kinds
from tracer.heap.journal import STORE_MEMBER
from tracer.heap.values import MISSING, Bound, Identity, Obj, Reading, Sym, TensorValue, Value
from tracer.space.rulebook import RECIPES
from tracer.space.space import Space

_ALLOCATED = (object, dict, list, OrderedDict, defaultdict, types.SimpleNamespace, types.CellType)
"""C types whose `__new__` makes an empty instance. Others are scalars, tuples, or have a recipe."""


def attributes_of(instance: object) -> Any:
    return object.__getattribute__(instance, "__dict__")


def unset(descriptor: Any, instance: object) -> None:
    descriptor.__set__(instance, None)
    descriptor.__delete__(instance)


class Writer:
    def __init__(self, space: Space) -> None:
        self._space = space
        self._constant = space.gate.constant
        self.statements: list[Term] = []
        self.outputs: dict[fx.Node, Output] = {}
        self.from_data: dict[Term, tuple[int, ...]] = {}  # see `Pause`
        self._made: dict[int, tuple[Term, Value]] = {}
        self._unfinished: set[Obj] = set()

    def write_journal(self) -> None:
        journal = self._space.journal
        for function, args in journal.effects:
            self._do(function, *args)
        for target in journal.written:
            assert target.writes is not None
            for method, args in target.writes.entries.values():
                self._write(target, method, args)

    def _write(self, target: Obj, method: str, args: tuple[Any, ...]) -> None:
        base = kinds.container_base(target.cls)
        if method == STORE_MEMBER:
            self._store_member(target, *args)
        elif isinstance(target.owner, type):
            self._do(type.__setattr__ if method == "__setitem__" else type.__delattr__, target.owner, *args)
        elif method == "__setitem__" and target.cls is base:
            self._do(operator.setitem, target, *args)
        else:
            self._do(getattr(base, method), target, *args)

    def _store_member(self, target: Obj, field: str, value: Value) -> None:
        descriptor = kinds.find_in_mro(target.cls, field, kinds.FIELD_DESCRIPTORS)
        if value is MISSING:
            self._do(unset, descriptor, target)
        else:
            self._do(descriptor.__set__, target, value)

    def _do(self, function: Callable[..., object], *args: Value) -> None:
        statement = self.call(function, args)
        self.statements.append(statement)

    def call(self, function: Callable[..., object], args: Iterable[Value]) -> Call:
        return Call(self._constant(function), tuple([self.term(arg) for arg in args]))

    @staticmethod
    def display(items: list[Term]) -> Display:
        return Display(tuple, items)

    def term(self, value: Value) -> Term:
        """How to get a value. The statements that it needs are added."""
        if type(value) is TensorValue and not (value.source or value.attrs or value.members or value.is_recast):
            return self._output(value)
        if type(value) is Input:
            return value
        if type(value) is Reading:
            return self._output(value)
        source = value.source if type(value) is Sym else self._space.source_of(value)
        if source is not None:
            if source.is_from_data or (type(value) is TensorValue and value.meta and value.meta.has_data_sizes):
                self._note_data(source, value)
            return source
        if id(value) in self._made:
            return self._made[id(value)][0]
        if isinstance(value, Obj):
            return self._object(value)
        if type(value) is tuple:
            return self._define(value, Display(tuple, [self.term(item) for item in value]))
        if type(value) is slice:
            return self.call(slice, (value.start, value.stop, value.step))
        if type(value) is Identity:
            return self.call(value.function, (value.of,))
        if type(value) is Bound:
            return self._define(value, self._method(value))
        self._space.classes.check_can_leave(value)
        return self._constant(value)

    def _output(self, value: TensorValue | Reading) -> Output:
        graph = self._space.graph
        node = graph.node(value) if isinstance(value, TensorValue) else graph.number_node(value)
        output = self.outputs.get(node)
        if output is None:
            output = self.outputs[node] = Output(len(self.outputs))
            if isinstance(value, Reading) or value.meta.has_data_sizes:
                self._note_data(output, value)
        return output

    def _note_data(self, term: Term, value: Value) -> None:
        shape = value.meta.shape if type(value) is TensorValue else ()
        self.from_data[term] = tuple([dim for dim, size in enumerate(shape) if size is FROM_DATA])

    def _method(self, method: Bound) -> Term:
        function: Any = method.function
        if type(function) in kinds.METHOD_DESCRIPTORS:
            return self.call(bind_in_c, (function, method.owner))
        if type(function) is types.ClassMethodDescriptorType:
            return self.call(function.__get__, (None, method.owner))
        return self.call(types.MethodType, (function, method.owner))

    def _define(self, value: Value, definition: Term) -> Term:
        """Give `value` a variable, unless a cycle through its parts has just done so."""
        if id(value) not in self._made:
            self.statements.append(local := Local(definition))
            self._made[id(value)] = (local, value)
        return self._made[id(value)][0]

    def _object(self, value: Obj) -> Term:
        if isinstance(value.owner, Obj) and value.owner.attrs is value:
            return self.call(attributes_of, (value.owner,))
        compared_in_python = self._space.keys.compared_in_python
        if compared_in_python and issubclass(value.cls, (dict, set, frozenset)):
            for key in self._unfinished.intersection(value.data).intersection(compared_in_python):
                raise BreakEarlier(key.born, Unsupported("a new object is a key inside itself"))
        if value.cls in (list, dict) and value not in self._unfinished:
            self._unfinished.add(value)  # if a cycle leads back here, it is allocated and filled
            return self._define(value, self._display_of(value.data))
        definition: Term = self._output(value) if type(value) is TensorValue else self.call(*self._allocation(value))
        if type(value) is TensorValue and value.is_recast:
            self._space.classes.check_can_leave(value.cls)
            definition = Call(self._constant(internals.TensorBase.as_subclass), (definition, self._constant(value.cls)))
        if id(value) in self._made:
            return self._made[id(value)][0]
        local = self._define(value, definition)
        self._unfinished.add(value)
        self._fill(value, local)
        self._unfinished.discard(value)
        return local

    def _display_of(self, data: Any) -> Display:
        if isinstance(data, dict):
            return Display(dict, [self.term(each) for pair in dict.items(data) for each in pair])
        return Display(list, [self.term(item) for item in data])

    def _allocation(self, value: Obj) -> tuple[Callable[..., object], Sequence[Value]]:
        """A call that makes the object. Its mutable parts are filled in afterwards."""
        cls = value.cls
        self._space.classes.check_can_leave(cls)
        for each in (type(value), *cls.__mro__):
            if each in RECIPES:
                function, *args = RECIPES[each](self._space, value)
                return function, args
        base = kinds.native_base(cls)
        if base in kinds.SCALARS or issubclass(base, tuple):
            return base.__new__, (cls, value.data)
        if base in _ALLOCATED and not kinds.is_our_class(cls):
            return base.__new__, (cls,)
        name = self._space.type_name(value)
        raise BreakEarlier(value.born, Unsupported(f"the {name} that was made in the graph is needed outside it"))

    def _add_all(self, function: Callable[..., object], container: Term, data: object) -> None:
        statement = Call(self._constant(function), (container, self._display_of(data)))
        self.statements.append(statement)

    def _fill(self, value: Obj, local: Term) -> None:
        data, base = value.data, kinds.container_base(value.cls)
        if base is OrderedDict:
            for pair in dict.items(data):
                self._do(base.__setitem__, value, *pair)
            for key in data if list(data) != list(dict.keys(data)) else ():
                self._do(base.move_to_end, value, key)
        elif base in (dict, list, deque) and data:
            self._add_all(vars(base)["update" if base is dict else "extend"], local, data)

        # `__cause__` goes first, since setting it also sets `__suppress_context__`.
        for field, member in sorted((value.members or {}).items(), key=lambda item: item[0] != "__cause__"):
            descriptor = kinds.find_in_mro(value.cls, field, kinds.FIELD_DESCRIPTORS)
            if member is not MISSING and kinds.is_writable(descriptor):
                self._store_member(value, field, member)
        if value.attrs is not None and value.attrs.owner is not value:
            self._store_member(value, "__dict__", value.attrs)
        elif value.attrs is not None and value.attrs.data:
            self._add_all(dict.update, Call(self._constant(attributes_of), (local,)), value.attrs.data)
