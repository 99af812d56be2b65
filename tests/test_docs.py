"""The Python in the manual runs, with one namespace for each page."""

import os
import re
import sys
import types
from pathlib import Path

import pytest

from tests.tracer.isolation import run_isolated

ROOT = Path(__file__).parents[1]
RUN_BY_THE_BRIDGE_TESTS = {"frontends.md", "torch-compile-bridge.md"}
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if page.name not in RUN_BY_THE_BRIDGE_TESTS and BLOCK.search(page.read_text())
]


def run_page(page, directory):
    os.chdir(directory)  # for examples that write files
    text = page.read_text()
    sys.modules["example"] = module = types.ModuleType("example")
    for block in BLOCK.finditer(text):
        padding = "\n" * text.count("\n", 0, block.start(1))  # so that errors show the page's lines
        exec(compile(padding + block[1], page, "exec"), vars(module))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    run_isolated(run_page, page, tmp_path, seconds=600)
