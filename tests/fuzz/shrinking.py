"""Makes a failing case small."""

import ast
import dataclasses


def shrink(case, still_fails):
    """Drop calls, settings and statements for as long as `still_fails(case)`."""
    while True:
        before = case
        for simplify in (_simpler_settings, _simpler_sources):
            skipped = 0
            while (candidates := list(simplify(case))[skipped:]) and (
                found := next((p for p in enumerate(candidates) if still_fails(p[1])), None)
            ):
                skipped, case = skipped + found[0], found[1]
        if case == before:
            return case


def _simpler_settings(case):
    changes = case.changes
    for index in reversed(range(len(changes))):
        if len(changes) > 1:
            yield dataclasses.replace(case, changes=changes[:index] + changes[index + 1 :])
        if changes[index] != "pass":
            yield dataclasses.replace(case, changes=(*changes[:index], "pass", *changes[index + 1 :]))
    if case.forced_steps:
        yield dataclasses.replace(case, forced_steps=case.forced_steps[:-1])
    if case.dynamic is not None:
        yield dataclasses.replace(case, dynamic=None)


def _simpler_sources(case):
    tree = ast.parse(case.source)
    for block in list(_blocks(tree)):
        original = list(block)
        for index in reversed(range(len(original))):
            for replacement in _replacements(original[index]):
                block[:] = [*original[:index], *replacement, *original[index + 1 :]] or [ast.Pass()]
                source = ast.unparse(tree)
                if len(source) < len(case.source) and _compiles(source):
                    yield dataclasses.replace(case, source=source)
        block[:] = original


def _blocks(tree):
    for node in ast.walk(tree):
        for field in ("body", "orelse", "finalbody"):
            block = getattr(node, field, None)
            if node is not tree and isinstance(block, list) and block:
                yield block


def _replacements(statement):
    yield []
    if isinstance(statement, (ast.If, ast.With, ast.Try, ast.For)):
        yield statement.body
    if isinstance(statement, ast.Return) and isinstance(statement.value, ast.Tuple):
        yield from ([ast.Return(part)] for part in statement.value.elts)


def _compiles(source):
    try:
        compile(source, "<program>", "exec")
    except SyntaxError:
        return False
    return True
