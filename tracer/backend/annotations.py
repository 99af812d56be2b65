"""What backends, profilers and other frontends look for on the nodes of a graph."""

from __future__ import annotations

import collections
import functools
import inspect
import linecache
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from tracer import internals
from tracer.facts.inputs import Input
from tracer.facts.terms import Attr, Constant, Item, Nth, Parameter
from tracer.graph.captured import Argument, Graph, Op, stack_of
from tracer.graph.fakes import make_fake
from tracer.graph.regions import rename
from tracer.machine.frame import Activation

_PLUMBING = frozenset("__dict__ _modules _parameters _buffers __closure__ cell_contents __self__ kwargs".split())


def annotate(graph: Graph) -> None:
    for argument in graph.arguments:
        rename(argument.node, re.sub(r"\W+", "_", "_".join(_path(argument.source, graph)), flags=re.ASCII) or "input")
    arguments = {argument.node: argument for argument in graph.arguments}
    for node in {**graph.notes.ops, **graph.notes.metas}:
        node.meta = _Annotations(graph, node, arguments.get(node))  # type: ignore[assignment]


class _Annotations(collections.UserDict[str, Any]):
    """Most backends never look, and a fake tensor for each node would take as long as the capture."""

    def __init__(self, graph: Graph, node: fx.Node, argument: Argument | None) -> None:
        self._graph, self._node, self._argument = graph, node, argument

    @functools.cached_property
    def data(self) -> dict[str, Any]:  # type: ignore[override]
        graph, node = self._graph, self._node
        op, meta = graph.notes.ops.get(node), graph.notes.metas.get(node)
        found = {} if op is None else origin_of(op, graph)
        if meta is not None and not meta.has_data_sizes:
            with internals.without_dispatch_modes(), internals.DisableTorchFunction(), torch.enable_grad():
                found["example_value"] = meta.fakes[0] if meta.is_opaque else make_fake(graph.fake_mode(), meta)
        if self._argument is not None and is_static(self._argument.source, self._argument.example):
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
    if not isinstance(example, torch.Tensor):
        return False
    owners = [source]
    while owners[-1].parent is not None:
        owners.append(owners[-1].parent)
    is_held = any(each.cls and issubclass(each.cls, (torch.nn.Module, torch.optim.Optimizer)) for each in owners)
    is_gradient = isinstance(source.step, Attr) and source.step.name == "grad"
    is_marked = isinstance(example, torch.nn.Parameter) or not STATIC_MARK.keys().isdisjoint(vars(example))
    return is_marked or (is_held and not is_gradient)


def origin_of(op: Op, graph: Graph) -> dict[str, Any]:
    lines = [
        f'  File "{filename}", line {line}, in {function}\n    {linecache.getline(filename, line).strip()}\n'
        for filename, line, function in stack_of(op)
    ]
    modules: list[tuple[str, type]] = []
    activation: Activation | None = op.activation
    while activation is not None:
        receiver = activation.receiver
        if receiver is not None and receiver.cls and issubclass(receiver.cls, torch.nn.Module):
            modules.insert(0, (".".join(_path(receiver, graph)), receiver.cls))
        activation = activation.caller
    return {"stack_trace": "".join(lines), "nn_module_stack": {path: (path, cls) for path, cls in modules}}


def _path(source: Input, graph: Graph) -> list[str]:
    """The names that lead to a value, as its user would know them."""
    names: list[object] = []
    each: Input | None = source
    while each is not None:
        match each.step:
            case Attr(name) | Parameter(name):
                names.append(name)
            case Item(Constant(key)) | Nth(_, key) if type(key) in (str, int):
                names.append(key)
        each = each.parent
    names.reverse()
    if names[:1] == ["args"] and names[1:2] and isinstance(names[1], int) and names[1] < len(graph.parameter_names):
        names[:2] = [graph.parameter_names[names[1]]]
    return ["self" if name == "fn" else str(name) for name in names if name not in _PLUMBING]


def parameter_names(function: object) -> Sequence[str]:
    is_module = isinstance(function, torch.nn.Module)
    code = getattr(type(function).forward if is_module else function, "__code__", None)  # type: ignore[attr-defined]
    return code.co_varnames[is_module or inspect.ismethod(function) : code.co_argcount] if code else ()
