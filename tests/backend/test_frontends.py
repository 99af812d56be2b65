"""Another frontend can stand in for a call with nothing but the data in a `Capture`."""

import collections
import dataclasses
import random

import optree
import pytest
import torch
from torch import nn

import tracer
from tracer.expressions import Evaluator

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Box:
    value: object
    other: object = None


def replay(captured, function, *args, **kwargs):
    evaluate = Evaluator(function, args, kwargs)
    inputs = [*map(evaluate, captured.inputs)]
    for read in captured.reads:
        evaluate(read)
    evaluate.outputs = captured.graph_module(*inputs)
    for write in captured.writes:
        evaluate(write)
    return evaluate(captured.result)


def outline(value, numbers):
    """Equal for values that are equal and share their parts in the same way."""
    if isinstance(value, int | float | str | slice | optree.PyTreeSpec | None):
        return type(value), value
    if id(value) in numbers:
        return numbers[id(value)][0]
    numbers[id(value)] = len(numbers), value
    if isinstance(value, torch.Tensor):
        memory = numbers.setdefault(("memory", value.untyped_storage().data_ptr()), len(numbers))
        parts = [value.tolist(), value.requires_grad, memory, outline(value.grad if value.is_leaf else None, numbers)]
    elif isinstance(value, dict):
        parts = [(outline(key, numbers), outline(item, numbers)) for key, item in value.items()]
    elif isinstance(value, nn.Module):
        parts = outline(value.state_dict(keep_vars=True), numbers)
    else:
        parts = [outline(item, numbers) for item in (vars(value).values() if isinstance(value, Box) else value)]
    return type(value), parts


def containers(state, x):
    y = x.sin()
    return {"pair": Pair(y, [y, x]), "view": y[1:], "box": Box(y, (1, "a", None)), 3: {4}, "slice": slice(1, 2)}


def passes_inputs_on(state, x):
    return state, state["log"], state["box"].value, x


def shares_a_new_list(state, x):
    shared = [x + 1]
    state["log"].append(shared)
    return shared, (shared, shared)


def makes_cycles(state, x):
    items, box = [x * 2], Box(None)
    items.append((items, box))
    box.value, box.other = box, {"items": items, "state": state}
    state["box"].other = box
    return items


def swaps(state, x):
    state["log"], state["box"] = state["box"], state["log"]
    state["log"].value, state["log"].other = state["log"].other, state["log"].value
    return state["box"]


def takes_what_it_removes(state, x):
    box = state.pop("box")
    del box.other
    return box.value * x, state["log"].pop(), box


def writes_to_tensors(state, x):
    state["box"].value.mul_(2)
    x[0] = 5
    return x.add_(1)


def counts(state, x):
    state["count"] += 1
    state["log"] += [state["count"], x.sum().item() * 2]
    return x * state["count"]


def draws(state, x):
    noise = random.random()
    return x * noise + torch.rand(3), noise


def maps_a_tree(state, x):
    tree = collections.OrderedDict(b=x, a=collections.deque([state["box"].value]))
    return optree.tree_map(torch.cos, tree), optree.tree_structure(tree)


def trains(state, x):
    state["norm"](torch.stack([x, x * 2])).square().sum().backward()


def is_pure_python(state, x):
    state["log"].reverse()
    return [*state]


def arguments(seed):
    torch.manual_seed(seed)
    random.seed(seed)
    box = Box(torch.randn(3), "other")
    return {"log": [torch.randn(1), "entry"], "box": box, "count": 2, "norm": nn.BatchNorm1d(3)}, torch.randn(3)


@pytest.mark.parametrize(
    "function",
    [
        containers,
        passes_inputs_on,
        shares_a_new_list,
        makes_cycles,
        swaps,
        takes_what_it_removes,
        writes_to_tensors,
        counts,
        draws,
        maps_a_tree,
        trains,
        is_pure_python,
    ],
)
def test_a_capture_reproduces_the_call_on_other_arguments(function):
    def observe(call, seed):
        state, x = arguments(seed)
        before = [*state.values()]
        return outline([call(state, x=x), state, x, before], {})

    state, x = arguments(0)
    captured = tracer.capture(function, state, x=x)
    for seed in (1, 2):
        replayed = observe(lambda *args, **kwargs: replay(captured, function, *args, **kwargs), seed)
        assert replayed == observe(function, seed)


def test_inputs_lead_to_the_examples_through_modules_closures_and_defaults():
    model, offset = nn.Linear(2, 2), torch.ones(2)

    def function(batch, scale=torch.ones(1)):  # noqa: B008
        return model(next(iter(batch.values()))) * scale + offset

    args = ({"x": torch.ones(2)},)
    captured = tracer.capture(function, *args)
    found = map(Evaluator(function, args, {}), captured.inputs)
    assert [*map(id, found)] == [*map(id, captured.example_inputs)]
    assert len(captured.inputs) == 5


def test_the_weights_of_a_module_are_found_in_the_module_that_is_given():
    first, second, x = nn.Linear(2, 2), nn.Linear(2, 2), torch.ones(2)
    torch.testing.assert_close(replay(tracer.capture(first, x), second, x), second(x))


def test_a_symbolic_size_is_an_input_too():
    def function(x):
        return x.reshape(x.shape[0] * 2, -1), x.shape[0] + 1

    x, other = torch.ones(3, 4), torch.randn(5, 4)
    torch._dynamo.mark_dynamic(x, 0)
    torch.testing.assert_close(replay(tracer.capture(function, x), function, other), function(other))


def test_mutated_inputs_are_those_that_the_graph_writes_to():
    def function(norm, x, through_view, as_out, untouched):
        through_view[1:].zero_()
        torch.sin(untouched, out=as_out)
        return norm(x.clone().add_(1))

    norm, tensors = nn.BatchNorm1d(2), [torch.ones(2) for _ in range(3)]
    captured = tracer.capture(function, norm, torch.ones(3, 2), *tensors)
    written = {id(captured.example_inputs[position]) for position in captured.mutated_inputs}
    assert written == {*map(id, (*tensors[:2], *norm.buffers()))}
