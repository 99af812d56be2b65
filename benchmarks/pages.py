"""Tables, for the terminal and for the measured parts of a page under docs/."""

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


@dataclasses.dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __rich__(self) -> rich.table.Table:
        table = rich.table.Table(*self.header, title=self.title, title_justify="left", box=rich.box.SIMPLE_HEAD)
        table.columns[0].no_wrap = True
        for row in self.rows:
            cells = [Text(cell) for cell in row]
            for cell in cells:
                cell.highlight_regex(r"\b(missed|MISS|wrong|differs)\b", "bold red")
            table.add_row(*cells)
        return table

    def markdown(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        body = "\n".join(f"| {' | '.join(map(_escape, line))} |" for line in lines)
        return f"### {self.title}\n\n{body}" if self.title else body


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


def write_measured(page: Path, paragraphs: Iterable[str], section: str = "") -> None:
    """Replace what lies between the two markers of a section. One that the page lacks is added at its end."""
    begin, end = (f"<!-- {word} measured{section and ': '}{section} -->" for word in ("begin", "end"))
    text = page.read_text(encoding="utf-8")
    if begin not in text:
        text += f"\n{begin}\n{end}\n"
    before, after = text[: text.index(begin)], text[text.index(end) :]
    page.write_text(before + "\n\n".join([begin, *paragraphs, after]), encoding="utf-8")
