"""Corners of Python where a tracer can easily give a different answer."""

import collections
import contextvars
import dataclasses
import functools
import queue
import re
import traceback

import torch

from kit import case

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True)
class Key:
    number: int


class Box:
    def __init__(self, value):
        self.value = value

    def get(self):
        return self.value

    def clear(self):
        self.value = None


def graph_break():
    print(end="")


# Methods in C that are told their defining class


@case(fullgraph=False, min_graphs=0)
def break_at_a_method_of_a_pattern(jit):
    f = jit(lambda x: (x + 1, re.sub(r"\d", lambda match: match[0] * 2, "a1")))
    return f(torch.ones(3))


@case(fullgraph=False)
def break_at_a_method_of_a_simple_queue(jit):
    scales = queue.SimpleQueue()
    scales.put(2)
    return jit(lambda x: x * scales.get())(torch.ones(3))


@case
def bound_method_of_a_pattern_from_outside(jit):
    match = re.compile("a+").match
    return jit(lambda x: x * match("aab").end())(torch.ones(3))


# The order of sets


@case(fullgraph=False)
def loop_with_a_break_visits_each_object_of_a_set_once(jit):
    def f(x):
        seen = []
        for key in {Key(number) for number in range(40)}:
            seen.append(key.number)
            graph_break()
        return x + 1, sorted(seen)

    return jit(f)(torch.ones(3))


@case(fullgraph=False)
def loop_with_a_break_visits_each_string_of_a_shrunken_set_once(jit):
    def f(x):
        names, seen = {f"layer{index}" for index in range(100)}, []
        for index in range(88):
            names.discard(f"layer{index}")
        for name in names:
            seen.append(name)
            graph_break()
        return x + 1, sorted(seen)

    return jit(f)(torch.ones(3))


@case(fullgraph=False, min_graphs=0)
def set_of_named_tuples_has_its_own_order(jit):
    f = jit(lambda x: (x + 1, list({Point(index, index * 7) for index in range(12)})))
    return f(torch.ones(3))


@case(fullgraph=False, min_graphs=0)
def returned_sets_of_tuples_keep_their_order(jit):
    def f(x):
        return x + 1, {Point(index, index * 7) for index in range(40)}, {(index, index * 7) for index in range(40)}

    return [list(each) for each in jit(f)(torch.ones(3))[1:]]


# Addresses as keys


@case
def id_is_found_in_a_set_made_from_outside_ids(jit):
    boxes = [Box(2), Box(3)]
    frozen_ids = [id(boxes[0])]

    def f(x):
        frozen = set(frozen_ids)
        return [x * box.value for box in boxes if id(box) not in frozen]

    return jit(f)(torch.ones(3))


@case
def id_is_found_inside_a_tuple_key(jit):
    box = Box(2)
    scales = {(id(box), "weight"): 5}
    return jit(lambda x: x * scales.get((id(box), "weight"), 0))(torch.ones(3))


@case
def set_of_ids_meets_one_from_outside(jit):
    box = Box(2)
    known = {id(box)}
    return jit(lambda x: x * len({id(box)} & known))(torch.ones(3))


# Cached functions that are run ahead of their turn


@case(fullgraph=False)
def cached_function_reads_a_tensor_changed_in_place(jit):
    weight = torch.ones(3)
    total = functools.cache(lambda: weight.sum())

    def f(x):
        weight.mul_(2)
        return x * total()

    return jit(f)(torch.ones(3))


@case(fullgraph=False)
def cached_function_reads_a_context_variable_just_set(jit):
    scale = contextvars.ContextVar("scale", default=1)
    cached_scale = functools.cache(lambda: scale.get())

    def f(x):
        token = scale.set(5)
        result = x * cached_scale()
        scale.reset(token)
        return result + 1, x.cos()

    return jit(f)(torch.ones(3) + 1)


@case(fullgraph=False)
def cached_function_reads_a_class_attribute_just_set(jit):
    class Settings:
        scale = 1

    cached_scale = functools.cache(lambda: Settings.scale)

    def f(x):
        Settings.scale = 5
        return x * Settings.scale * cached_scale()

    return jit(f)(torch.ones(3))


# Exceptions


@case(fullgraph=False)
def handler_formats_the_traceback(jit):
    def f(x):
        try:
            int("a")
        except ValueError:
            return x + 1, traceback.format_exc().splitlines()[0]

    return jit(f)(torch.ones(3))


