"""Joins a program's guard, graph and writes into one generated function."""

import functools
import logging
import operator
from collections.abc import Callable
from typing import Any

from tracer import internals
from tracer.backend.backends import Executable
from tracer.codegen.guards import print_guard
from tracer.codegen.spelling import Source
from tracer.facts.inputs import Pack
from tracer.facts.terms import Call, Local, Output, Term
from tracer.graph.captured import Graph
from tracer.program import Ending, Program
from tracer.runtime.rollback import MISS, PLAIN, Rollback

_log = logging.getLogger("tracer")


def assemble(program: Program, executable: Executable | None) -> Callable[..., Any]:
    """A function of the segment's values. It checks, runs the graph, writes, and returns."""
    code = Source()
    code.namespace.update(MISS=MISS, PLAIN=PLAIN)
    parameters = ", ".join(map(code.variable, program.facts.parameters))
    work = ["return PLAIN"] if program.ending is None else _end(code, program.ending)
    if program.graph is not None and executable is not None:
        work = _call_graph(code, program.graph, executable) + work
    functions, statements = print_guard(program.facts, code)
    checks = "\n        ".join(statements)
    head = f"def segment({parameters}):\n    try:\n        {checks}\n    except Exception:\n        return MISS"
    source = "\n".join([*functions, "\n    ".join([head, *work])])
    _log.debug("generated:\n%s", source)
    exec(compile(source, "<polytrace segment>", "exec", optimize=0), code.namespace)  # -O would drop the checks
    segment: Callable[..., Any] = code.namespace["segment"]
    hidden = program.hidden_overrides
    return segment if hidden is None else functools.partial(_hiding, hidden, segment)


def _hiding(expected: tuple[bool, bool], segment: Callable[..., Any], *values: object) -> object:
    if internals.enabled_overrides() != expected:
        return MISS
    with internals.DisableTorchFunction():
        return segment(*values)


def _end(code: Source, ending: Ending) -> list[str]:
    lines = [_statement(code, each) for each in ending.writes]
    if ending.locks and lines:
        lines = [f"with {', '.join(map(code.term, ending.locks))}:", *(f"    {line}" for line in lines)]
    return [*lines, f"return {code.term(ending.result)}"]


def _statement(code: Source, term: Term) -> str:
    if type(term) is Local:
        return f"{code.variable(term)} = {code.term(term.definition)}"
    if type(term) is Call and term.function.real is operator.setitem:
        return "{}[{}] = {}".format(*map(code.term, term.args))
    return code.term(term)


def _call_graph(code: Source, graph: Graph, executable: Executable) -> list[str]:
    rollback = Rollback(graph, executable, code.namespace)
    outputs = {term.position: name for term, name in code.variables.items() if type(term) is Output}
    targets = "".join([f"{outputs.get(position, '_')}, " for position in range(len(graph.outputs))])
    call = f"{Rollback.NAME}({code.pack(Pack(tuple([argument.source for argument in graph.arguments])))})"
    statement = f"{targets}= {call}" if targets else call
    return ["try:", f"    {statement}", "except BaseException:", f"    return {code.name(rollback)}.give_up()"]
