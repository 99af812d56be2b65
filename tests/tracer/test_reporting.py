"""`explain`, the command line, the web page and the log of recompiles."""

import functools
import io
import logging
import re
import subprocess
import sys
import zlib
from html.parser import HTMLParser
from pathlib import Path

import optree
import pytest
import torch
from rich.console import Console

import tracer
from tests.tracer.support import Graphs, line_of
from tracer.__main__ import main
from tracer.reporting import page, sources

ROOT = Path(__file__).parents[2]
AWKWARD = "[/bold]<script>&amp;:smile:"


def checksum(x):
    return x * zlib.crc32(b"seed")


def step(tree):
    doubled = optree.tree_map(lambda x: x * 2, tree)
    total = sum(doubled.values())
    shifted = total + 1
    stamped = checksum(shifted)
    return stamped.cos()


def awkward(batch):
    x = batch[AWKWARD] + 1
    return x * zlib.crc32(b"[/red]</td><img src=x>")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def report():
    return tracer.explain(step, {"a": torch.ones(2), "b": torch.ones(2)})


def test_a_break_has_its_reason_line_and_stub(report):
    assert (report.graph_count, report.break_count) == (2, 1)
    (cause,) = report.breaks
    assert "zlib.crc32" in cause.reason
    assert cause.location == (__file__, line_of(checksum, "crc32"), "checksum")
    assert "substitute_in_graph(zlib.crc32)" in cause.hint


def test_folds_inlines_and_guards_are_listed(report):
    assert optree._C.flatten in report.folded
    assert sum in report.inlined
    assert any("['a', 'b']" in guard for guard in report.guards)


def test_the_printed_report(report):
    text = str(report)
    assert text.startswith("step: 2 graphs, 1 break, ")
    for part in (
        ".cos()",
        f"{Path(__file__).name}:{line_of(checksum, 'crc32')}",
        'return x * zlib.crc32(b"seed")',
        "substitute_in_graph(zlib.crc32)",
        "optree.PyTreeSpec.unflatten",
    ):
        assert part in text
    assert "\x1b" not in text


def test_a_long_graph_is_abridged_only_in_the_terminal():
    report = tracer.explain(lambda x: [x + i for i in range(100)], torch.ones(2))
    assert "+ 99" not in str(report)
    assert re.search(r"\.\.\. and \d+ more", str(report))
    assert "+ 99" in report.html()


def test_the_function_is_called_once_with_its_keywords():
    seen = []
    tracer.explain(lambda x, fn: seen.append((x + 1, fn)), torch.zeros(()), fn="name")
    assert seen == [(1, "name")]


def test_an_exception_reaches_the_caller():
    with pytest.raises(KeyError, match="absent"):
        tracer.explain(lambda batch: batch["absent"], {})


def test_a_break_in_a_loop_counts_once():
    def loop(x):
        for _ in range(5):
            x = checksum(x)
        return x

    assert tracer.explain(loop, torch.ones(2)).break_count == 1


class Stamp(torch.nn.Module):
    def forward(self, x):
        return checksum(x + 1)


@pytest.mark.parametrize("kind", ["function", "module", "method", "bound method", "forward", "in place"])
def test_what_is_compiled_is_unwrapped_and_left_alone(kind):
    graphs = Graphs()
    if kind == "method":
        compiled = type("Owner", (), {"run": tracer.compile(Stamp.forward, backend=graphs)})().run
    elif kind == "bound method":
        compiled = tracer.compile(Stamp().forward, backend=graphs)
    elif kind == "forward":
        compiled = tracer.compile(Stamp(), backend=graphs).forward
    elif kind == "in place":
        tracer.compile_in_place(compiled := Stamp(), backend=graphs)
    else:
        original = Stamp() if kind == "module" else lambda x: checksum(x + 1)
        compiled = tracer.compile(original, backend=graphs)
    compiled(torch.ones(2))
    runs = graphs.runs
    report = tracer.explain(compiled, torch.ones(2))
    assert report.graph_count == 2
    assert [cause.location.function for cause in report.causes] == ["checksum"]
    assert "Stamp" in report.name or kind == "function"
    compiled(torch.ones(2))
    assert (len(graphs), graphs.runs) == (2, 2 * runs)


