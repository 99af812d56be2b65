"""Runs optree's polyfills for real, on holes. Dynamo would spend milliseconds on each leaf to interpret them.

Only the user's code is traced, in its turn, and the odd step that needs a value which is not a constant.
"""

import contextlib
import functools
import inspect
import traceback
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType, NoneType
from typing import Any

import torch
from torch._dynamo.exc import raise_observed_exception
from torch._dynamo.utils import unpack_iterable

from polyfills import optree_c
from polyfills.dynamo import dict_order
from polyfills.dynamo.nodes import VariableReader, classes_of, drawn_from, stored_entries
from polyfills.dynamo.primitives import Lowering, check_disguise, kind_of
from polyfills.dynamo.specs import SpecVariable, from_state
from polyfills.dynamo.values import Shortcut, Translator, Variable, constant, natively, refuse, traced, type_of, wrap
from polyfills.optree_c import containers, conversions, flattening, inspecting, layout, matching, rebuilding
from polyfills.optree_c.kinds import CUSTOM, DICT_KINDS, LEAF, LIST, NAMEDTUPLE
from polyfills.optree_c.node import KIND, METADATA, Node
from polyfills.skeletons import Hole, NotStatic, copy_node, is_plain_namedtuple_class

_OPAQUE_KINDS = (LEAF, CUSTOM)


class _Run:
    """One call of a polyfill."""

    def __init__(self, tx: Translator, namespace: str) -> None:
        self.tx = tx
        self.namespace = namespace
        self.traced_steps = 0
        """How often the user's code may have run, which can change a tree and cannot be taken back."""

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        try:
            with torch._dynamo.config.patch(nested_graph_breaks=False):  # a polyfill run for real cannot be resumed
                yield
        except NotStatic:
            if not self.traced_steps:
                raise
            refuse("Dynamo does not know the class of an object in this pytree")
        except Exception as error:
            *_, (frame, _) = traceback.walk_tb(error.__traceback__)
            if frame.f_globals.get("__package__") != optree_c.__name__:
                raise
            raise_observed_exception(type(error), self.tx, args=[wrap(self.tx, str(error))])

    def trace(self, function: Callable[..., Any], *args: object) -> Variable:
        self.traced_steps += 1
        return traced(self.tx, function, *[wrap(self.tx, each) for each in args])

    def draw(self, iterable: Variable) -> Iterator[Hole]:
        if type_of(iterable) not in (list, tuple, map):
            iterable = self.trace(conversions.as_iterator, Hole(iterable))
        self.traced_steps += 1
        return map(Hole, drawn_from(self.tx, iterable))

    def type_of(self, hole: Hole) -> type:
        believed, actual = classes_of(self.tx, hole.value)
        check_disguise(self.tx, believed, actual, self.namespace)
        return believed


class _Flattening(_Run):
    def __init__(self, tx: Translator, predicate: Variable, namespace: str) -> None:
        super().__init__(tx, namespace)
        self._predicate = predicate
        self._lowering = Lowering(tx)

    def walk(self, tree: Variable, none_is_leaf: bool, entries_first: bool) -> tuple[list[Hole], layout.State]:
        cls = type_of(self._predicate)
        predicate = None if cls is NoneType else self._is_leaf
        if cls not in (NoneType, FunctionType):
            traced(self.tx, conversions.check_callback, self._predicate)
        access = (
            self.type_of,
            functools.partial(kind_of, self.tx),
            self._open_built_in,
            self._open_custom,
            functools.partial(dict_order.is_ordered, self.tx),
        )
        return flattening.walk(Hole(tree), predicate, none_is_leaf, self.namespace, entries_first, access)

    def _is_leaf(self, hole: Hole) -> object:
        self.traced_steps += 1
        answer = self._predicate.call_function(self.tx, [hole.value], {})
        if type_of(answer) is not bool or not answer.is_python_constant():
            answer = self.trace(_decided, Hole(answer))
        return constant(answer)

    def _open_built_in(self, hole: Hole, kind: int, sort_keys: bool) -> tuple[Any, Sequence[Any], Any, Any]:
        node = hole.value
        try:
            copy = copy_node(VariableReader(self.tx), node, type_of(node))
            children, keys, metadata, original_keys = natively(containers.open_built_in, copy, kind, sort_keys)
        except NotStatic:
            opened = self.trace(containers.open_built_in, hole, kind, sort_keys)
            node, steps, data, order = unpack_iterable(self.tx, opened)
            lower = self._lowering
            return _Children(self, node), lower.each(steps), lower.metadata(kind, data), lower.each(order)
        can_change = kind == LIST or kind in DICT_KINDS
        return _Children(self, node, children) if can_change else children, keys, metadata, original_keys

    def _open_custom(self, hole: Hole, namespace: str) -> tuple[Any, Any, Any]:
        children, metadata, entries = unpack_iterable(self.tx, self.trace(containers.open_custom, hole, namespace))

        # Generators, since the polyfill chooses when each is read.
        def each_child() -> Iterator[Hole]:
            yield from self.draw(children)

        def each_entry() -> Iterator[object]:
            yield from self._lowering.each(self.trace(conversions.as_tuple, Hole(entries)))

        has_entries = type_of(entries) is not NoneType
        return each_child(), self._lowering.metadata(CUSTOM, metadata), each_entry() if has_entries else None


