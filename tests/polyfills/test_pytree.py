"""`polyfills.pytree` behaves alike over both engines."""

import functools
import importlib.util
import os
import subprocess
import sys
import time
from pathlib import Path

import optree
import pytest
import torch.utils._cxx_pytree as cxx_engine
import torch.utils._pytree as python_engine

import polyfills
from tests.polyfills.trees import Vector

TREE = {"b": [1, None], "a": (2.0, "text")}
LEAVES = [1, None, 2.0, "text"]


def load(setting):
    """A separate copy of the module, imported under this setting."""
    spec = importlib.util.find_spec("polyfills.pytree")
    module = importlib.util.module_from_spec(spec)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTORCH_USE_CXX_PYTREE", setting)
        spec.loader.exec_module(module)
    return module


@pytest.fixture(params=["0", "1"], ids=["python", "cxx"])
def pytree(request):
    return load(request.param)


@pytest.mark.parametrize(
    ("setting", "spec_type"), [("", python_engine.TreeSpec), ("0", python_engine.TreeSpec), ("yes", optree.PyTreeSpec)]
)
def test_the_environment_chooses_the_engine(setting, spec_type):
    module = load(setting)
    assert module.PyTreeSpec is spec_type
    assert isinstance(module.structure(TREE), spec_type)


def test_the_python_engine_does_not_import_optree():
    source = (
        "import sys, polyfills; pytree = polyfills.pytree\n"
        "leaves, spec = pytree.flatten([1]); pytree.unflatten(leaves, spec)\n"
        "pytree.treespec_dumps(spec); assert 'optree' not in sys.modules"
    )
    environment = {**os.environ, "PYTORCH_USE_CXX_PYTREE": "0"}
    root = Path(polyfills.__file__).parent.parent
    subprocess.run([sys.executable, "-c", source], check=True, env=environment, cwd=root)


def test_flattening(pytree):
    assert pytree.flatten(TREE) == (LEAVES, pytree.structure(TREE))
    assert pytree.leaves(TREE) == list(pytree.iter(TREE)) == LEAVES
    assert pytree.leaves(TREE, is_leaf=lambda node: type(node) is list) == [[1, None], 2.0, "text"]


def test_mapping_and_testing(pytree):
    seen = []
    assert pytree.map(lambda x, y: x + y, {"a": 1}, {"a": 2}) == {"a": 3}
    assert pytree.map_only(int, str, TREE) == {"b": ["1", None], "a": (2.0, "text")}
    assert pytree.map_(seen.append, TREE) is pytree.map_only_(str, seen.append, TREE) is TREE
    assert seen == [*LEAVES, "text"]
    assert pytree.any(bool, TREE) and not pytree.all(bool, TREE)
    assert pytree.all_only(int, bool, TREE) and not pytree.any_only(list, bool, TREE)


def test_each_short_name_has_its_long_one(pytree):
    for name in pytree.__all__:
        if name.startswith("tree_") and name != "tree_unflatten":
            assert getattr(pytree, name) is getattr(pytree, name.removeprefix("tree_"))
    assert pytree.is_namedtuple(Vector) and pytree.is_structseq(time.gmtime())


@pytest.mark.parametrize("engine", [python_engine, cxx_engine])
def test_a_spec_of_either_engine_works_everywhere(pytree, engine):
    spec = engine.tree_structure(TREE)
    for unflatten in (pytree.unflatten, pytree.tree_unflatten):
        assert functools.partial(unflatten, spec)(LEAVES) == unflatten(LEAVES, spec) == TREE
        assert unflatten(treespec=spec, leaves=iter(LEAVES)) == TREE
    assert pytree.treespec_pprint(spec) == "{'b': [*, *], 'a': (*, *)}"
    assert pytree.treespec_loads(pytree.treespec_dumps(spec)) == pytree.structure(TREE)


def test_something_that_is_not_a_spec_is_a_type_error(pytree):
    for call in (pytree.treespec_dumps, pytree.treespec_pprint, lambda x: pytree.unflatten(x, x)):
        with pytest.raises(TypeError, match="PyTreeSpec"):
            call([1])


def test_a_node_is_registered_with_both_engines(pytree):
    class Cell:
        def __init__(self, value):
            self.value = value

    pytree.register_node(Cell, lambda cell: ([cell.value], None), lambda values, _: Cell(*values))
    assert python_engine.tree_leaves(Cell(1)) == cxx_engine.tree_leaves(Cell(1)) == [1]
    assert pytree.map(str, Cell(1)).value == "1"
