"""Indexing by a 0-d tensor, which gives a view."""

import pytest
import torch

from tests.tracer.support import Graphs, outcome, whole


def look_up(table, step):
    return table[step] * 2, table[step, step - 1] + 1, table[step, None, 1:].clone()


@pytest.mark.parametrize("backend", ["eager", "inductor"])
def test_a_row_that_is_only_read_stays_in_the_graph(backend):
    table, compiled = torch.randn(4, 3, requires_grad=True), whole(look_up, backend)
    for step in map(torch.tensor, (0, 3, -1)):
        got, want = [
            (rows := each(table, step), torch.autograd.grad(sum(row.sum() for row in rows), table))
            for each in (compiled, look_up)
        ]
        torch.testing.assert_close(got, want)


def test_an_index_out_of_range_raises_torch_s_error():
    graphs, table = Graphs(), torch.ones(4, 3)
    compiled = whole(look_up, graphs)
    compiled(table, torch.tensor(1))
    assert outcome(compiled, table, torch.tensor(4)) == outcome(look_up, table, torch.tensor(4))
    assert len(graphs) == 1


def writes_to_the_row(table, alias, step):
    table[step].add_(1)


def writes_to_the_table(table, alias, step):
    row = table[step]
    table.add_(1)
    return row * 1


def writes_to_an_alias(table, alias, step):
    row = table[step]
    alias.add_(1)
    return row * 1


def returns_the_row(table, alias, step):
    return table[step][1:]


@pytest.mark.parametrize("function", [writes_to_the_row, writes_to_the_table, writes_to_an_alias, returns_the_row])
def test_a_row_is_still_a_view(function):
    def run(function):
        table = torch.zeros(4, 3)
        result = function(table, table.view(-1), torch.tensor(1))
        return result, table.add_(5)

    for backend in ("eager", "aot_eager"):
        torch.testing.assert_close(run(whole(function, backend)), run(function))
