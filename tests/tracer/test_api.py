"""`compile`, `capture`, `reset` and `Unsupported`."""

import contextlib
import gc
import inspect
import io
import os
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import tracer
from tests.tracer.support import Graphs, line_of, whole
from tracer import progress


def test_compile_is_a_decorator_that_keeps_the_function_s_face():
    def scale(x: torch.Tensor, *, by: float = 2.0) -> torch.Tensor:
        """Multiply."""
        return x * by

    graphs = Graphs()
    compiled = tracer.compile(backend=graphs)(scale)
    assert compiled(torch.ones(1), by=3.0) == 3
    assert graphs.runs == 1
    assert (compiled.__name__, compiled.__doc__) == ("scale", "Multiply.")
    assert inspect.signature(compiled) == inspect.signature(scale)


def test_only_callables_compile():
    with pytest.raises(TypeError, match="function or a module"):
        tracer.compile(3)


def test_capture_gives_a_graph_that_stands_for_the_function():
    x, y = torch.randn(3), torch.randn(3)
    captured = tracer.capture(lambda a, *, b: a.sin() + b, x, b=y)
    assert isinstance(captured.graph_module, torch.fx.GraphModule)
    assert sorted(map(id, captured.example_inputs)) == sorted(map(id, (x, y)))
    (result,) = captured.graph_module(*captured.example_inputs)
    torch.testing.assert_close(result, x.sin() + y)


def test_capture_runs_nothing():
    def mutate(x, log):
        log.append("ran")
        return x.add_(torch.rand(2))

    x, log, random_state = torch.zeros(2), [], torch.get_rng_state()
    tracer.capture(mutate, x, log)
    assert (x.tolist(), log) == ([0, 0], [])
    assert torch.equal(torch.get_rng_state(), random_state)


def test_capture_guards_what_was_read_and_nothing_else():
    settings = {"temperature": 3, "unread": 4}
    captured = tracer.capture(lambda x: x * settings["temperature"], torch.ones(1))
    guards = "\n".join(captured.guards)
    assert "temperature" in guards
    assert "unread" not in guards


def test_capture_raises_the_user_s_exception_as_itself():
    with pytest.raises(KeyError, match="absent"):
        tracer.capture(lambda x: x + {}["absent"], torch.ones(1))


def test_reset_forgets_every_capture():
    graphs = Graphs()
    functions = [whole(lambda x: x + 1, graphs), whole(lambda x: x * 2, graphs)]
    for function in functions * 2:
        function(torch.ones(1))
    assert len(graphs) == 2
    tracer.reset()
    assert [function(torch.ones(1)) for function in functions] == [2, 2]
    assert len(graphs) == 4


def helper_that_cannot_be_captured(x):
    return x + len(os.urandom(2))


def writes_and_then_fails(x, log):
    log.append("before")
    x.add_(torch.rand(1))
    torch.set_grad_enabled(False)
    return helper_that_cannot_be_captured(x)


@pytest.mark.parametrize("run", [lambda f, *args: whole(f)(*args), tracer.capture])
def test_unsupported_says_where_and_why_and_has_changed_nothing(run):
    x, log, random_state = torch.zeros(1), [], torch.get_rng_state()
    with pytest.raises(tracer.Unsupported) as caught:
        run(writes_and_then_fails, x, log)
    error = caught.value
    line = line_of(helper_that_cannot_be_captured, "urandom")
    assert (error.location.filename, error.location.line) == (__file__, line)
    assert "urandom" in error.reason
    assert f"{__file__}:{line}" in str(error)
    assert f"{__file__}:{line_of(writes_and_then_fails, 'return')}" in str(error)
    assert error.hint and error.hint in str(error)
    assert (x.item(), log, torch.is_grad_enabled()) == (0, [], True)
    assert torch.equal(torch.get_rng_state(), random_state)


def test_the_user_s_handler_does_not_catch_unsupported():
    def guarded(x):
        try:
            return helper_that_cannot_be_captured(x)
        except Exception:
            return x

    with pytest.raises(tracer.Unsupported):
        whole(guarded)(torch.ones(1))