def test_a_decorator_of_the_user_is_not_unwrapped():
    inner = tracer.compile(lambda x: x.sin(), backend="eager")
    outer = functools.wraps(inner)(lambda x: inner(x).cos())
    (graph,) = tracer.explain(outer, torch.ones(2)).graphs
    assert "cos" in graph.code


def test_source_lines_are_marked(report):
    def marks(segment):
        (excerpt,) = sources.excerpts(segment)
        return {line.text.split()[0]: line.mark for line in excerpt.lines if "=" in line.text}

    first, second = map(marks, report.segments)
    assert first == {"doubled": "folded", "total": "inlined", "shifted": "captured", "stamped": "captured"}
    assert second["shifted"] == "plain"
    (excerpt,) = sources.excerpts(report.segments[0])
    broken = [line.number for line in excerpt.lines if line.mark == "broken"]
    assert broken == [line_of(checksum, "crc32")]


def test_a_function_with_no_source_is_reported():
    report = tracer.explain(eval("lambda x: checksum(x) + 1"), torch.ones(2))
    assert "crc32" in str(report)
    assert "crc32" in page.render("title", [report])


def test_text_is_not_read_as_terminal_markup():
    output = io.StringIO()
    Console(file=output, width=200).print(tracer.explain(awkward, {AWKWARD: torch.ones(2)}))
    assert AWKWARD in output.getvalue()
    assert "[/red]</td><img src=x>" in output.getvalue()


def test_control_characters_and_surrogates_are_spelled_out():
    def function(x):
        return x + 1

    function.__qualname__ = "\x1b[2J\ud800"
    report = tracer.explain(function, torch.ones(2))
    assert str(report).startswith("\\x1b[2J\\ud800: 1 graph")
    assert b"\\ud800" in report.html().encode()


class Hostile:
    def __getattr__(self, name):
        raise RuntimeError(name)

    def __repr__(self):
        raise RuntimeError


HUGE = 10**5000
ODD_KEYS = {"huge": HUGE, "huge inside": (HUGE,), "hostile": Hostile(), "named list": type("list", (), {})()}


@pytest.mark.parametrize("name", ODD_KEYS)
def test_odd_values_are_put_into_words(name):
    key = ODD_KEYS[name]
    report = tracer.explain(lambda table: table[key] + 1, {key: torch.ones(2)})
    assert "1 graph, 0 breaks" in str(report)
    assert ("<an int of 16,610 bits>" in "".join(report.guards)) == ("huge" in name)


def test_a_namespace_that_makes_up_its_attributes():
    assert "<lambda>: " in str(tracer.explain(lambda: bool(torch.classes.nope)))


def test_what_a_module_holds_is_not_reported(report):
    assert f"fn.__globals__ is vars({__name__})" in report.guards


def test_the_report_says_when_compilation_is_off(monkeypatch):
    monkeypatch.setenv("POLYTRACE_DISABLE", "1")
    assert "compilation is turned off" in str(tracer.explain(torch.sin, torch.ones(2)))


def test_text_is_not_read_as_html_and_nothing_is_fetched():
    report = tracer.explain(awkward, {AWKWARD: torch.ones(2)})
    parsed = Page(page.render("<i>title", [report], error="<u>error"))
    assert not parsed.tags & {"script", "img", "i", "u", "link"}
    for text in (AWKWARD, "</td><img src=x>", "<i>title", "<u>error"):
        assert text in parsed.text
    assert all(link.startswith("#") for link in parsed.links)


