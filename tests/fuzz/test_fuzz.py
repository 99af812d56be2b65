import os

import pytest

import tracer
from tests.fuzz import campaign, harness
from tests.fuzz.generator import PARAMETERS, Case, generate
from tests.fuzz.isolation import Death, isolated_map
from tests.fuzz.shrinking import shrink


def case_of(*lines):
    body = "".join(f"\n    {line}" for line in lines)
    return Case(f"def program({', '.join(PARAMETERS)}):{body}", ("pass",), "fullgraph")


def test_random_programs_do_what_plain_python_does():
    totals = campaign.run_seeds(generate, range(120))
    assert not totals.failures, "\n".join([str(totals), *campaign.reports(generate, totals.failures)])
    # Agreement would mean little if the programs raised at once, or were never captured.
    counts = totals.counts
    assert counts["calls that raise"] < counts["calls"] / 4
    assert counts["captured whole"] > counts["refused"]
    assert counts["programs with a forced break"] > counts["programs"] / 6


def test_a_seed_names_one_case():
    assert generate(7) == generate(7) != generate(10)


@pytest.mark.parametrize(
    ("plain", "wrong"),
    [
        ("return 1", "return True"),
        ("return 0.0", "return -0.0"),
        ("return xs", "return xs.copy()"),
        ("return t[:]", "return t.clone()"),
        ("return counter(1)", "return counter(2)"),
        ("return map(abs, xs)", "return map(abs, ys)"),
        ("raise KeyError(1)", "raise KeyError(1) from None"),
        ("pass", "d['a'] = d.pop('a')"),
        ("pass", "Base.scale += 1"),
        ("pass", "G_slots.b = 1"),
        ("pass", "next(G_iter)"),
        ("pass", "torch.rand(1)"),
        ("pass", "torch.set_grad_enabled(False)"),
    ],
)
def test_the_harness_notices_a_wrong_compiler(monkeypatch, plain, wrong):
    def compile_as(line):
        def compile_wrongly(function, **settings):
            scope = {}
            exec(case_of(line).source, function.__globals__, scope)
            return scope["program"]

        monkeypatch.setattr(tracer, "compile", compile_wrongly)
        return harness.run(case_of(plain)).failure

    assert compile_as(plain) is None
    assert compile_as(wrong) is not None


def test_shrinking_keeps_only_what_fails():
    case = case_of("a = 1", "if n:", "    xs.pop()", "    b = 2", "return a")
    assert shrink(case, lambda each: "pop" in each.source) == case_of("xs.pop()")


def test_work_goes_on_after_a_process_dies():
    results = isolated_map(lambda item: os._exit(3) if item == 1 else -item, range(3))
    assert list(results) == [(0, 0), (1, Death(3)), (2, -2)]
