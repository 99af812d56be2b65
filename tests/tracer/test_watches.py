"""A model that has not changed is checked through a snapshot. Any change must still be seen."""

import collections
import gc
import subprocess
import sys
import types
import weakref

import pytest
import torch
import torch._dynamo  # without which no snapshot is taken
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from tests.tracer.support import whole

X = torch.linspace(-1, 1, 6).reshape(2, 3)


class Block(nn.Module):
    def __init__(self, options):
        super().__init__()
        self.linear = nn.Linear(3, 3)
        self.register_buffer("offset", torch.ones(3))
        self.options = options
        self.activation = torch.tanh
        self.shift = lambda x: x + 1
        self.scale, self.pair, self.terms, self.extras = 2.0, (1, 2), [1.0], []
        self.table, self.empty = {"a": 1.0}, {}
        self.ordered = collections.OrderedDict(first=1.0, second=2.0)

    def forward(self, x):
        x = self.shift(self.activation(self.linear(x))) * self.scale + self.offset
        x = x + self.pair[1] + sum(self.terms) + self.table["a"] + self.empty.get("late", 0)
        x = x * next(iter(self.ordered.values())) + getattr(self, "bonus", 0) + self.options.rate
        return -x if self.extras or not self.training else x


class Negated(Block):
    def forward(self, x):
        return -super().forward(x)


class Options:
    def __init__(self, rate):
        self.rate = rate


def new_model():
    options = Options(0.5)
    return nn.Sequential(*[Block(options) for _ in range(4)])


def bump(number):
    return number + 1


CHANGES = {
    "attribute": lambda model, block: setattr(block, "scale", bump(block.scale)),
    "new attribute": lambda model, block: setattr(block, "bonus", 3),
    "attribute, through the dict": lambda model, block: vars(block).update(scale=7.0),
    "whole __dict__": lambda model, block: setattr(block, "__dict__", vars(block) | {"scale": 5.0}),
    "class": lambda model, block: setattr(block, "__class__", Negated),
    "class of the root": lambda model, block: setattr(
        model, "__class__", type("Doubled", (nn.Sequential,), {"forward": lambda self, x: self[0](x) * 2})
    ),
    "tuple": lambda model, block: setattr(block, "pair", (1, bump(block.pair[1]))),
    "item of a list": lambda model, block: block.terms.append(4.0),
    "empty list": lambda model, block: block.extras.append(None),
    "item of a dict": lambda model, block: block.table.update(a=bump(block.table["a"])),
    "empty dict": lambda model, block: block.empty.update({"late": 2.0}),
    "order": lambda model, block: block.ordered.move_to_end(next(iter(block.ordered))),
    "shared object": lambda model, block: setattr(block.options, "rate", bump(block.options.rate)),
    "unshared object": lambda model, block: setattr(block, "options", Options(9.0)),
    "function": lambda model, block: setattr(block, "activation", torch.sin),
    "code": lambda model, block: setattr(block.shift, "__code__", (lambda x: x - 1).__code__),
    "forward": lambda model, block: setattr(block.linear, "forward", types.MethodType(lambda _, x: x, block)),
    "hook": lambda model, block: block.linear.register_forward_hook(lambda *args: args[2] * 2),
    "mode": lambda model, block: block.train(not block.training),
    "parameter": lambda model, block: setattr(block.linear, "weight", nn.Parameter(torch.eye(3))),
    "no bias": lambda model, block: setattr(block.linear, "bias", None),
    "buffer": lambda model, block: setattr(block, "offset", torch.arange(3.0)),
    "shape of a buffer": lambda model, block: block.offset.resize_(1).fill_(4),
    "submodule": lambda model, block: setattr(block, "linear", nn.Linear(3, 3)),
    "new layer": lambda model, block: model.append(nn.Sigmoid()),
}


def call(model, x):
    return model(x)


@pytest.mark.parametrize("is_argument", [False, True])
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_to_a_settled_model_is_seen(name, is_argument):
    model = new_model()
    compiled, args = (whole(call), (model, X)) if is_argument else (whole(model), (X,))
    for _ in range(4):
        before = compiled(*args)
    CHANGES[name](model, model[3])
    assert not torch.equal(model(X), before)
    for _ in range(2):
        assert torch.equal(compiled(*args), model(X))


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(list(CHANGES)), st.integers(0, 3), st.integers(1, 20)), max_size=5))
def test_changes_in_any_order_are_seen(steps):
    model, compiled = new_model(), whole(call)
    for name, layer, calls in steps:
        CHANGES[name](model, model[layer])
        expected = model(X)
        for _ in range(calls):
            assert torch.equal(compiled(model, X), expected)


def test_models_that_take_turns_are_not_confused():
    models, compiled = [new_model(), new_model()], whole(call)
    for model in models[:1] * 4 + models * 4:
        assert torch.equal(compiled(model, X), model(X))


def settled(model):
    compiled = whole(call)
    for _ in range(4):
        compiled(model, X)
    return compiled


def test_a_settled_model_is_not_read_again():
    class Counted(str):
        comparisons = 0
        __hash__ = str.__hash__

        def __eq__(self, other):
            Counted.comparisons += 1
            return str.__eq__(self, other)

    model = new_model()
    model[0].table = {Counted("a"): 1.0}
    compiled = settled(model)
    Counted.comparisons = 0
    compiled(model, X)
    assert Counted.comparisons == 0
    model[0].unread = None
    compiled(model, X)
    assert Counted.comparisons > 0


@pytest.mark.parametrize("has_cycle", [False, True])
def test_a_settled_model_is_freed_as_any_other(has_cycle):
    model = new_model()
    if has_cycle:
        model[0].table["owner"] = model
    compiled = settled(model)
    gc.collect()  # what the capture left
    for _ in range(20):
        compiled(model, X)
    replaced, weight = weakref.ref(model[1].offset), weakref.ref(model[1].linear.weight)
    model[1].offset = torch.zeros(3)
    assert replaced() is None
    del model
    if has_cycle:
        gc.collect()
    assert weight() is None


def test_the_parameters_of_a_settled_model_can_be_swapped():
    model = new_model()
    compiled = settled(model)
    gc.collect()
    torch.utils.swap_tensors(model[0].linear.weight, nn.Parameter(torch.eye(3)))
    assert torch.equal(compiled(model, X), model(X))


def test_a_recompile_of_a_settled_model_names_its_cause(caplog):
    model = new_model()
    compiled = settled(model)
    model[2].table["a"] = "changed"
    with caplog.at_level("INFO", "tracer.recompiles"), pytest.raises(TypeError):
        compiled(model, X)
    assert "['2'].__dict__['table']['a']" in caplog.text


def test_later_calls_on_the_eager_backend_do_not_stop_to_import_dynamo():
    code = """if True:
        import sys, torch, tracer
        model = tracer.compile(torch.nn.Sequential(*[torch.nn.Tanh() for _ in range(9)]), backend="eager")
        for _ in range(5):
            model(torch.ones(2))
        print("torch._dynamo" in sys.modules)
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
