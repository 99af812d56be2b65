"""What a user sees of a graph break."""

import traceback
import warnings
import weakref

import pytest
import torch

import tracer
from tests.tracer.support import Graphs, line_of


def descend(x, depth):
    if depth == 0:
        print("at the bottom", flush=True)
        torch._dynamo.graph_break()
        return x
    return descend(x + 1, depth - 1) * 2


def test_one_break_five_calls_deep_makes_two_graphs(capsys):
    graphs = Graphs()
    assert tracer.compile(descend, backend=graphs)(torch.zeros(1), 5) == 160
    assert graphs.runs == 2
    assert capsys.readouterr().out == "at the bottom\n"


def test_neither_graphs_nor_the_stack_grow_with_the_trips_round_a_loop():
    def measure(trips):
        depths, graphs = set(), Graphs()

        @torch.compiler.disable
        def note_depth():
            depths.add(len(traceback.extract_stack()))

        def loop(x):
            for index in range(trips):
                x = x + index
                note_depth()
            return x

        assert tracer.compile(loop, backend=graphs)(torch.zeros(1)) == sum(range(trips))
        return len(graphs), depths

    assert measure(200) == measure(10)


def fails_in_python(x):
    x = x + x.item()
    raise ValueError("fails here")


def fails_in_the_step_that_breaks(x):
    return x + int(x.repeat(2))  # fails here


def fails_in_the_graph(x):
    x = x + x.item()
    return x[x.long() + 5]  # fails here


def caller(callee, x):
    return callee(x * 2) + 1


@pytest.mark.parametrize("callee", [fails_in_python, fails_in_the_step_that_breaks, fails_in_the_graph])
def test_a_traceback_shows_the_user_s_lines(callee):
    def failure(function):
        with pytest.raises((ValueError, IndexError, RuntimeError)) as caught:
            function(callee, torch.ones(1))
        frames = traceback.extract_tb(caught.tb)
        lines = [(each.name, each.lineno) for each in frames if each.filename == __file__]
        return caught.type, str(caught.value), lines

    compiled = tracer.compile(caller, backend="eager")
    expected = failure(caller)
    assert expected[2][-1] == (callee.__name__, line_of(callee, "fails here"))
    assert [failure(compiled), failure(compiled)] == [expected, expected]


@pytest.mark.parametrize("stacklevel", [1, 2])
def test_a_warning_after_a_break_points_at_the_user_s_line(stacklevel):
    def warns(x):
        x = x + x.item()
        warnings.warn("careful", UserWarning, stacklevel=stacklevel)
        return x

    def places(function):
        with warnings.catch_warnings(record=True, action="always") as caught:
            function(warns, torch.ones(1))
        return [(each.filename, each.lineno) for each in caught if each.category is UserWarning]

    compiled = tracer.compile(caller, backend="eager")
    assert [places(compiled), places(compiled)] == [places(caller)] * 2


def test_a_local_outlives_the_weak_reference_that_is_taken_to_it():
    class Owner:
        pass

    def f(x):
        owner = Owner()
        reference = weakref.ref(owner)
        torch._dynamo.graph_break()
        return x + 1, reference() is not None

    assert tracer.compile(f, backend="eager")(torch.ones(1))[1]
