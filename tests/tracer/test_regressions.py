"""One small program for each kind of fault that random programs have found."""

import copy

import pytest
import torch

import tracer
from tests.tracer.support import Graphs, outcome, whole


class Slotted:
    __slots__ = ("empty",)
    reads = 0

    def __getattr__(self, name):
        if name != "empty":
            raise AttributeError(name)
        Slotted.reads += 1
        return 6


class Bare:
    __slots__ = ("empty",)


def set_keeps_its_order(jit):
    return list(jit(lambda a: a ^ frozenset((3, 0, 1)) ^ frozenset((4, 0, 6, 2)))({1, 9, 4}))


def reversed_list_shrinks(jit):
    def f(items):
        iterator = reversed(items)
        items.pop()
        return iterator

    return list(jit(f)([1, 2, 3]))


def empty_slot_is_read(jit):
    return jit(lambda: outcome(lambda: Bare().empty))()


def copy_reads_each_slot_once(jit):
    Slotted.reads = 0
    jit(lambda: copy.deepcopy(Slotted()).empty)()
    return Slotted.reads


def shapes_clash_while_symbolic(jit):
    return outcome(jit(torch.add, fullgraph=True, dynamic=True), torch.ones(2, 3), torch.ones(4, 3))


def leaf_is_scaled_in_place_by_a_changing_float(jit):
    f = jit(lambda x, scale: x.mul_(scale), fullgraph=True, dynamic=True)
    return outcome(f, torch.ones(2, requires_grad=True), 0.5)


def error_that_fakes_miss_follows_a_write(jit):
    def f(x, log):
        x.add_(1)
        log.append("written")
        return x.long().softmax(0)

    compiled, x, log = jit(f), torch.zeros(2), []
    return [outcome(compiled, x, log) for _ in range(2)], x.tolist(), log


def size_is_joined_with_a_float(jit):
    return outcome(jit(lambda x: (x.size() + (1.5, 0))[:1]), torch.ones(2))  # noqa: RUF005


def write_through_a_view_fails(jit):
    def f(leaf, plain):
        messages = []
        for write in (lambda: leaf.__setitem__(0, 2.0), lambda: next(iter(plain[:2, None])).copy_(leaf)):
            try:
                write()
            except RuntimeError as error:
                messages.append(str(error)[:40])
        return messages

    return jit(f)(torch.ones(2, 3, requires_grad=True), torch.ones(2, 3))


class Loud(int):
    def __str__(self):
        return "loud"


def subclass_of_a_scalar_is_formatted(jit):
    return jit(lambda number: (f"{number}", format(number), f"{number:3d}"), fullgraph=True)(Loud(1))


def method_is_called_on_another_class(jit):
    return outcome(jit(lambda x: set.union([x], [2])), torch.ones(1))


def sets_of_ints_are_combined(jit):
    def f(a, b):
        grown = set(a)
        grown.update(dict.fromkeys(b))
        return [list(each) for each in (a - b, a & b, a ^ b, grown, frozenset(a).union(n + 1 for n in b))]

    pairs = [(set(range(0, 90, first)), set(range(3, 200, second))) for first in (4, 7, 32) for second in (5, 16)]
    return [jit(f, fullgraph=True)(*pair) for pair in pairs]


PROGRAMS = [
    subclass_of_a_scalar_is_formatted,
    method_is_called_on_another_class,
    sets_of_ints_are_combined,
    size_is_joined_with_a_float,
    write_through_a_view_fails,
    set_keeps_its_order,
    reversed_list_shrinks,
    empty_slot_is_read,
    copy_reads_each_slot_once,
    shapes_clash_while_symbolic,
    leaf_is_scaled_in_place_by_a_changing_float,
    error_that_fakes_miss_follows_a_write,
]

CAPTURED, FELL_BACK = "one graph ran", "no graph ran"

# What becomes of each call, where not all are captured. A refusal is given by words of the tracer's reason.
KNOWN_GAPS = {
    method_is_called_on_another_class: ["a method of set is called on something else"],
    size_is_joined_with_a_float: ["is joined with items that are not ints"],
    write_through_a_view_fails: ["autograd may object first"],
    leaf_is_scaled_in_place_by_a_changing_float: ["autograd may object first"],
    set_keeps_its_order: ["a set whose order depends on its history"],
    reversed_list_shrinks: ["an iterator over a new set or a changed container"],
}


def plain(function, **options):
    return function


@pytest.mark.parametrize("program", PROGRAMS)
def test_agrees_with_plain_python(program):
    assert program(lambda function, **options: tracer.compile(function, backend="eager", **options)) == program(plain)


@pytest.mark.parametrize("program", PROGRAMS)
def test_is_captured_whole(program):
    fates = []

    def jit(function, fullgraph=True, **options):
        def with_a_graph(x, *args):
            """Has an operation and hands an exception back, so that every call has a graph to count."""
            try:
                return x + 1, function(*args), None
            except Exception as error:
                return x + 1, None, error

        graphs = Graphs()
        compiled = whole(with_a_graph, graphs, **options)

        def call(*args):
            runs = graphs.runs
            try:
                _, result, error = compiled(torch.ones(1), *args)
            except tracer.Unsupported as refusal:
                fates.append(refusal.reason)
                return function(*args)
            fates.append({0: FELL_BACK, 1: CAPTURED}[graphs.runs - runs])
            if error is not None:
                raise error
            return result

        return call

    assert program(jit) == program(plain)
    expected = KNOWN_GAPS.get(program, [CAPTURED] * len(fates))
    assert fates and all(words in fate for words, fate in zip(expected, fates, strict=True)), fates