def test_threads_may_call_one_function_during_its_capture():
    threads, graphs = 6, Graphs()
    start = threading.Barrier(threads)
    compiled = whole(lambda tree: {key: value.sin() for key, value in tree.items()}, graphs)

    def work(seed):
        tree = {"a": torch.full((2,), float(seed))}
        start.wait(timeout=60)
        for _ in range(20):
            torch.testing.assert_close(compiled(tree), {"a": tree["a"].sin()})

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, range(threads)))
    assert len(graphs) == 1


def test_compile_takes_every_argument_of_torch_compile_with_its_default():
    ours, theirs = (inspect.signature(each).parameters for each in (tracer.compile, torch.compile))
    defaults = {name: each.default for name, each in theirs.items() if name != "backend"}
    assert {name: ours[name].default for name in defaults} == defaults


def tagged(x, tag=None):
    """It adds one where it is compiled, and each tag needs a capture of its own."""
    return x * len(str(tag)) * 0 + torch.compiler.is_compiling()


def is_compiled(function, tag=None):
    return bool(function(torch.zeros(1), tag))


def test_disable_gives_the_function_back():
    assert tracer.compile(tagged, disable=True) is tracer.compile(disable=True)(tagged) is tagged


@pytest.mark.parametrize("variable", ["POLYTRACE_DISABLE", "TORCH_COMPILE_DISABLE", "TORCHDYNAMO_DISABLE"])
@pytest.mark.parametrize("value", ["0", "1"])
def test_an_environment_variable_turns_compilation_off(variable, value, monkeypatch):
    monkeypatch.setenv(variable, value)
    layer, graphs = torch.nn.Linear(1, 1), Graphs()
    tracer.compile_in_place(layer, backend=graphs)
    layer(torch.ones(1))
    assert is_compiled(whole(tagged, Graphs())) == graphs.runs == (value == "0")


def test_the_recompile_limit_counts_captures_and_messages_use_the_name():
    compiled = tracer.compile(tagged, backend=Graphs(), recompile_limit=2, name="the encoder")
    assert [is_compiled(compiled, tag) for tag in "ab"] == [True, True]
    with pytest.warns(RuntimeWarning, match="the encoder has been captured 2 times"):
        assert [is_compiled(compiled, tag) for tag in "ca"] == [False, True]


def test_the_recompile_limit_may_be_above_the_default():
    compiled = whole(tagged, Graphs(), recompile_limit=12)
    assert all(is_compiled(compiled, tag) for tag in "abcdefghijkl")
    with pytest.raises(tracer.Unsupported, match="12 times"):
        is_compiled(compiled, "m")


@pytest.mark.parametrize(
    ("settings", "counts"),
    [
        ({}, [1, 2, 2]),
        ({"dynamic": True}, [1, 1, 1]),
        ({"dynamic": False}, [1, 2, 3]),
        ({"dynamic_shapes": {"x": {0: "rows"}}}, [1, 1, 1]),
    ],
)
def test_the_settings_for_sizes(settings, counts):
    graphs = Graphs()
    compiled = whole(lambda x: x * 2, graphs, **settings)
    assert [(compiled(torch.ones(rows)), len(graphs))[1] for rows in (2, 3, 4)] == counts


def test_a_filter_for_guards_is_accepted_and_drops_none():
    options = {"guard_filter_fn": lambda guards: [False] * len(guards)}
    compiled = whole(lambda x, word: x + len(word), Graphs(), options=options)
    assert [compiled(torch.zeros(1), word) for word in ("a", "bb")] == [1, 2]


def test_the_default_backend_is_the_one_that_torch_is_told_of():
    default, given = Graphs(), Graphs()
    torch.compiler.set_default_backend(default)
    try:
        for settings in ({}, {"backend": None}, {"backend": given}):
            assert is_compiled(tracer.compile(tagged, **settings))
    finally:
        torch.compiler.set_default_backend(None)
    assert (default.runs, given.runs) == (2, 1)


# Stances


def test_force_eager_holds_for_what_is_already_captured_and_only_while_it_is_set():
    compiled = whole(tagged, Graphs())
    assert is_compiled(compiled)
    with torch.compiler.set_stance("force_eager"):
        assert not is_compiled(compiled)
        assert not torch.compiler.set_stance("force_eager")(is_compiled)(whole(tagged, Graphs()))
    assert is_compiled(compiled)


