"""A capture that fails leaves everything as it was, and the next call works."""

import contextlib
import itertools
import signal

import pytest
import torch

import tracer
from tests.tracer.support import Graphs


@pytest.fixture(autouse=True)
def _keep_a_leaked_mode_from_later_tests():
    yield
    while torch._C._len_torch_function_stack():
        torch._C._pop_torch_function_stack()


def step(x, log):
    log.append("ran")
    with torch.no_grad(), torch.autocast("cpu"), torch.device("cpu"):
        x.add_(1)
        noise = torch.rand(2)
    return torch.func.vmap(torch.sin)(x) + noise


def torch_state():
    return (
        torch.is_grad_enabled(),
        torch.is_autocast_enabled("cpu"),
        torch._C._len_torch_dispatch_stack(),
        torch._C._len_torch_function_stack(),
        torch._C._functorch.peek_interpreter_stack(),
        torch.compiler.is_compiling(),
        torch.get_rng_state().tolist(),
    )


def check_recovery(compiled, fault, expected):
    """Call under `fault`, and again without it. Gives the first call's exception."""
    x, log, before = torch.zeros(2), [], torch_state()
    with pytest.raises(expected) as caught, fault:
        compiled(x, log)
    assert (x.tolist(), log, torch_state()) == ([0, 0], [], before)
    with torch.random.fork_rng(devices=[]):
        wanted = step(torch.zeros(2), [])
    torch.testing.assert_close(compiled(x, log), wanted)
    assert (x.tolist(), log) == ([1, 1], ["ran"])
    return caught.value


@contextlib.contextmanager
def failing_node(position, error):
    """Raise `error` in the middle of a capture, as the graph gets its node at `position`."""
    positions, create = itertools.count(), torch.fx.Node.__init__

    def create_or_fail(*args, **kwargs):
        if next(positions) == position:
            raise error
        create(*args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.fx.Node, "__init__", create_or_fail)
        yield


@pytest.mark.parametrize("fullgraph", [True, False])
def test_an_interrupt_at_any_node(fullgraph):
    nodes = tracer.capture(step, torch.zeros(2), []).graph_module.graph.nodes
    for position in range(len(nodes)):
        graphs = Graphs()
        compiled = tracer.compile(step, backend=graphs, fullgraph=fullgraph)
        check_recovery(compiled, failing_node(position, KeyboardInterrupt()), KeyboardInterrupt)
        assert graphs.runs == 1


@pytest.mark.parametrize(
    ("error", "expected"), [(KeyboardInterrupt(), KeyboardInterrupt), (ValueError("no kernel"), tracer.BackendError)]
)
def test_a_backend_that_fails_once(error, expected):
    errors, graphs = [error], Graphs()

    def backend(graph_module, example_inputs):
        if errors:
            torch.rand(1)
            raise errors.pop()
        return graphs(graph_module, example_inputs)

    compiled = tracer.compile(step, backend=backend)
    raised = check_recovery(compiled, contextlib.nullcontext(), expected)
    assert error in (raised, raised.__cause__)
    assert graphs.runs == 1


def test_a_bug_of_ours_is_reported_as_ours():
    def handles_everything(x, log):
        try:
            return step(x, log)
        except Exception:
            return None

    bug = AssertionError("a bug")
    compiled = tracer.compile(handles_everything, backend="eager", fullgraph=True)
    raised = check_recovery(compiled, failing_node(1, bug), tracer.InternalError)
    assert raised.__cause__ is bug
    assert "polytrace" in str(raised)
    assert __file__ in str(raised)


def test_where_breaks_are_allowed_a_bug_of_ours_costs_one_warning():
    compiled, x, log = tracer.compile(step, backend="eager"), torch.zeros(2), []
    with failing_node(1, AssertionError("a bug")), pytest.warns(tracer.InternalWarning, match="a bug") as warned:
        compiled(x, log)
        compiled(x, log)
    assert (len(warned), x.tolist(), log) == (1, [2, 2], ["ran", "ran"])


def test_ctrl_c_at_any_moment_of_a_capture_leaves_no_mode_behind():
    def many_trials(x):
        for size in range(2, 60):
            x = x + torch.ones(size).cumsum(0).mean()
        return x

    def interrupt(*_):
        signal.raise_signal(signal.SIGINT)

    on_interrupt = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    before, interrupted, handler = torch_state(), 0, signal.signal(signal.SIGALRM, interrupt)
    try:
        for trial in range(60):
            tracer.reset()
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.0003 * (trial + 1))
                interrupted += 1
                tracer.compile(many_trials, backend="eager")(torch.zeros(2))
                signal.setitimer(signal.ITIMER_REAL, 0)
                interrupted -= 1
            assert torch_state() == before
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        signal.signal(signal.SIGINT, on_interrupt)
    assert interrupted
    torch.testing.assert_close(
        tracer.compile(many_trials, backend="eager")(torch.zeros(2)), many_trials(torch.zeros(2))
    )


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_small_write_to_a_large_table_is_undone_without_a_copy_of_it(backend):
    def update(table, rows, values, index):
        table.index_add_(0, rows, values)
        return table[index]

    table, rows, values = torch.zeros(1 << 20, 32), torch.tensor([1, 5]), torch.ones(2, 32)
    compiled = tracer.compile(update, backend=backend, fullgraph=True)
    compiled(table, rows, values, rows)
    with torch.profiler.profile(profile_memory=True) as profile:
        compiled(table, rows, values, rows)
    with pytest.raises(IndexError):
        compiled(table, rows, values, torch.tensor([1, 1 << 20]))
    assert table[[0, 1, 5], 0].tolist() == [0, 3, 3]
    assert max(event.cpu_memory_usage for event in profile.events()) < table.nbytes // 100