class _Children:
    """The items of a container, from a copy for as long as no code of the user's can have changed them."""

    def __init__(self, run: _Run, container: Variable, copy: Any = None) -> None:
        self._run = run
        self._container = container
        self._copy = copy
        self._copied_at = None if copy is None else run.traced_steps

    def __getitem__(self, key: object) -> Any:
        if self._copied_at == self._run.traced_steps:
            return self._copy[key]
        tx = self._run.tx
        return Hole(self._container.call_method(tx, "__getitem__", [wrap(tx, key)], {}))


def _decided(answer: object) -> bool:
    """Traced. The branch has Dynamo guard an answer that is symbolic."""
    truth = answer if type(answer) is bool else conversions.as_bool(answer)
    return True if truth else False  # noqa: SIM210


def _stored_keys(tx: Translator, mapping: Variable) -> Variable:
    return wrap(tx, [Hole(key) for key, _ in stored_entries(tx, mapping)])


def _flatten(
    with_paths: bool,
    tx: Translator,
    tree: Variable,
    predicate: Variable,
    none_is_leaf: Variable,
    namespace: Variable,
    /,
) -> Variable:
    flag, name = constant(none_is_leaf), constant(namespace)
    if type(flag) is not bool or type(name) is not str:
        raise NotStatic
    run = _Flattening(tx, predicate, name)
    with run.running():
        leaves, state = run.walk(tree, flag, entries_first=with_paths)
        flat = leaves, Hole(from_state(tx, state))
        return wrap(tx, (inspecting.leaf_paths(state[0]), *flat) if with_paths else flat)


def _flatten_up_to(tx: Translator, self: Variable, tree: Variable, /) -> Variable:
    if not isinstance(self, SpecVariable):
        raise NotStatic
    nodes, _, namespace = layout.state_of(self.spec)
    run = _Run(tx, namespace)

    def match(node: Node, hole: Hole, namespace: str) -> Any:
        matcher = matching.MATCHERS[node[KIND]]
        with contextlib.suppress(NotStatic):
            cls = run.type_of(hole)
            if node[KIND] != CUSTOM and kind_of(tx, cls, False, namespace) not in _OPAQUE_KINDS:
                return natively(matcher, node, copy_node(VariableReader(tx), hole.value, cls), namespace)
        return map(Hole, unpack_iterable(tx, run.trace(matcher, node, hole, namespace)))

    with run.running():
        matchers: dict[int, matching.Matcher] = dict.fromkeys(matching.MATCHERS, match)
        return wrap(tx, matching.subtrees_at_leaves(nodes, Hole(tree), namespace, matchers))


def _unflatten(tx: Translator, self: Variable, leaves: Variable, /) -> Variable:
    if not isinstance(self, SpecVariable):
        raise NotStatic
    run = _Run(tx, self.spec.namespace)

    def assemble(node: Node, children: list[Hole], namespace: str) -> Hole:
        kind = node[KIND]
        if kind == CUSTOM or (kind == NAMEDTUPLE and not is_plain_namedtuple_class(node[METADATA])):
            return Hole(run.trace(containers.assemble, node, children, namespace))
        return Hole(wrap(tx, containers.assemble(node, children, namespace)))

    with run.running():
        return wrap(tx, rebuilding.fold(self.spec, run.draw(leaves), None, assemble, report_counts=True))


# Keyed by the polyfills, so that none applies to an original whose polyfill a user has replaced.
SHORTCUTS: dict[Callable[..., Any], Shortcut] = {
    inspect.unwrap(flattening.flatten): functools.partial(_flatten, False),
    inspect.unwrap(flattening.flatten_with_path): functools.partial(_flatten, True),
    inspect.unwrap(matching.flatten_up_to): _flatten_up_to,
    inspect.unwrap(rebuilding.unflatten): _unflatten,
    containers.stored_keys: _stored_keys,
}
