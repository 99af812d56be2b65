"""What `explain` leads with: causes, and how the graphs are cut."""

import html
import re
import runpy
import time
import zlib

import optree
import pytest
import torch

import tracer
from tests.tracer.support import line_of
from tracer.backend.backends import PieceReport
from tracer.errors import Location
from tracer.reporting.findings import by_function
from tracer.reporting.pieces import grouped_pieces
from tracer.runtime.listening import SegmentRecord, observing

X = torch.ones(2)
CLOCKS = "    time.monotonic()\n" * 40
LIBRARY = f"""\
import time

def noisy(x):
    time.time()
{CLOCKS}
    return x + 1

def branching(x):
    return x if x.sum() > 0 else -x

def calling(callback, x):
    return callback(x)

def counting(x):
    for name in "abc":
        time.time()
        x = x + len(name.upper())
    return x
"""


@pytest.fixture
def library(tmp_path):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "chatty.py").write_text(LIBRARY)
    return runpy.run_path(str(folder / "chatty.py"))


def findings_of(function, *calls, **settings):
    compiled = tracer.compile(function, backend="eager", **settings)
    with observing() as records:
        for args in calls:
            compiled(*args)
    (findings,) = by_function(records)
    return findings


def test_breaks_in_a_library_are_one_cause_at_the_users_line(library):
    noisy = library["noisy"]

    def step(x):
        x = x * zlib.crc32(b"seed")
        return noisy(x)

    report = tracer.explain(step, X)
    assert [(cause.location.line, len(cause.breaks)) for cause in report.causes] == [
        (line_of(step, "noisy(x)"), 41),
        (line_of(step, "crc32"), 1),
    ]
    assert "time.time" in report.causes[0].reason
    lines = str(report).splitlines()
    assert lines[2] == "Cause 1: 41 breaks"
    assert "return noisy(x)" in lines[5]
    assert "40 breaks at chatty.py:5: `time.monotonic`" in str(report)
    assert len(lines) < 50
    page = report.html()
    assert page.index("Cause 1: 41 breaks") < page.index("Cause 2: 1 break") < page.index("Segment 1,")
    assert page.count("<summary>40 segments from one break to the next") == 1


def test_with_no_line_of_the_users_many_causes_still_fit_a_screen(library):
    report = tracer.explain(library["noisy"], X)
    assert [cause.location.line for cause in report.causes] == [*range(4, 45)]
    assert len(str(report).splitlines()) < 55
    assert "Cause 41" in report.html()


def test_a_callback_is_the_users_own(library):
    def callback(x):
        return x * time.time()

    (cause,) = tracer.explain(lambda x: library["calling"](callback, x), X).causes
    assert cause.location.function == "callback"


def test_code_typed_at_a_prompt_is_the_users_own(library):
    (cause,) = tracer.explain(eval("lambda x: branching(x)", library), X).causes
    assert cause.location.filename == "<string>"


def test_one_line_reached_in_several_ways_is_one_cause():
    def stamp(x):
        return x * zlib.crc32(b"seed")

    def step(x):
        x = stamp(x)
        return stamp(x)

    (cause,) = tracer.explain(step, X).causes
    assert (cause.location.function, cause.count) == ("stamp", 2)


def test_a_hint_does_not_ask_for_an_edit_to_a_library(library):
    (cause,) = tracer.explain(lambda x: library["branching"](x), X).causes
    assert "inside chatty" in cause.hint and "torch.cond" not in cause.hint
    (cause,) = tracer.explain(lambda x: x if x.sum() > 0 else -x, X).causes
    assert "torch.cond" in cause.hint


def test_recompiles_that_a_break_brings_about_belong_to_it(library):
    (cause,) = tracer.explain(lambda x: library["counting"](x), X).causes
    assert (len(cause.breaks), len(cause.recompiles)) == (1, 2)

    def stamp(x, text):
        return x * zlib.crc32(text)

    (cause,) = findings_of(stamp, (X, b"a"), (X, b"b")).causes
    assert (len(cause.breaks), len(cause.recompiles)) == (1, 1)


def test_a_change_that_crosses_a_break_is_one_cause():
    def step(x):
        y = x + 1
        time.time()
        return y * 2

    changed, stop = findings_of(step, (X,), (X.double(),)).causes
    assert (changed.location.line, len(changed.recompiles), changed.breaks) == (line_of(step, "def step"), 2, [])
    assert (len(stop.breaks), stop.recompiles) == (1, [])


