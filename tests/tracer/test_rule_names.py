"""A rule for a Python function is found by its name, so a release that renames the function would lose the rule."""

import collections
import importlib
import types

from tracer.space.rulebook import FUNCTION_RULES

NOW_IN_C = {"apply"}  # of autograd.Function


def names_in(code):
    yield code.co_qualname
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from names_in(constant)


def functions_of(name):
    try:
        module = importlib.import_module("_collections_abc" if name == "collections.abc" else name)
    except ModuleNotFoundError:
        return set()
    return set(names_in(module.__spec__.loader.get_code(module.__spec__.name)))


def test_each_rule_names_a_function_that_exists():
    functions = {module: functions_of(module) for module in {module for module, _ in FUNCTION_RULES}}
    spellings = collections.defaultdict(list)
    for (module, name), handler in FUNCTION_RULES.items():
        spellings[handler, name.rpartition(".")[2]].append(name in functions[module])
    assert {name for (_, name), found in spellings.items() if not any(found)} <= NOW_IN_C