def test_eager_on_recompile_runs_only_the_captures_that_there_are():
    compiled = whole(tagged, Graphs())
    is_compiled(compiled, "a")
    with torch.compiler.set_stance("eager_on_recompile"):
        assert [is_compiled(compiled, tag) for tag in "aba"] == [True, False, True]
    assert is_compiled(compiled, "b")


def test_fail_on_recompile_raises_and_says_what_changed():
    compiled = whole(tagged, Graphs())
    is_compiled(compiled, "first")
    with torch.compiler.set_stance("fail_on_recompile"):
        assert is_compiled(compiled, "first")
        with pytest.raises(RuntimeError, match="fail_on_recompile") as caught:
            is_compiled(compiled, "second")
    assert is_compiled(compiled, "second")
    assert "first" in str(caught.value)


@pytest.mark.parametrize("stance", ["eager_then_compile", "aot_eager_then_compile"])
def test_a_stance_may_put_compiling_off_and_learn_sizes_from_the_first_call(stance):
    graphs = Graphs()
    compiled = whole(lambda x: x * 2, graphs)
    with torch.compiler.set_stance(stance):
        counts = [(compiled(torch.ones(rows)), len(graphs))[1] for rows in (2, 3, 4)]
    assert counts[:2] == [0, 1]
    assert counts[2] == 1


def test_a_forced_backend_serves_while_it_is_set():
    own, forced = Graphs(), Graphs()
    compiled = whole(tagged, own)
    is_compiled(compiled)
    for _ in range(2):
        with torch.compiler.set_stance(force_backend=forced):
            assert is_compiled(compiled)
        assert is_compiled(compiled)
    assert [(len(each), each.runs) for each in (own, forced)] == [(1, 3), (1, 2)]


def test_guards_are_kept_where_a_stance_would_skip_them():
    compiled = whole(lambda x, word: x + len(word), Graphs())
    with torch.compiler.set_stance(skip_guard_eval_unsafe=True):
        assert [compiled(torch.zeros(1), word) for word in ("a", "bb")] == [1, 2]


# torch.compile inside


def decorating(x, backend):
    @torch.compile(backend=backend, dynamic=False)
    def inner(y):
        return y.sin() + x

    return inner(x) * 2


def wrapping(x, backend):
    return torch.compile(torch.nn.functional.softsign, backend=backend)(x) * 2


def compiling_a_module(x, backend, layer=torch.nn.Softplus()):  # noqa: B008
    return torch.compile(layer, backend=backend)(x) * 2


def calling_ours(x, backend):
    return tracer.compile(lambda y: y.sin(), backend=backend)(x) * 2


@pytest.mark.parametrize("function", [decorating, wrapping, compiling_a_module, calling_ours])
def test_compile_inside_traced_code_adds_to_the_one_graph(function):
    outer, inner, x = Graphs(), Graphs(), torch.randn(3)
    compiled = whole(function, outer)
    for _ in range(2):
        torch.testing.assert_close(compiled(x, inner), function(x, "eager"))
    assert (len(outer), outer.runs, len(inner)) == (1, 2, 0)


def test_what_torch_has_compiled_is_traced_as_its_original():
    outer, inner, x = Graphs(), Graphs(), torch.randn(3)
    layer = torch.nn.Linear(3, 3)
    theirs = [torch.compile(each, backend=inner) for each in (layer, lambda y: y.sin())]
    torch.testing.assert_close(whole(lambda x: theirs[1](theirs[0](x)), outer)(x), layer(x).sin())
    torch.testing.assert_close(whole(theirs[0], outer)(x), layer(x))
    assert (outer.runs, len(inner)) == (2, 0)


def test_what_torch_compile_gave_in_traced_code_works_outside_it():
    inner = Graphs()
    made = whole(lambda: torch.compile(lambda y: y + 1, backend=inner))()
    assert (made(torch.ones(1)), inner.runs) == (2, 1)


# Sharing


def scaling(factor):
    return lambda x: x * factor


def test_compiling_a_function_again_costs_no_capture_unless_it_is_isolated():
    for is_isolated, count in ((False, 1), (True, 3)):
        graphs = Graphs()
        for _ in range(3):
            assert is_compiled(whole(tagged, graphs, isolate_recompiles=is_isolated))
        assert len(graphs) == count


