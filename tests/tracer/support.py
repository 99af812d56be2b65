"""What the tracer's tests share."""

import inspect

import torch

import tracer


class Graphs(list):
    """A backend that runs each graph as it is, keeps it, and counts the runs."""

    runs = 0

    def __call__(self, graph_module, example_inputs):
        self.append(graph_module)

        def run(*args):
            self.runs += 1
            return graph_module(*args)

        return run


def whole(function, backend="eager", **options):
    return tracer.compile(function, backend=backend, fullgraph=True, **options)


def outcome(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return type(error), str(error)


def line_of(function, text):
    """The number of the one line of `function` that holds `text`."""
    lines, first = inspect.getsourcelines(function)
    (number,) = [first + offset for offset, line in enumerate(lines) if text in line]
    return number


def gradients(module):
    return {name: parameter.grad for name, parameter in module.named_parameters()}


def small_model():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2))
