"""Imports run one way."""

import ast
import graphlib
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = [
    {"errors", "settings"},
    {"lowering"},
    {"machine"},
    {"guards"},
    {"heap"},
    {"graph"},
    {"space"},
    {"rules"},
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


def run_time_nodes(node):
    """Every node, in functions too, apart from those that only a type checker reads."""
    yield node
    is_for_checker = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
    for child in node.orelse if is_for_checker else ast.iter_child_nodes(node):
        yield from run_time_nodes(child)


def imports_of(module):
    for node in run_time_nodes(ast.parse(FILES[module].read_text())):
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
