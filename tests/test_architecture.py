"""Imports run one way, and what one package is to know, no other does."""

import ast
import gc
import graphlib
import re
from pathlib import Path

import torch

from tracer import internals
from tracer.capturing import segment
from tracer.facts.lessons import Lessons
from tracer.heap.heap import Heap
from tracer.machine.positions import START

ROOT = Path(__file__).parents[1]
LAYERS = [
    {"errors", "settings", "exclusive", "progress", "internals"},
    {"lowering"},
    {"machine"},
    {"facts"},
    {"codegen", "expressions"},
    {"heap"},
    {"graph"},
    {"space"},
    {"rules"},
    {"program"},
    {"capturing", "backend"},
    {"runtime"},
    {"api"},
    {"reporting"},
    {"", "__main__"},
]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("polyfills", "tracer")
    for path in (ROOT / package).rglob("*.py")
}


def nodes_of(module):
    return ast.walk(ast.parse(FILES[module].read_text()))


def imports_of(module):
    for node in nodes_of(module):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in FILES else node.module


IMPORTS = {module: set(imports_of(module)) & FILES.keys() - {module} for module in FILES}
EDGES = [(module, imported) for module in IMPORTS for imported in sorted(IMPORTS[module])]


def is_tracer(module):
    return module.partition(".")[0] == "tracer"


def layer_of(module):
    part = [*module.split("."), ""][1]
    heights = [height for height, names in enumerate(LAYERS) if part in names]
    assert heights, f"{module} belongs to no layer"
    return heights[0]


def test_no_layer_imports_a_higher_one():
    edges = [edge for edge in EDGES if all(map(is_tracer, edge))]
    assert edges
    assert [(lower, upper) for lower, upper in edges if layer_of(lower) < layer_of(upper)] == []


def test_polyfills_never_imports_tracer():
    assert [edge for edge in EDGES if not is_tracer(edge[0]) and is_tracer(edge[1])] == []


def test_no_modules_import_each_other_in_a_cycle():
    graphlib.TopologicalSorter(IMPORTS).prepare()  # raises CycleError, which names the modules


def packages_with(pattern):
    found = [module for module in FILES if is_tracer(module) and re.search(pattern, FILES[module].read_text())]
    return {module.split(".")[1] for module in found}


def test_only_the_gate_holds_real_objects():
    assert packages_with(r"\._real\b") == {"facts"}


def test_nothing_branches_on_the_version_of_python():
    assert packages_with("version_info") == set()


def test_private_names_of_torch_are_in_one_package_or_are_the_keys_of_rules():
    assert packages_with(r"(?<![\"\w])torch(\.\w+)*\._[a-zA-Z]") == {"internals", "rules"}


def test_every_name_that_is_imported_lazily_exists():
    lines = [node for node in nodes_of("tracer.internals") if getattr(node, "is_lazy", False)]
    assert lines
    assert all(getattr(internals, each.asname or each.name) is not None for line in lines for each in line.names)


def test_a_program_has_no_way_back_to_the_space():
    def step(layer, x, log):
        log.append(layer(x).sum().item())
        return x.relu()

    values = (step, (torch.nn.Linear(2, 2), torch.ones(2), []), {})
    pending, seen = [segment.capture(segment.Request(START, values, Lessons(None), True, True))], set()
    for each in pending:
        if id(each) not in seen and not isinstance(each, (type, type(re))):
            seen.add(id(each))
            assert not isinstance(each, Heap)
            is_namespace = isinstance(each, dict) and "__builtins__" in each
            pending += () if is_namespace else gc.get_referents(each)
    assert len(seen) > 100
