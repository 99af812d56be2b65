"""The `repr` of a spec."""

from collections.abc import Sequence
from typing import Any

from optree import _C, PyTreeSpec

from polyfills.optree_c.classes import UNNAMED_FIELD
from polyfills.optree_c.kinds import CUSTOM, DEFAULTDICT, DEQUE, DICT, DICT_KINDS, LEAF, LIST, NAMEDTUPLE, NONE, TUPLE
from polyfills.optree_c.layout import state_of
from polyfills.optree_c.node import ARITY, CUSTOM_TYPE, KIND, METADATA, Node
from polyfills.optree_c.node_types import type_name_of
from polyfills.registry import substitute_in_graph, untraceable
from polyfills.showing import once

INSIDE_ITSELF = "..."
_UNMENTIONED_MODULES = ("", "__main__", "builtins", "__builtins__")


@substitute_in_graph(PyTreeSpec.__repr__, can_constant_fold_through=True)
def spec_repr(self: PyTreeSpec, /) -> str:
    return _show(self)


def spec_text(spec: PyTreeSpec) -> str:
    nodes, none_is_leaf, namespace = state_of(spec)
    texts: list[str] = []
    for node in nodes:
        if node[KIND] == LEAF:
            texts.append("*")
        else:
            first_child = len(texts) - node[ARITY]
            text = _node_text(node, texts[first_child:])
            del texts[first_child:]
            texts.append(text)
    if none_is_leaf:
        texts.append("NoneIsLeaf")
    if namespace:
        texts.append(f"namespace={namespace!r}")
    return f"PyTreeSpec({', '.join(texts)})"


_show = once(spec_text, lambda _: INSIDE_ITSELF)  # a key or metadata can lead back to its spec


def _node_text(node: Node, children: list[str]) -> str:
    kind, metadata = node[KIND], node[METADATA]
    if kind == NONE:
        return "None"
    if kind == TUPLE:
        return f"({children[0]},)" if len(children) == 1 else f"({', '.join(children)})"
    if kind == LIST:
        return _list_text(children)
    if kind == DICT:
        return _dict_text(metadata, children)
    if kind == DEFAULTDICT:
        return f"defaultdict({metadata[0]!r}, {_dict_text(metadata[1], children)})"
    if kind in DICT_KINDS:
        return f"{type_name_of(node)}({_dict_text(metadata, children) if children else ''})"
    if kind == DEQUE:
        return _deque_text(metadata, children)
    if kind == CUSTOM:
        return f"CustomTreeNode({node[CUSTOM_TYPE].__name__}[{metadata!r}], {_list_text(children)})"
    if kind == NAMEDTUPLE:
        return _record_text(metadata.__name__, _C.namedtuple_fields(metadata), children)
    return _structseq_text(metadata, children)


def _list_text(children: list[str]) -> str:
    return f"[{', '.join(children)}]"


def _dict_text(keys: list[Any], children: list[str]) -> str:
    items = [f"{key!r}: {child}" for key, child in zip(keys, children, strict=True)]
    return "{" + ", ".join(items) + "}"


def _deque_text(maxlen: int | None, children: list[str]) -> str:
    arguments = [_list_text(children)] if children else []
    if maxlen is not None:
        arguments.append(f"maxlen={maxlen!r}")
    return f"deque({', '.join(arguments)})"


def _structseq_text(cls: Any, children: list[str]) -> str:
    module = getattr(cls, "__module__", None)
    prefix = "" if module is None or module in _UNMENTIONED_MODULES else f"{module}."
    fields = [f"<unnamed@{at}>" if it == UNNAMED_FIELD else it for at, it in enumerate(_C.structseq_fields(cls))]
    return _record_text(prefix + cls.__qualname__, fields, children)


def _record_text(name: str, fields: Sequence[str], children: list[str]) -> str:
    if len(fields) != len(children):
        untraceable("a namedtuple has more or fewer items than fields")
    items = [f"{field}={child}" for field, child in zip(fields, children, strict=True)]
    return f"{name}({', '.join(items)})"
