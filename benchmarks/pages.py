"""Tables, for the terminal and for the measured part of a page under docs/."""

import dataclasses
import importlib.metadata
import os
import platform
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import rich.box
import rich.table
from rich.text import Text

DOCS = Path(__file__).parent.parent / "docs"
_BEGIN, _END = "<!-- begin measured -->", "<!-- end measured -->"


@dataclasses.dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __rich__(self) -> rich.table.Table:
        table = rich.table.Table(*self.header, title=self.title, title_justify="left", box=rich.box.SIMPLE_HEAD)
        for row in self.rows:
            cells = [Text(cell) for cell in row]
            for cell in cells:
                cell.highlight_regex(r"\b(missed|MISS|wrong|differs)\b", "bold red")
            table.add_row(*cells)
        return table

    def markdown(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        body = "\n".join(f"| {' | '.join(map(_escape, line))} |" for line in lines)
        return f"### {self.title}\n\n{body}"


def _escape(cell: str) -> str:
    return re.sub(r"([|<*])", r"\\\1", cell)


def environment(*packages: str) -> str:
    cpu_info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpu_info.read_text() if cpu_info.exists() else "")
    processor = named[1] if named else platform.machine()
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
    return (
        f"Measured with Python {platform.python_version()}, {versions}, "
        f"on {platform.system()} with {os.cpu_count()} cores ({processor})."
    )


def write_measured(page: Path, paragraphs: Iterable[str]) -> None:
    """Replace what lies between the page's two markers."""
    text = page.read_text(encoding="utf-8")
    before, after = text[: text.index(_BEGIN)], text[text.index(_END) :]
    page.write_text(before + "\n\n".join([_BEGIN, *paragraphs, after]), encoding="utf-8")
