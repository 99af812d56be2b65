"""optree's switch between sorted and insertion order. A trace never flips the real one."""

import contextlib
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import optree
from optree import _C
from torch._dynamo.variables.ctx_manager import ContextWrappingVariable
from torch._guards import TracingContext

from polyfills.dynamo.facts import observe
from polyfills.dynamo.values import Shortcut, Translator, Variable, constant, wrap
from polyfills.registry import Substitution, untraceable
from polyfills.skeletons import NotStatic

_Blocks = list[tuple[str, bool]]
_blocks_by_trace: weakref.WeakKeyDictionary[TracingContext, _Blocks] = weakref.WeakKeyDictionary()


def _open_blocks(tx: Translator) -> _Blocks:
    """The namespace and mode of each `with` block that the trace is in, the innermost last."""
    return _blocks_by_trace.setdefault(tx.output.tracing_context, [])


def is_overridden(tx: Translator) -> bool:
    """Whether C code would now see another order than the traced program does."""
    return bool(_open_blocks(tx))


def is_ordered(tx: Translator, namespace: str, inherits: bool) -> bool:
    return _mode_of(tx, namespace) or (inherits and _mode_of(tx, ""))


def _mode_of(tx: Translator, namespace: str) -> bool:
    """Whether exactly this namespace is set to insertion order."""
    modes = dict(_open_blocks(tx))
    if namespace in modes:
        return modes[namespace]
    return observe(tx.output, is_insertion_ordered, namespace)


def is_insertion_ordered(namespace: str) -> bool:
    return _C.is_dict_insertion_ordered(namespace, False)


def read_mode(*args: object, **kwargs: object) -> NoReturn:
    """What is traced for `is_dict_insertion_ordered`, whose state no polyfill could read."""
    untraceable("the pytree namespace is not a constant string")


def ordered(mode: bool, namespace: str) -> contextlib.AbstractContextManager[None]:
    """Dynamo opens a block again after a graph break, but only with positional arguments."""
    return optree.dict_insertion_ordered(mode, namespace=namespace)


class _BlockVariable(ContextWrappingVariable):
    def enter(self, tx: Translator) -> Variable:
        mode, namespace = self.target_values
        _open_blocks(tx).append((namespace, mode))
        return wrap(tx, None)

    def exit(self, tx: Translator, *args: Variable) -> Variable:
        _open_blocks(tx).pop()
        return wrap(tx, None)

    def module_name(self) -> str:
        return __name__

    def fn_name(self) -> str:
        return ordered.__name__


def _new_block(tx: Translator, mode: Variable, namespace: Variable) -> Variable:
    name = constant(namespace)
    if type(name) is not str or not name:
        raise NotStatic
    return _BlockVariable(target_values=[bool(constant(mode)), name])


def _dict_insertion_ordered(tx: Translator, mode: Variable, /, *, namespace: Variable) -> Variable:
    # Entered any other way, it could outlast the trace, which leaves the real switch alone.
    if [each.opname for each in tx.instructions[tx.instruction_pointer :][:2]] != ["COPY", "LOAD_SPECIAL"]:
        raise NotStatic
    return _new_block(tx, mode, namespace)


def _is_dict_insertion_ordered(
    tx: Translator, namespace: Variable | None = None, inherit_global_namespace: Variable | None = None
) -> Variable:
    name = "" if namespace is None else constant(namespace)
    inherits = True if inherit_global_namespace is None else constant(inherit_global_namespace)
    if type(name) is not str or type(inherits) is not bool:
        raise NotStatic
    return wrap(tx, is_ordered(tx, name, inherits))


MODE_READER = Substitution(_C.is_dict_insertion_ordered, read_mode, False, __file__)

SHORTCUTS: dict[Callable[..., Any], Shortcut] = {
    read_mode: _is_dict_insertion_ordered,
    optree.dict_insertion_ordered: _dict_insertion_ordered,
    ordered: _new_block,
}
