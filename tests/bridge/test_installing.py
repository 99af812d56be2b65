"""Installing and removing the bridge, and the frontends that stand on Dynamo."""

import subprocess
import sys
from pathlib import Path

import optree
import pytest
import torch
from torch._dynamo import convert_frame, output_graph, symbolic_convert, trace_rules, variables
from torch._dynamo.variables.builder import SourcelessBuilder, VariableBuilder

import polyfills
from polyfills.dynamo import UnsupportedTorchError
from tests.bridge.harness import Checked, t


def snapshot():
    tables = (
        variables.PolyfilledFunctionVariable._get_polyfill_handlers(),
        trace_rules.get_torch_obj_rule_map(),
        dict.fromkeys(trace_rules._polyfilled_function_ids()),
        VariableBuilder._id_dispatch(),
        VariableBuilder._type_dispatch_impl(False),
        VariableBuilder._type_dispatch_impl(True),
        SourcelessBuilder._type_handlers,
        vars(variables.UserFunctionVariable),
        vars(variables.UserDefinedObjectVariable),
        {"_compile": convert_frame._compile},
        vars(output_graph.OutputGraph),
        vars(symbolic_convert.InstructionTranslatorBase),
    )
    return [dict(table) for table in tables]


def visiting_order(tree):
    seen = []
    optree.tree_map(seen.append, tree)
    return seen


def negate_all(tensors):
    return [-x for x in tensors]


def test_importing_loads_no_torch():
    code = "import sys, polyfills.dynamo; sys.exit('torch' in sys.modules or 'optree' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])


def test_the_last_removal_restores_the_tables(bridge):
    bridge.remove()
    before = snapshot()
    with polyfills.install_into_dynamo(), polyfills.scoped_substitutions():
        installed = snapshot()
        with polyfills.install_into_dynamo() as second:
            assert snapshot() == installed != before
        second.remove()
        polyfills.substitute_in_graph(t)(lambda: None)
        Checked(visiting_order)({"z": t(), "a": t()})
    assert snapshot() == before


def test_code_compiled_before_installing_is_dropped(bridge):
    bridge.remove()
    f = Checked(visiting_order)
    tree = {"z": t(), "a": t()}
    f.compiled(t(), tree)
    with polyfills.install_into_dynamo():
        f(tree)
    assert f.graphs == 2


def test_an_unsupported_version_changes_nothing(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.99.0")
    before = snapshot()
    with pytest.raises(UnsupportedTorchError, match=r"supports torch 2\.16, but this is torch"):
        polyfills.install_into_dynamo()
    assert snapshot() == before


def test_a_missing_internal_changes_nothing(bridge, monkeypatch):
    bridge.remove()
    monkeypatch.delattr(variables.UserFunctionVariable, "_TREE_MAP_MODULES")
    before = snapshot()
    with pytest.raises(UnsupportedTorchError, match="_TREE_MAP_MODULES"):
        polyfills.install_into_dynamo()
    assert snapshot() == before


def test_a_failure_midway_changes_nothing(bridge, monkeypatch):
    bridge.remove()
    before = snapshot()
    monkeypatch.setattr(polyfills.registry, "substitutions", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        polyfills.install_into_dynamo()
    assert snapshot() == before


class Ranked(torch.nn.Module):
    def forward(self, tree):
        leaves, spec = optree.tree_flatten(tree)
        ranked = spec.unflatten([leaf + i for i, leaf in enumerate(leaves)])
        return optree.tree_map_with_path(lambda path, x: x * len(path[0]), ranked)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "build",
    [
        lambda module, tree: torch.compile(module, backend="inductor", fullgraph=True),
        lambda module, tree: torch.export.export(module, (tree,), strict=True).module(),
    ],
    ids=["inductor", "export"],
)
def test_other_backends(bridge, build):
    tree = {"zebra": t(), "ant": [t(), t()]}
    torch.testing.assert_close(build(Ranked(), tree)(tree), Ranked()(tree))


def test_code_compiled_ahead_of_time_can_be_saved(bridge, tmp_path):
    x, path = t(), tmp_path / "compiled"
    compiled = torch.compile(negate_all, backend="aot_eager", fullgraph=True)
    compiled.aot_compile((([x],), {})).save_compiled_function(str(path))
    with path.open("rb") as file:
        assert torch.equal(torch.compiler.load_compiled_function(file)([x])[0], -x)
