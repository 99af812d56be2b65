"""Backends that let a test see what reaches them."""

import torch
from functorch.compile import make_boxed_func
from torch import nn
from torch._dynamo.backends.common import aot_autograd


class Fusing:
    """A backend built on AOTAutograd, as those that fuse are. It keeps each graph, and counts the forward runs."""

    def __init__(self):
        self.given, self.forwards, self.backwards = [], [], []
        self.runs = 0

    def __call__(self, graph_module, example_inputs):
        compiled = aot_autograd(fw_compiler=self._forward, bw_compiler=self._backward)(graph_module, example_inputs)
        self.given.append(graph_module)
        return compiled

    def _forward(self, graph_module, example_inputs):
        self.forwards.append(graph_module)

        def run(*args):
            self.runs += 1
            return graph_module(*args)

        return make_boxed_func(run)

    def _backward(self, graph_module, example_inputs):
        self.backwards.append(graph_module)
        return make_boxed_func(graph_module)

    @property
    def operations(self):
        """How many have been compiled, forward and backward."""
        return sum(len(calls_in(each)) for each in (*self.forwards, *self.backwards))


def calls_in(graph_module):
    return [node for node in graph_module.graph.nodes if node.op.startswith("call_")]


def name_of(node):
    return getattr(node.target, "__name__", node.target)


class Block(nn.Module):
    def __init__(self, width=8, activation=torch.relu):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 2 * width)
        self.down = nn.Linear(2 * width, width)
        self.activation = activation

    def forward(self, x):
        return x + self.down(self.activation(self.up(self.norm(x))))


def blocks(count, width=8):
    torch.manual_seed(0)
    return nn.Sequential(*[Block(width) for _ in range(count)])
