"""What backends, profilers and other frontends look for on the nodes of a graph."""

import collections
import dataclasses
import functools
import inspect
import keyword
import linecache
import operator
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from tracer import internals
from tracer.facts.inputs import Input
from tracer.facts.terms import Attr, Item, Parameter
from tracer.graph.captured import Graph, Op, calls_of, stack_of
from tracer.graph.fakes import make_fake
from tracer.graph.regions import rename

_PLUMBING = frozenset("__dict__ _modules _parameters _buffers __closure__ cell_contents __self__".split())


def annotate(graph: Graph) -> None:
    paths: dict[Input, list[str]] = {}
    for argument in graph.arguments:
        name = "_".join(_path(argument.source, graph, paths))
        name = name if name.isidentifier() and name.isascii() else re.sub(r"\W+", "_", name, flags=re.ASCII)
        rename(argument.node, f"{name}_input" if keyword.iskeyword(name) else name or "input")
    sources = {argument.node: argument.source for argument in graph.arguments}
    marked = {argument.node for argument in graph.arguments if _is_marked(argument.example)}
    kept = dataclasses.replace(graph, arguments=[])  # a backend may keep the nodes, which must hold no real tensor
    for node in {**graph.notes.ops, **graph.notes.metas}:
        object.__setattr__(node, "meta", _Annotations(kept, node, node in marked or sources.get(node)))


class _Annotations(collections.UserDict[str, Any]):
    """Most backends never look, and a fake tensor for each node would take as long as the capture."""

    def __init__(self, graph: Graph, node: fx.Node, source: Input | bool | None) -> None:
        """`source` is True for an input that is marked as static."""
        self._graph, self._node, self._source = graph, node, source

    @functools.cached_property
    def data(self) -> dict[str, Any]:  # type: ignore[override]
        graph, node = self._graph, self._node
        op, meta = graph.notes.ops.get(node), graph.notes.metas.get(node)
        found = {} if op is None else origin_of(op, graph)
        if meta is not None and not meta.has_data_sizes:
            with internals.without_dispatch_modes(), internals.DisableTorchFunction(), torch.enable_grad():
                found["example_value"] = meta.fakes[0] if meta.is_opaque else make_fake(graph.fake_mode(), meta)
        elif meta is None and op is not None and op.results:
            parts = sorted((user.args[1], user) for user in node.users if user.target is operator.getitem)
            found["example_value"] = tuple([user.meta.get("example_value") for _, user in parts])
        if meta is not None and (self._source is True or (isinstance(self._source, Input) and _is_held(self._source))):
            found["tensor_dict"] = STATIC_MARK
        return found

    def copy(self) -> Any:
        return dict(self.data)

    __copy__ = copy

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.data,)


STATIC_MARK = {"_dynamo_static_input_type": "unguarded"}


def is_static(source: Input, example: object) -> bool:
    """Whether an input is expected to keep its address, as what a module or an optimizer holds does."""
    return isinstance(example, torch.Tensor) and (_is_marked(example) or _is_held(source))


def _is_marked(example: object) -> bool:
    return isinstance(example, torch.nn.Parameter) or "_dynamo_static_input_type" in getattr(example, "__dict__", ())


def _is_held(source: Input) -> bool:
    owners = [source]
    while owners[-1].parent is not None:
        owners.append(owners[-1].parent)
    is_gradient = isinstance(source.step, Attr) and source.step.name == "grad"
    holders = (torch.nn.Module, torch.optim.Optimizer)
    return not is_gradient and any(each.cls and issubclass(each.cls, holders) for each in owners)


def origin_of(op: Op, graph: Graph) -> dict[str, Any]:
    lines = [
        f'  File "{filename}", line {line}, in {function}\n    {linecache.getline(filename, line).strip()}\n'
        for filename, line, function in stack_of(op)
    ]
    receivers = [*filter(None, [activation.receiver for activation, _ in calls_of(op)])][::-1]
    of_modules = [each for each in receivers if each.cls and issubclass(each.cls, torch.nn.Module)]
    modules = {".".join(_path(each, graph, {})): each.cls for each in of_modules}
    return {"stack_trace": "".join(lines), "nn_module_stack": {path: (path, cls) for path, cls in modules.items()}}


def _path(source: Input, graph: Graph, known: dict[Input, list[str]]) -> list[str]:
    """The names that lead to a value, as its user would know them."""
    unnamed, each = [], source
    while each not in known and each.parent is not None:
        unnamed.append(each)
        each = each.parent
    names = known.get(each)
    if names is None:
        label = each.step.label if type(each.step) is Parameter else "kwargs"
        names = [] if label == "kwargs" else ["self" if label == "fn" else label]
    for each in reversed(unnamed):
        step = each.step
        key = step.name if type(step) is Attr else step.key.real if type(step) is Item else getattr(step, "index", None)
        if names == ["args"] and type(key) is int and key < len(graph.parameter_names):
            names = [graph.parameter_names[key]]
        elif type(key) in (str, int) and key not in _PLUMBING:
            names = [*names, str(key)]
        known[each] = names
    return names


def parameter_names(function: object) -> Sequence[str]:
    is_module = isinstance(function, torch.nn.Module)
    code = getattr(type(function).forward if is_module else function, "__code__", None)  # type: ignore[attr-defined]
    return code.co_varnames[is_module or inspect.ismethod(function) : code.co_argcount] if code else ()
