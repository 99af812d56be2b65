"""Reads the containers and iterables that are variables of Dynamo's."""

from collections.abc import Iterator
from typing import Any

import torch
from torch._dynamo.exc import ObservedUserStopIteration, handle_observed_exception
from torch._dynamo.source import TypeSource
from torch._dynamo.utils import unpack_iterable
from torch._dynamo.variables import BaseListVariable, ConstDictVariable, LazyVariableTracker
from torch._dynamo.variables.object_protocol import generic_getiter, pyiter_next
from torch._guards import Source

from polyfills.dynamo.values import Translator, Variable, constant, type_of
from polyfills.skeletons import Hole, NotStatic


class VariableReader:
    """The bridge's `NodeReader`."""

    def __init__(self, tx: Translator) -> None:
        self.tx = tx

    def children(self, sequence: Variable) -> list[Variable]:
        return list(storage_of(sequence, BaseListVariable).items)

    def entries(self, mapping: Variable) -> list[tuple[object, Variable]]:
        return [(constant(key), value) for key, value in stored_entries(self.tx, mapping)]

    def key_order(self, ordered_dict: Variable) -> list[object]:
        return [constant(key) for key in unpack_iterable(self.tx, ordered_dict)]

    def setting(self, node: Variable, name: str) -> Any:
        if name == "maxlen":
            return constant(storage_of(node, BaseListVariable).maxlen)
        factory = node.realize().tp_getattro_impl(self.tx, name)
        try:
            return constant(factory)
        except NotStatic:
            return Hole(factory)


def storage_of(container: Variable, expected: type) -> Any:
    """The variable with a container's items."""
    storage = container.realize()
    if not isinstance(storage, expected):
        raise NotStatic
    return storage


def stored_entries(tx: Translator, mapping: Variable) -> list[tuple[Variable, Variable]]:
    """Keys and values in the order in which C sees them, which is then guarded."""
    storage = storage_of(mapping, ConstDictVariable)
    if not isinstance(storage.items, dict):  # a view of an object's attributes
        raise NotStatic
    if storage.source:
        storage.install_dict_keys_match_guard()
        tx.output.guard_on_key_order.add(storage.source)
    return [(key.vt, value) for key, value in dict.items(storage.items)]


def drawn_from(tx: Translator, iterable: Variable) -> Iterator[Variable]:
    """One item at a time. Dynamo's own helpers read a list, or an iterator over one, to its end at once."""
    iterator = generic_getiter(tx, iterable.realize())
    while True:
        try:
            item = pyiter_next(tx, iterator)
        except ObservedUserStopIteration:
            handle_observed_exception(tx)
            return
        yield item


def classes_of(tx: Translator, variable: Variable) -> tuple[type, type]:
    """The class that Dynamo takes a value to have, and its true one."""
    # Until it is realized, a variable still has its object, which spares following the source.
    actual = variable.peek_type() if type(variable) is LazyVariableTracker and not variable.is_realized() else None
    believed = type_of(variable)
    if actual is believed:
        return believed, believed
    return believed, true_class(tx, believed, variable.source and TypeSource(variable.source))


def true_class(tx: Translator, believed: type, source: Source | None) -> type:
    """Dynamo takes some objects for instances of another class. `source` leads to the class of one from outside."""
    if source is None or issubclass(believed, torch.Tensor):
        return believed
    try:
        actual: type = tx.output.resolve_source_value(source)
    except NameError, KeyError, NotImplementedError:
        return believed  # only guards can follow the sources that Dynamo makes for values of its own
    return actual