SCRIPT = """\
import os, sys, torch, tracer

@tracer.compile(backend="eager")
def scale(x, how):
    return x * 2 if how == "up" else x / 2

if __name__ == "__main__":
    scale(torch.ones(2), "up"), scale(torch.ones(2), "down")
    tracer.compile(torch.nn.ReLU(), backend="eager")(torch.ones(2))
    print("argv", sys.argv[1:], os.path.samefile(sys.path[0], os.path.dirname(__file__)))
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", sys.argv[:])
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setenv("COLUMNS", "200")

    def run(source, *argv):
        Path("script.py").write_text(source)
        main(["explain", *argv])

    return run


def test_each_function_of_a_script_is_reported(run, capsys):
    run(SCRIPT, "script.py", "-h", "--ht", "3")
    output = capsys.readouterr().out
    assert "argv ['-h', '--ht', '3'] True" in output
    assert re.search(r"scale: 2 graphs, 0 breaks, \d+ guards, 1 recompile", output)
    assert re.search(r"Cause 1: 1 recompile\s+why +args.1. was 'up', and is now 'down'\s+at .*\s+def scale", output)
    assert "ReLU: 1 graph" in output


@pytest.mark.parametrize(
    ("argv", "passed"),
    [
        ("--html out.html script.py a", ["a"]),
        ("script.py a --html=out.html b", ["a", "b"]),
        ("script.py --html out.html -- --html theirs", ["--html", "theirs"]),
    ],
)
def test_where_the_html_option_may_stand(run, capsys, argv, passed):
    run(SCRIPT, *argv.split())
    assert f"argv {passed}" in capsys.readouterr().out
    assert 'return x * 2 if how == "up"' in Page(Path("out.html").read_text("utf-8")).text


def test_a_script_that_moves_and_raises_is_reported(run, capsys, tmp_path):
    with pytest.raises(ZeroDivisionError):
        run(f"{SCRIPT}os.chdir('..'); 1 / 0", "--html", "out.html", "script.py")
    assert "scale: 2 graphs" in capsys.readouterr().out
    assert "ZeroDivisionError" in (tmp_path / "out.html").read_text("utf-8")


def test_a_function_is_reported_by_the_name_that_it_was_given(run, capsys):
    run(SCRIPT.replace('ReLU(), backend="eager"', 'ReLU(), backend="eager", name="gate"'), "script.py")
    assert "gate: 1 graph" in capsys.readouterr().out


def test_a_script_that_compiles_nothing(run, capsys):
    run("pass", "script.py")
    assert "Nothing was captured" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("argv", "message"), [("absent.py", "no such script"), ("--html absent/out.html script.py", "cannot write")]
)
def test_bad_arguments_are_refused_before_the_script_runs(run, capsys, argv, message):
    with pytest.raises(SystemExit, match="2"):
        run("1 / 0", *argv.split())
    assert message in capsys.readouterr().err


def python(*argv):
    return subprocess.run([sys.executable, *argv], cwd=ROOT, capture_output=True, text=True)


def test_the_exit_status_is_the_scripts(tmp_path):
    (tmp_path / "script.py").write_text(f"{SCRIPT}sys.exit(7)")
    process = python("-m", "tracer", "explain", str(tmp_path / "script.py"))
    assert process.returncode == 7
    assert "scale: 2 graphs" in process.stdout


def test_a_script_has_the_import_path_that_python_gives_it(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("import sys; print(sys.path[:2])")
    assert python("-m", "tracer", "explain", str(script)).stdout.splitlines()[0] == python(str(script)).stdout.strip()


def test_importing_the_tracer_does_not_import_rich():
    assert python("-c", "import sys, tracer; print('rich' in sys.modules)").stdout == "False\n"


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        ((torch.ones(2), "down"), ["args[1]", "'up'", "'down'"]),
        ((torch.ones(2).double(), "up"), ["args[0]", "dtype", "loat", "ouble"]),
    ],
)
def test_a_recompile_logs_the_fact_with_both_values(caplog, changed, words):
    scale = tracer.compile(lambda x, how: x * 2 if how == "up" else x / 2, backend="eager")
    with caplog.at_level(logging.INFO, "tracer.recompiles"):
        for args in [(torch.ones(2), "up")] * 2 + [changed] * 2:
            scale(*args)
    ((name, level, message),) = caplog.record_tuples
    assert (name, level) == ("tracer.recompiles", logging.INFO)
    assert re.search(".*".join(map(re.escape, words)), message)


def test_the_examples_in_the_docs(caplog):
    text = (ROOT / "docs" / "explain.md").read_text()
    with caplog.at_level(logging.INFO, "tracer.recompiles"):  # restores the level afterwards
        for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
            exec(example, {"__name__": "example"})
    assert f"INFO:tracer.recompiles:{caplog.messages[-1]}\n" in text
