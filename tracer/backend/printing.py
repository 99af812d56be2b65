"""Prints fx nodes as a Python function, many times quicker than fx does."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from torch import fx

from tracer.codegen.spelling import Source
from tracer.facts.terms import Constant


class Listing:
    """The body of one function. Each variable is cleared after its last use, so that its tensor can be freed."""

    def __init__(self, module: fx.GraphModule, parameters: Iterable[fx.Node]) -> None:
        self.code = Source()
        self._module = module
        self.names = {node: self.code.new_variable() for node in parameters}
        self._parameters = [*self.names.values()]
        self._lines: list[str] = []
        self._last_uses: dict[str, int] = {}

    def use(self, node: fx.Node) -> str:
        name = self.names[node]
        self._last_uses[name] = len(self._lines)
        return name

    def argument(self, value: object) -> str:
        if type(value) is fx.Node:
            return self.use(value)
        if isinstance(value, (tuple, list)):
            items = "".join([f"{self.argument(item)}, " for item in value])
            return f"({items})" if isinstance(value, tuple) else f"[{items}]"
        if isinstance(value, dict):
            return "{" + ", ".join([f"{self.argument(key)}: {self.argument(it)}" for key, it in value.items()]) + "}"
        if type(value) is slice and fx.Node in map(type, parts := (value.start, value.stop, value.step)):
            return f"slice({', '.join(map(self.argument, parts))})"
        return self.code.constant(Constant(value))

    def assign(self, nodes: Sequence[fx.Node], expression: str, unpacks: bool) -> None:
        """`expression` must have been spelled since the last line was added."""
        self.names.update({node: self.code.new_variable() for node in nodes})
        targets = ", ".join(map(self.use, nodes)) + "," * unpacks
        self._lines.append(f"{targets} = {expression}" if nodes else expression)

    def call(self, function: Callable[..., object], *args: object) -> None:
        self.assign((), f"{self.code.name(function)}({', '.join(map(self.argument, args))})", False)

    def add(self, node: fx.Node) -> None:
        if node.op == "get_attr":
            self.assign((node,), self.code.name(getattr(self._module, str(node.target))), False)
            return
        args = [self.argument(arg) for arg in node.args]
        callee = f"{args.pop(0)}.{node.target}" if node.op == "call_method" else self.code.name(node.target)
        for key, text in [(key, self.argument(value)) for key, value in node.kwargs.items()]:
            args.append(f"{key}={text}" if key.isidentifier() else f"**{{{key!r}: {text}}}")
        self.assign((node,), f"{callee}({', '.join(args)})", False)

    def function(self, result: object) -> Callable[..., Any]:
        ending = f"return {self.argument(result)}"
        parameters = set(self._parameters)
        for name, line in self._last_uses.items():
            if line < len(self._lines) and name not in parameters:
                self._lines[line] += f"; del {name}"
        source = "\n    ".join([f"def graph({', '.join(self._parameters)}):", *self._lines, ending])
        exec(compile(source, "<polytrace graph>", "exec"), self.code.namespace)
        function: Callable[..., Any] = self.code.namespace["graph"]
        return function


def as_function(module: fx.GraphModule) -> Callable[..., Any]:
    nodes = [*module.graph.nodes]
    listing = Listing(module, [node for node in nodes if node.op == "placeholder"])
    for node in nodes[:-1]:
        if node.op != "placeholder":
            listing.add(node)
    return listing.function(nodes[-1].args[0])
