import pathlib
import subprocess
import sys
import textwrap

import pytest

import tracer
from tests.fuzz import campaign, families
from tests.fuzz.shrinking import shrink
from tests.fuzz.tensors import judging
from tests.fuzz.tensors.scenario import BREAK, Scenario
from tests.fuzz.tensors.watching import Watcher

ROOT = pathlib.Path(__file__).parents[2]
SAMPLES = [
    ("aot_eager", "autograd", 20),
    ("aot_eager", "repeats", 8),
    ("aot_eager", "data", 16),
    ("aot_eager", "steps", 8),
    *(("inductor", family, 1) for family in families.TENSOR_FAMILIES),
]


def run_python(*arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(("backend", "family", "count"), SAMPLES)
def test_random_programs_do_what_plain_torch_does(backend, family, count):
    # In a new process, since one whose autograd has started threads cannot fork.
    options = ["--family", family, "--backend", backend, "--seeds", f"0:{count}", "--reports", "1"]
    assert " 0 differences" in run_python("-m", "tests.fuzz", *options)


@pytest.mark.parametrize("family", families.TENSOR_FAMILIES)
def test_plain_torch_agrees_with_itself_and_does_not_count_as_compiled(monkeypatch, family):
    monkeypatch.setattr(tracer, "compile", lambda function, **settings: function)
    totals = campaign.Totals()
    for seed in range(40):
        totals.add(seed, judging.run(families.generate(family, "eager", seed)))
    assert not totals.failures
    assert totals.compiled_too_little
    # Agreement would mean little if the programs ended early.
    assert totals.counts[judging.CUT_SHORT] + totals.counts[judging.RAISES] < 12


def scenario_of(body, caller="weigh(*out).backward()", **traits):
    source = f"""
        def scenario(jit, see):
            log, x, w = [], draw(0, 3), draw(1, 3).requires_grad_()
            def program():
                {body}
            out = jit(program)()
            see(out=out, x=x, log=log)
            {caller}
            see(grads=w.grad, log=log)
    """
    return Scenario(textwrap.dedent(source).strip(), **traits)


@pytest.fixture
def judge_against(monkeypatch):
    """Judges a compiler that gives the function with another body."""

    def judge(plain, compiled, *caller, **traits):
        def watch(script, jit):
            return Watcher(script if jit is judging.plainly else scenario_of(compiled, *caller).script, judging.plainly)

        monkeypatch.setattr(judging, "Watcher", watch)
        return judging.run(scenario_of(plain, *caller, **traits))

    return judge


@pytest.mark.parametrize(
    ("plain", "wrong", "kind"),
    [
        ("return [x * 2]", "return [x * 2.01]", "difference in out"),
        ("return [x * 2]", "return [x.double() * 2]", "difference in out"),
        ("return [x[:]]", "return [x.clone()]", "difference in x"),
        ("return [x[:]]", "return [x]", "difference in x"),
        ("return [x.outer(w)]", "return [w.outer(x).t()]", "difference in out"),
        ("return [w * 1]", "return [w * 2 - w.detach()]", "difference in grads"),
        ("return [Forked.apply(x, w)[0]]", "return [x + w.detach() + w * 0]", "difference in grads"),
        ("return []", "log.append(1); return []", "difference in log"),
        ("return []", "torch.rand(1); return []", "difference in random"),
        ("return []", "print(); return []", "difference in printed"),
        ("return []", "warnings.warn('fuzzed'); return []", "difference in warned"),
        ("raise KeyError", "raise IndexError", "raises IndexError()"),
        ("raise KeyError", "return []", "does not raise"),
    ],
)
def test_the_judge_notices_a_wrong_compiler(judge_against, plain, wrong, kind):
    assert judge_against(plain, plain).failure is None
    assert judge_against(plain, wrong).failure.kind == kind


def test_the_judge_notices_a_gradient_that_is_replaced_and_not_added_to(judge_against):
    caller = "w.grad = x * 1; see(before=w.grad); out[0]()"
    plain, wrong = "return [lambda: w.grad.add_(x)]", "return [lambda: setattr(w, 'grad', w.grad + x)]"
    assert judge_against(plain, wrong, caller).failure.kind == "difference in grads"


def test_rounding_is_allowed_except_in_exact_numbers(judge_against):
    assert judge_against("return [x / 3]", "return [x / 3 + 1e-6]").failure is None
    numbers = "log.append(0.1); return []", "log.append(0.100001); return []"
    assert judge_against(*numbers).failure is None
    assert judge_against(*numbers, numbers_are_exact=True).failure.kind == "difference in log"


@pytest.mark.parametrize("write", ["x.add_(1)", "x.data.add_(1)"])
def test_a_write_ends_the_judging_only_if_plain_autograd_saved_the_tensor(judge_against, write):
    caller = f"{write}; weigh(*out).backward()"
    saving, copying = "return [x * w]", "return [x.clone() * w]"
    spoilt = judge_against(saving, copying, caller)
    assert (spoilt.failure, spoilt.counts[judging.CUT_SHORT]) == (None, 1)
    assert judge_against(saving, "return [x * w + 1]", caller).failure is not None
    assert judge_against(copying, saving, caller).failure is not None


def test_graphs_are_counted():
    whole, broken = (judging.run(scenario_of(f"{each}; return [x * w]")) for each in ("pass", BREAK))
    assert (whole.counts[judging.ONE_GRAPH], broken.counts[judging.ONE_GRAPH]) == (1, 0)
    assert broken.counts[judging.NO_GRAPH] == 0


def test_shrinking_reaches_into_expressions():
    case = Scenario(
        "def scenario(jit, see):\n    see(a=1, b={'c': [x, y + z.sin().cos()], 'd': 2})", backend="inductor"
    )
    shrunk = shrink(case, lambda each: "sin()" in each.source)
    assert shrunk == Scenario("def scenario(jit, see):\n    see(b={'c': [z.sin()]})")


def test_a_reproducer_runs_by_itself():
    printed = run_python("-c", str(scenario_of("return [Skewed.apply(x * w).detach()]"))).splitlines()
    assert len(printed) == 6
    assert printed[:3] == printed[3:]
