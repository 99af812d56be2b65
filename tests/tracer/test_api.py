"""`compile`, `capture`, `reset` and `Unsupported`."""

import inspect
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import tracer
from tests.tracer.support import Graphs, line_of, whole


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
