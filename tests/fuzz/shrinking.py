"""Makes a failing case small."""

import ast
import dataclasses
import functools
import itertools
import math
import time


def shrink(case, still_fails, deadline=math.inf):
    """Drop settings, statements and parts of expressions for as long as `still_fails(case)`."""
    still_fails = functools.cache(still_fails)
    sources = [functools.partial(_simpler_sources, edits) for edits in (_statement_edits, _expression_edits)]
    while True:
        before = case
        for simplify in (_simpler_settings, *sources):
            # Going on from the last success tries each edit once in a round.
            candidates = simplify(case, 0)
            while (found := next(candidates, None)) and time.monotonic() < deadline:
                if still_fails(found[1]):
                    skipped, case = found
                    candidates = simplify(case, skipped)
        if case == before:
            return case


def _simpler_settings(case, skipped):
    return itertools.islice(enumerate(case.simpler()), skipped, None)


def _simpler_sources(edits, case, skipped):
    tree = ast.parse(case.source)
    for number, (node, changes) in itertools.islice(enumerate(edits(tree)), skipped, None):
        original = {field: getattr(node, field) for field in changes}
        vars(node).update(changes)
        source = ast.unparse(tree)
        vars(node).update(original)
        if len(source) < len(case.source) and _compiles(source):
            yield number, dataclasses.replace(case, source=source)


def _spliced(items, index, replacement=()):
    return [*items[:index], *replacement, *items[index + 1 :]]


def _statement_edits(tree):
    """Nodes, each with new values for some of its fields."""
    for node, field in itertools.product(ast.walk(tree), ("body", "orelse", "finalbody")):
        block = getattr(node, field, None)
        if node is not tree and isinstance(block, list):
            for index, statement in reversed(list(enumerate(block))):
                yield node, {field: _spliced(block, index) or [ast.Pass()]}
                if isinstance(statement, (ast.If, ast.With, ast.Try, ast.For)):
                    yield node, {field: _spliced(block, index, statement.body)}


def _expression_edits(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.While):  # which might then never end
            continue
        for field, value in ast.iter_fields(node):
            if isinstance(value, list):
                for index, item in enumerate(value):
                    if field in ("elts", "keywords"):
                        yield node, {field: _spliced(value, index)}
                    elif field == "keys" and isinstance(node, ast.Dict):
                        yield node, {"keys": _spliced(value, index), "values": _spliced(node.values, index)}
                    yield from ((node, {field: _spliced(value, index, [part])}) for part in _operands(item))
            elif not isinstance(node, ast.NamedExpr):  # the test of such a loop
                yield from ((node, {field: part}) for part in _operands(value))


def _operands(node):
    match node:
        case ast.BinOp():
            return [node.left, node.right]
        case ast.IfExp():
            return [node.body, node.orelse]
        case ast.Call(func=ast.Attribute(value=receiver)):
            return [receiver, *node.args]
        case ast.Call():
            return node.args
        case ast.Subscript():
            return [node.value]
    return []


def _compiles(source):
    try:
        compile(source, "<program>", "exec")
    except SyntaxError:
        return False
    return True