def test_a_change_that_is_first_met_after_a_break_is_its_own_cause():
    def step(x, how):
        time.time()
        return x * 2 if how == "up" else x / 2

    causes = findings_of(step, (X, "up"), (X, "down")).causes
    assert [cause.reason for cause in causes if not cause.breaks] == ["how was 'up', and is now 'down'"]


def test_the_limit_belongs_to_the_recompiles_that_reach_it():
    def step(x, how):
        return x + len(how.upper())

    with pytest.warns(RuntimeWarning, match="captured 3 times"):
        (cause,) = findings_of(step, *[(X, how) for how in "abcde"], recompile_limit=3).causes
    assert cause.reason == "args[1] was 'a', and is now 'b'"
    assert (len(cause.recompiles), len(cause.plain_runs)) == (2, 1)


def test_a_plain_run_outranks_a_break(monkeypatch):
    def step(x):
        time.time()
        return [x + i for i in range(50)]

    monkeypatch.setattr(tracer.config, "max_graph_nodes", 10)
    report = tracer.explain(step, X)
    assert [len(cause.plain_runs) for cause in report.causes] == [1, 0]
    assert "Cause 1: 1 break, 1 plain run" in str(report)


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        ((X, 1), (X.double(), 1), "same dtype"),
        ((X, 1), (torch.ones(3), 1), "symbolic"),
        ((X, 1), (torch.ones(2, 2), 1), "number of dimensions"),
        ((X, 1), (torch.ones(4)[::2], 1), "layout"),
        ((X, 1), (X.to("meta"), 1), "device"),
        ((X, 1), (torch.ones(2, requires_grad=True), 1), "same requires_grad"),
        ((X, 1), (X, 2), "A number"),
        ((X, 1), (X, True), "Each new value"),
    ],
)
def test_the_hint_fits_what_changed(first, second, words):
    (cause,) = findings_of(lambda x, n: x * n, first, second).causes
    assert words in cause.hint and "tensor" not in cause.hint


def test_like_leaves_are_one_row():
    def update(tree):
        return optree.tree_map(lambda leaf: (leaf * 2 + 1).sin(), tree)

    report = tracer.explain(update, [torch.ones(2 + i % 5) for i in range(300)])
    (row,) = report.pieces
    assert (row.pieces, row.operations, row.compiled, row.location.line) == (300, 900, 1, line_of(update, "sin"))
    assert re.search(r"900 operations in 300 pieces, 1 compiled .*like leaves", str(report))
    assert "300 pieces, 1 compiled" in report.html()


def test_like_layers_are_one_row_at_the_users_line():
    layers = [torch.nn.TransformerEncoderLayer(8, 2, 8) for _ in range(12)]

    def model(x):
        for layer in layers:
            x = layer(x)
        return x

    rows = tracer.explain(model, torch.ones(2, 2, 8)).pieces
    (row,) = [row for row in rows if "like layers" in row.why]
    assert (row.compiled, row.location.line) == (1, line_of(model, "layer(x)"))
    assert row.pieces > 2


def test_what_runs_unfused_comes_first_with_its_line():
    def step(x):
        y = x.sin().cos().exp()
        return y[y > 0]

    report = tracer.explain(step, X)
    assert [row.is_fused for row in (report.pieces[0], report.pieces[-1])] == [False, True]
    why = report.pieces[0].why
    assert f":{line_of(step, 'y > 0')}: {why}" in str(report)
    assert f"unfused: {why}" in html.unescape(report.html())


def test_pieces_are_alike_by_their_kernels_within_one_graph():
    def piece(kind, line):
        place = Location("model.py", line, "forward")
        return PieceReport(4, kind, "why", (place,))

    first = SegmentRecord(len, (), None, pieces=[piece(0, 1), piece(0, 2), piece(1, 3)])
    second = SegmentRecord(len, (), None, pieces=[piece(0, 3), piece(None, 3)])
    rows = [(row.location.line, row.pieces, row.compiled) for row in grouped_pieces([first, second])]
    assert rows == [(3, 1, 0), (1, 2, 1), (3, 2, 2)]