@case
def exit_method_is_given_a_traceback(jit):
    class Attempt:
        def __enter__(self):
            return self

        def __exit__(self, kind, error, trace):
            self.has_failed = trace is not None
            return True

    def f(x):
        with Attempt() as attempt:
            raise ValueError
        return x + 1, attempt.has_failed

    return jit(f)(torch.ones(3))


@case
def caught_exception_has_the_callers_as_context(jit):
    def f(x):
        try:
            raise ValueError("inner")
        except ValueError as error:
            return x + 1, error.__context__

    try:
        raise KeyError("outer")
    except KeyError:
        return jit(f)(torch.ones(3))


@case
def import_error_and_name_error_have_a_name(jit):
    def f(x):
        names = []
        try:
            from math import nothing  # noqa: F401
        except ImportError as error:
            names.append(error.name)
        try:
            undefined  # noqa: B018, F821
        except NameError as error:
            names.append(error.name)
        return x + 1, names

    return jit(f)(torch.ones(3))


# Keys


@case
def tuple_replaces_an_equal_size_key_from_outside(jit):
    counts = {torch.Size([3]): 0}

    def f(x):
        counts[(3,)] = 1
        return x * len(counts), list(counts.values())

    return jit(f)(torch.ones(3))


@case
def tuple_pops_an_equal_named_tuple_key_from_outside(jit):
    cells = {Point(1, 2): 5}
    return jit(lambda x: x * cells.pop((1, 2)) + len(cells))(torch.ones(3))


@case(fullgraph=False)
def iterator_keeps_its_items_when_a_key_is_refused(jit):
    box = Box(1)
    f = jit(lambda x: x * len(dict(zip([box.get, box.clear], "ab"))))
    return f(torch.ones(3))


@case(fullgraph=False, min_graphs=0)
def new_objects_hashed_by_name_refer_to_each_other(jit):
    class Node:
        def __init__(self, name):
            self.name, self.peers = name, set()

        def __hash__(self):
            return hash(self.name)

        def __eq__(self, other):
            return self.name == other.name

    def f(x):
        first, second = Node("a"), Node("b")
        first.peers.add(second)
        second.peers.add(first)
        return x + 1, first

    return [peer.name for peer in jit(f)(torch.ones(3))[1].peers]


# Identity


@case
def identity_of_equal_constants_is_guarded(jit):
    nan = float("nan")
    f = jit(lambda x, value: x + 1 if value is nan else x - 1)
    return f(torch.ones(3), nan), f(torch.ones(3), float("nan"))


@case(fullgraph=False, min_graphs=0)
def named_tuple_class_is_new_in_each_call(jit):
    f = jit(lambda x: (x + 1, collections.namedtuple("Pair", "a b")))
    return f(torch.ones(3))[1] is f(torch.ones(3))[1]


@case
def annotations_of_a_new_function_keep_a_write(jit):
    def f(x):
        def inner():
            pass

        inner.__annotations__["x"] = int
        return x + 1, dict(inner.__annotations__)

    return jit(f)(torch.ones(3))


# Iterators


@case
def enumerate_does_not_count_an_item_that_raised(jit):
    def f(x):
        numbered, found = enumerate(map(int, ["1", "a", "3"])), []
        for _ in range(3):
            try:
                found.append(next(numbered))
            except ValueError:
                pass
        return x + 1, found

    return jit(f)(torch.ones(3))


# Needless refusals


@case
def percent_format_of_a_number_that_changes(jit):
    f = jit(lambda x, step: (x + 1, "step %d" % step))  # noqa: UP031
    return [f(torch.ones(3), step) for step in range(3)]


@case
def round_takes_its_digits_by_keyword(jit):
    return jit(lambda x, rate: x * round(rate, ndigits=2))(torch.ones(3), 0.1234)


@case(max_graphs=3)
def growing_history_is_measured_and_its_last_item_read(jit):
    history = []

    def f(x):
        history.append(x.sum())
        return history[-1] / len(history)

    f = jit(f)
    return [f(torch.randn(3)) for _ in range(12)]


# Python 3.14 and later


@case(fullgraph=False)
def dataclass_is_defined_inside(jit):
    def f(x):
        @dataclasses.dataclass
        class Settings:
            scale: int

        return x * Settings(2).scale

    return jit(f)(torch.ones(3))
