"""The examples in the docs, which check themselves with assertions."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def run_examples(page):
    examples = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert examples
    for example in examples:
        exec(compile(example, page, "exec"), {"__name__": "example"})


def test_the_example_frontend():
    run_examples("frontends.md")


def test_the_bridge_example(bridge):
    bridge.remove()
    run_examples("torch-compile-bridge.md")