def test_like_closures_share_a_graph_and_keep_their_own_values():
    graphs = Graphs()
    functions = [whole(scaling(torch.tensor(float(factor))), graphs) for factor in range(12)]
    assert [function(torch.ones(1)) for function in functions] == [*range(12)]
    assert len(graphs) == 1


def test_unlike_functions_with_one_code_do_not_use_up_each_other_s_recompiles():
    def tagging(tag):
        return lambda x, _: tagged(x, tag)

    graphs = Graphs()
    functions = [whole(tagging(f"tag {number}"), graphs) for number in range(40)]
    assert all(map(is_compiled, functions))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert all(map(is_compiled, functions))


def test_a_capture_with_a_break_is_not_shared_with_fullgraph():
    graphs = Graphs()
    tracer.compile(helper_that_cannot_be_captured, backend=graphs)(torch.ones(1))
    with pytest.raises(tracer.Unsupported):
        whole(helper_that_cannot_be_captured, graphs)(torch.ones(1))


def test_a_dropped_function_is_freed_while_its_like_lives():
    graphs, factors = Graphs(), [torch.ones(1), torch.ones(1)]
    functions = [*map(scaling, factors)]
    compiled = [whole(each, graphs) for each in functions]
    assert [each(torch.ones(1)) for each in compiled] == [1, 1]
    dropped = [weakref.ref(each.pop(0)) for each in (compiled, functions, factors)]
    gc.collect()
    assert [each() for each in dropped] == [None] * 3
    assert (compiled[0](torch.ones(1)), len(graphs)) == (1, 1)


def test_a_dropped_function_takes_its_backend_with_it():
    graphs, function = Graphs(), scaling(2)
    whole(function, graphs)(torch.ones(1))
    dropped = [weakref.ref(each) for each in (graphs, graphs[0], function)]
    del graphs, function
    gc.collect()
    gc.collect()
    assert [each() for each in dropped] == [None] * 3


# Progress


class Terminal(io.StringIO):
    def __init__(self, is_terminal=True):
        super().__init__()
        self.is_terminal = is_terminal
        self.has_text = threading.Event()

    def isatty(self):
        return self.is_terminal

    def write(self, text):
        self.has_text.set()
        return super().write(text)


@pytest.mark.parametrize("fails", [False, True])
def test_a_long_compile_says_what_it_is_doing_and_then_clears_the_line(fails, monkeypatch):
    def slow(graph_module, example_inputs):
        assert terminal.has_text.wait(60)
        return None if fails else graph_module

    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", 0)
    with contextlib.redirect_stderr(Terminal()) as terminal, contextlib.suppress(tracer.BackendError):
        whole(tagged, slow, name="two\nlines")(torch.ones(1))
    assert terminal.getvalue() == "\r\x1b[Kpolytrace: capturing two\\nlines...\r\x1b[K"


@pytest.mark.parametrize(("is_terminal", "patience"), [(False, 0), (True, 600)])
def test_nothing_is_said_to_a_file_or_of_a_short_compile(is_terminal, patience, monkeypatch):
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", patience)
    threads = threading.enumerate()
    with contextlib.redirect_stderr(Terminal(is_terminal)) as terminal:
        assert is_compiled(whole(tagged, Graphs()))
    assert terminal.getvalue() == ""
    assert set(threading.enumerate()) <= set(threads)


class OnlyWrites:
    """As the objects are that send a program's errors to a log."""

    def write(self, text):
        return len(text)

    def flush(self):
        pass


def closed_stream():
    with io.StringIO() as stream:
        return stream


@pytest.mark.parametrize("make", [OnlyWrites, closed_stream, lambda: None])
def test_any_stand_in_for_stderr_will_do(make):
    with contextlib.redirect_stderr(make()):
        assert is_compiled(whole(tagged, Graphs()))


def test_guards_hold_when_python_drops_assertions():
    program = "import tracer; f = tracer.compile(lambda s: s.upper(), backend='eager'); print(f('a'), f('b'))"
    assert subprocess.check_output([sys.executable, "-O", "-c", program], text=True) == "A B\n"
