import pytest
import torch
from torch._higher_order_ops import while_loop

import tracer
from tests.tracer.support import whole

BACKENDS = ["eager", "aot_eager", "inductor"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_while_loop_with_a_tree_and_a_closure(backend):
    def grow(limit, state, rate):
        def body(count, state):
            return count + 1, {"value": state["value"] * rate}

        start = torch.zeros((), dtype=torch.int64)
        return while_loop(lambda count, state: count < limit, body, (start, state))

    compiled, value, rate = whole(grow, backend), torch.randn(3), torch.randn(3)
    for trips in (3, 0, 5):
        count, state = compiled(torch.tensor(trips), {"value": value}, rate)
        assert count == trips
        torch.testing.assert_close(state, {"value": value * rate**trips})


@pytest.mark.parametrize("backend", BACKENDS)
def test_cond_takes_either_branch(backend):
    def choose(x, weight):
        return torch.cond(x.sum() > 0, lambda x: x * weight, lambda x: x - weight, (x,))

    compiled, x, weight = whole(choose, backend), torch.ones(3), torch.randn(3)
    torch.testing.assert_close(compiled(x, weight), x * weight)
    torch.testing.assert_close(compiled(-x, weight), -x - weight)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_gradients_reach_a_parameter_that_a_branch_closes_over(backend):
    weight = torch.nn.Parameter(torch.randn(3))

    def choose(x):
        return torch.cond(x.sum() > 0, lambda x: x * weight, lambda x: x - weight, (x,))

    whole(choose, backend)(torch.full((3,), 2.0)).sum().backward()
    assert weight.grad.tolist() == [2, 2, 2]


def loops_in(module):
    """Each loop's condition and body, with its carried and its lifted operands."""
    for node in module.graph.nodes:
        if node.target is torch.ops.higher_order.while_loop:
            test, body, carried, lifted = node.args
            yield getattr(module, test.target), getattr(module, body.target), carried, lifted


def test_subgraphs_take_the_operands_in_the_user_s_order_and_then_the_closure():
    def loop(a, b, c, step):
        return while_loop(lambda a, b, c: c < b, lambda a, b, c: (step * c - a, b + 1, c + 2), (a, b, c))

    a, b, c, step = map(torch.tensor, (1.0, 10.0, 3.0, 100.0))
    ((test, body, carried, lifted),) = loops_in(tracer.capture(loop, a, b, c, step).graph_module)
    assert (len(carried), len(lifted)) == (3, 1)
    assert body(a, b, c, step) == (299, 11, 5)
    assert test(a, b, c, step)
    assert not test(a, c, b, step)


def test_nested_subgraphs_keep_the_order_too():
    def loop(a, b, step):
        def outer(a, b):
            p, q = while_loop(lambda p, q: q < p, lambda p, q: (p + 1, q * step), (b, a))
            return q, p

        return while_loop(lambda a, b: a < b, outer, (a, b))

    a, b, step = map(torch.tensor, (2.0, 10.0, 3.0))
    ((_, outer, _, _),) = loops_in(tracer.capture(loop, a, b, step).graph_module)
    ((test, inner, _, _),) = loops_in(outer)
    assert inner(b, a, step) == (11, 6)
    assert test(b, a, step)
    assert whole(loop)(a, b, step) == (18, 12)


@pytest.mark.parametrize("fullgraph", [True, False])
@pytest.mark.parametrize(
    ("aspect", "change"),
    [("shape", lambda x: [x.repeat(2)]), ("dtype", lambda x: [x.double()]), ("structure", lambda x: [x + 1, x + 2])],
)
def test_a_body_that_changes_its_carry_is_told_the_path(aspect, change, fullgraph):
    def loop(count, state):
        def body(count, state):
            return count + 1, {"cache": change(state["cache"][0])}

        return while_loop(lambda count, state: count < 3, body, (count, state))

    compiled = tracer.compile(loop, backend="eager", fullgraph=fullgraph)
    with pytest.raises(tracer.Unsupported, match=rf"{aspect} of carry\[1\]\['cache'\]") as caught:
        compiled(torch.tensor(0), {"cache": [torch.ones(2)]})
    assert caught.value.location.filename == __file__
