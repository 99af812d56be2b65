import os
import subprocess
import sys
import time
import unittest
from pathlib import Path

import pytest
import torch

import polyfills
import tracer
from tests.fuzz.isolation import isolated_map
from tests.surveys import calls, cpython, reports, running
from tests.surveys.outcomes import DEATH, INTERNAL_ERROR, Outcome

needs_cpython_s_tests = pytest.mark.skipif(not cpython.is_installed(), reason="this Python comes without its tests")


@pytest.mark.parametrize(
    ("survey", "count"),
    [("operators", 24), ("optimizers", 12), pytest.param("cpython", 40, marks=needs_cpython_s_tests)],
)
def test_a_sample_does_what_plain_python_does(survey, count):
    # In a new process, since importing torch's test helpers changes its global state.
    command = [sys.executable, "-m", "tests.surveys", survey, f"--sample={count}"]
    finished = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    (compared,) = (int(line.split()[0]) for line in finished.stdout.splitlines() if line.endswith(" compared"))
    assert compared > count * 3 / 4  # or the survey's own mistakes pass for those of plain Python


@pytest.mark.parametrize(
    ("plain", "wrong", "kind"),
    [
        (lambda x: x + 1, lambda x: x + 1.001, "wrong values"),
        (lambda x: x + 0, lambda x: x * 2 - x.detach(), "wrong gradients"),
        (lambda x: x.t().clone(), lambda x: x.t().contiguous(), "wrong strides"),
        (lambda x: x.clone(), lambda x: x[:], "wrong aliases"),
        (lambda x: None, lambda x: x.detach().zero_().grad, "wrong inputs afterwards"),
        (lambda x: None, lambda x: torch.rand(1).grad, "wrong random stream"),
        (lambda x: x + 1, lambda x: x[9], "wrong exception"),
    ],
)
def test_the_survey_of_operators_notices_a_wrong_compiler(monkeypatch, plain, wrong, kind):
    def kinds_if_compiled_as(stand_in):
        monkeypatch.setattr(tracer, "compile", lambda caller, **_: lambda _, *rest: caller(stand_in, *rest))
        call = calls.Call("", plain, (torch.rand(2, 3, requires_grad=True),), {})
        return list(calls.check([call], "eager", False).failures)

    assert kinds_if_compiled_as(plain) == []
    assert kinds_if_compiled_as(wrong)[:1] == [kind]


def test_the_survey_of_operators_notices_strides_that_are_wrong_only_inside(monkeypatch):
    def compile_wrongly(caller, **settings):
        return lambda function, *rest: (caller(function, *rest)[0], caller(torch.Tensor.contiguous, *rest)[1])

    monkeypatch.setattr(tracer, "compile", compile_wrongly)
    outcome = calls.check([calls.Call("", torch.clone, (torch.rand(2, 3).t(),), {})], "eager", False)
    assert list(outcome.failures) == ["wrong strides inside"]


def one():
    return 1


@pytest.mark.parametrize(
    ("body", "kinds", "is_skipped"),
    [
        (lambda test: test.assertEqual(1, 1), [], False),
        (lambda test: test.fail(), [], True),
        (lambda test: test.assertFalse((torch.compiler.is_compiling(), time.sleep(0))[0]), ["test fails"], False),
        (lambda test: test.assertEqual(one(), 1), ["false alarm"], False),
        (lambda test: torch.compiler.is_compiling() and os._exit(3), [DEATH], False),
        (lambda test: torch.compiler.is_compiling() and time.sleep(9), ["out of time"], False),
    ],
)
def test_the_survey_of_cpython_blames_only_what_passes_plain(body, kinds, is_skipped):
    def check(_):
        polyfills.substitute_in_graph(one)(lambda: 2)  # so that only a capture goes wrong
        test = type("Case", (unittest.TestCase,), {"runTest": body})()
        return cpython.check(test, seconds=2 if "out of time" in kinds else 60)

    [(_, outcome)] = isolated_map(check, [None])
    assert (list(outcome.failures), outcome.is_skipped) == (kinds, is_skipped)


def test_the_list_excuses_a_difference_but_no_bug_of_ours():
    kinds = {"listed": "test fails", "unlisted": "test fails", "bug": INTERNAL_ERROR, "crash": DEATH}
    report = reports.Report({name: Outcome({kind: ""}) for name, kind in kinds.items()}, {"listed", "bug", "crash"})
    assert [name for name, _, _ in report.failures] == ["unlisted", "bug", "crash"]


def test_each_listed_case_has_a_reason():
    entries = [line.partition("  # ") for line in reports.LIST.read_text().splitlines() if line[:1] not in ("", "#")]
    assert entries
    assert [name for name, _, reason in entries if not reason] == []


def test_a_seed_names_one_sample():
    first, again, other = (running.chosen(dict.fromkeys("abcdefghij"), None, 3, seed) for seed in (0, 0, 1))
    assert len(first) == 3
    assert first == again != other
