"""Runs a function plainly and under torch.compile, and compares what the two give."""

import collections

import optree
import pytest
import torch
from torch._dynamo.testing import CompileCounter

NAMESPACE = "bridge_tests"
Pair = collections.namedtuple("Pair", ["left", "right"])


class Box:
    def __init__(self, content, label=None):
        self.content = content
        self.label = label


def register_box(namespace):
    optree.register_pytree_node(
        Box, lambda box: ([box.content], box.label), lambda label, children: Box(*children, label), namespace=namespace
    )


register_box(NAMESPACE)


def t():
    return torch.randn(2)


def describe(value):
    """Exact types, order and contents, in a form that `==` compares."""
    if isinstance(value, torch.Tensor):
        parts = value.tolist()
    elif isinstance(value, optree.PyTreeSpec):
        parts = describe(value.__getstate__())
    elif isinstance(value, dict):
        parts = describe(list(value.items())), getattr(value, "default_factory", None)
    elif isinstance(value, list | tuple | collections.deque):
        parts = [describe(item) for item in value], getattr(value, "maxlen", None)
    elif isinstance(value, Box):
        parts = describe(vars(value))
    else:
        parts = repr(value)
    return type(value), parts


class Checked:
    """A compiled function that asserts, at each call, that it agrees with the plain one."""

    def __init__(self, function, fullgraph=True):
        self.function = function
        self.counter = CompileCounter()

        def with_an_op(x, *args):  # Dynamo keeps no graph that is empty
            return x + 1, function(*args)

        self.compiled = torch.compile(with_an_op, backend=self.counter, fullgraph=fullgraph)

    def __call__(self, *args):
        expected = describe(self.function(*args))
        _, result = self.compiled(t(), *args)
        assert describe(result) == expected
        return result

    @property
    def graphs(self):
        return self.counter.frame_count


def assert_refused(function, *args, match):
    with pytest.raises(torch._dynamo.exc.Unsupported, match=match):
        Checked(function)(*args)
