"""A compiled module is still a module."""

import copy
import inspect
import io
import pickle
import sys

import pytest
import torch
from torch import nn

import tracer
from tests.tracer.support import Graphs, gradients, whole


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.norm = nn.BatchNorm1d(4)
        self.scale = 2

    def forward(self, x):
        return self.norm(self.linear(x)) * self.scale

    def embed(self, x):
        return self.linear(x) + self.scale


@pytest.fixture
def model():
    return Net().eval()


@pytest.fixture
def x():
    return torch.randn(3, 4)


def test_state_dicts_pass_both_ways(model, x):
    compiled, other = whole(model), Net().eval()
    assert list(compiled.state_dict()) == list(model.state_dict())
    compiled(x)
    compiled.load_state_dict(other.state_dict())
    torch.testing.assert_close(compiled(x), other(x))
    assert list(nn.Sequential(compiled).state_dict()) == list(nn.Sequential(model).state_dict())


def test_parameters_attributes_and_methods_are_the_original_s(model, x):
    compiled = whole(model)
    assert isinstance(compiled, Net)
    assert list(map(id, compiled.parameters())) == list(map(id, model.parameters()))
    compiled(x)
    compiled.scale = 5
    assert model.scale == 5
    torch.testing.assert_close((compiled(x), compiled.embed(x)), (model(x), model.embed(x)))


def test_to_converts_and_stays_compiled(model, x):
    graphs = Graphs()
    compiled = whole(model, graphs)
    compiled(x)
    result = compiled.to(torch.float64)(x.double())
    torch.testing.assert_close(result, model(x.double()))
    assert graphs.runs == 2


def test_train_and_eval_are_seen_and_buffers_are_updated(model, x):
    plain, compiled = copy.deepcopy(model), whole(model)
    for training in (False, True, True, False):
        torch.testing.assert_close(compiled.train(training)(x), plain.train(training)(x))
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_is_independent_and_still_compiled(clone, model, x):
    compiled = whole(model, "aot_eager")
    expected = compiled(x)
    duplicate = clone(compiled)
    nn.init.zeros_(model.linear.weight)
    result = duplicate(x)
    torch.testing.assert_close(result, expected)
    assert "FusedPiece" in result.grad_fn.name()


def test_later_hooks_and_replaced_parameters_are_seen(model, x):
    compiled = whole(model)
    before = compiled(x)
    with compiled.register_forward_hook(lambda module, args, output: output + 1):
        torch.testing.assert_close(compiled(x), before + 1)
    torch.testing.assert_close(compiled(x), before)
    model.linear.weight = nn.Parameter(torch.eye(4))
    torch.testing.assert_close(compiled(x), model(x))


def test_a_bound_method_compiles(model, x):
    graphs = Graphs()
    torch.testing.assert_close(whole(model.embed, graphs)(x), model.embed(x))
    model.forward = whole(model.forward, graphs)
    torch.testing.assert_close(model(x), Net.forward(model, x))
    assert graphs.runs == 2


def test_a_decorated_method_serves_every_instance_with_one_graph(x):
    graphs = Graphs()

    class Decorated(Net):
        @tracer.compile(backend=graphs, fullgraph=True)
        def forward(self, x):
            return super().forward(x)

    for instance in (Decorated().eval(), Decorated().eval()):
        torch.testing.assert_close(instance(x), Net.forward(instance, x))
    assert (len(graphs), graphs.runs) == (1, 2)


def test_a_compiled_child_joins_its_compiled_parent_s_graph(model, x):
    inner, outer = Graphs(), Graphs()
    parent = nn.Sequential(whole(model, inner), nn.ReLU())
    torch.testing.assert_close(whole(parent, outer)(x), model(x).relu())
    assert (inner.runs, outer.runs) == (0, 1)


def test_a_global_hook_is_seen_whenever_it_is_added(model, x):
    def double(module, args, output):
        return output * 2

    def hook_half_way(x):
        before = model(x)
        with nn.modules.module.register_module_forward_hook(double):
            return before, model(x)

    compiled = whole(model)
    compiled(x)
    with nn.modules.module.register_module_forward_hook(double):
        torch.testing.assert_close(compiled(x), model(x))
    torch.testing.assert_close(whole(hook_half_way)(x), hook_half_way(x))


def test_a_module_may_override_how_it_is_called_and_read(x):
    class Odd(nn.Linear):
        @property
        def forward(self):
            return lambda x: x @ self.weight + self.missing

        def _call_impl(self, x):
            return -super()._call_impl(x)

        def __getattr__(self, name):
            try:
                return super().__getattr__(name)
            except AttributeError:
                return len(name) if name == "missing" else object.__getattribute__(self, name)

    model = Odd(4, 4)
    torch.testing.assert_close(whole(model)(x), model(x))


def test_forward_is_compiled_and_runs_no_hooks(model, x):
    graphs, expected = Graphs(), model(x)
    compiled = whole(model, graphs)
    compiled.register_forward_hook(lambda module, args, output: output + 1)
    for _ in range(2):
        torch.testing.assert_close(compiled.forward(x), expected)
    assert (len(graphs), graphs.runs) == (1, 2)
    assert inspect.signature(compiled.forward) == inspect.signature(model.forward)


def test_forward_may_be_wrapped_and_put_back(model, x):
    """As accelerate and Lightning do."""
    graphs, expected = Graphs(), model(x)
    compiled = whole(model, graphs)
    original = compiled.forward
    compiled.forward = lambda x: -original(x)
    torch.testing.assert_close([compiled(x), compiled.forward(x), model(x)], [-expected] * 3)
    compiled.forward = original
    torch.testing.assert_close(compiled(x), expected)
    del compiled.forward
    torch.testing.assert_close(compiled(x), expected)
    assert graphs.runs == 5


def test_a_module_that_is_compiled_in_place_keeps_its_class_and_runs_its_hooks(model, x):
    graphs, seen, expected = Graphs(), [], model(x)
    assert tracer.compile_in_place(model, backend=graphs, fullgraph=True) is None
    model.register_forward_hook(lambda module, args, output: seen.append(module))
    torch.testing.assert_close(nn.Sequential(model)(x), expected)
    assert (type(model), seen, graphs.runs) == (Net, [model], 1)
    with pytest.raises(TypeError, match="only a module"):
        tracer.compile_in_place(torch.sin)


def test_like_modules_that_are_compiled_in_place_share_a_graph_or_join_their_parent_s(x):
    inner, outer = Graphs(), Graphs()
    parent = nn.Sequential(*[Net() for _ in range(12)]).eval()
    expected = parent(x)
    for child in parent:
        tracer.compile_in_place(child, backend=inner, fullgraph=True)
    with torch.no_grad():
        torch.testing.assert_close([parent(x), whole(parent, outer)(x)], [expected] * 2)
    assert (len(inner), inner.runs, outer.runs) == (1, 12, 1)


def in_place(model, backend="eager"):
    tracer.compile_in_place(model, backend=backend, fullgraph=True)
    return model


def with_compiled_forward(model, backend="eager"):
    model.forward = whole(model.forward, backend)
    return model


def as_a_child(model, backend="eager"):
    return nn.Sequential(whole(model, backend))


def saved_and_loaded(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


WAYS = [whole, in_place, with_compiled_forward, as_a_child]


@pytest.mark.parametrize("clone", [copy.deepcopy, saved_and_loaded])
@pytest.mark.parametrize("jit", WAYS)
def test_a_copy_uses_its_own_weights_however_the_module_was_compiled(jit, clone, model, x):
    compiled = jit(model)
    expected = compiled(x)
    duplicate = clone(compiled)
    nn.init.zeros_(model.linear.weight)
    torch.testing.assert_close(duplicate(x), expected)


def test_a_deep_copy_keeps_a_module_and_its_compiled_self_together(model):
    plain, compiled = copy.deepcopy([model, whole(model)])
    assert compiled.linear is plain.linear is not model.linear


def test_an_averaged_model_follows_a_compiled_one(model, x):
    graphs = Graphs()
    compiled = whole(model, graphs)
    averages = [torch.optim.swa_utils.AveragedModel(each) for each in (compiled, model)]
    for value in (1, 2):
        nn.init.constant_(model.linear.bias, value)
        for average in averages:
            average.update_parameters(compiled)
    torch.testing.assert_close(*[average(x) for average in averages])
    assert graphs.runs == 1


@pytest.mark.parametrize("jit", [whole, in_place, as_a_child])
def test_a_replica_for_data_parallel_runs_on_the_weights_that_it_is_given(jit, model, x, monkeypatch):
    """Only the step that copies tensors to GPUs is imitated."""

    def broadcast(tensors, devices, detach=False):
        return [[each * (1 + device) for each in tensors] for device in devices]

    monkeypatch.setattr(sys.modules["torch.nn.parallel.replicate"], "_broadcast_coalesced_reshape", broadcast)
    graphs = Graphs()
    plain = copy.deepcopy(model)
    results = [[each(x) for each in nn.parallel.replicate(m, [0, 1])] for m in (jit(model, graphs), plain)]
    torch.testing.assert_close(*results)
    sum(output.sum() for outputs in results for output in outputs).backward()
    torch.testing.assert_close(gradients(model), gradients(plain))
    assert graphs.runs == (0 if jit is as_a_child else 2)  # a parent replicates the original


@pytest.mark.parametrize("jit", [whole, as_a_child])
def test_hooks_get_the_modules_that_named_modules_lists(jit, model, x):
    compiled, seen = jit(model), []
    names = {module: name for name, module in compiled.named_modules()}
    for module in names:
        module.register_forward_pre_hook(lambda module, args: seen.append(module))
    compiled(x)
    assert [names[module] for module in seen] == [*names.values()]
    assert [*map(id, seen[1:])] == [*map(id, names)][1:]


def test_a_module_that_is_there_both_plain_and_compiled_is_listed_once(model):
    both = nn.ModuleList([whole(model), model])
    assert len([*both.modules()]) == 1 + len([*model.modules()])
    assert len([*both.parameters()]) == len([*model.parameters()])


def test_backward_hooks_run(model, x):
    def run(model):
        seen = []
        model.linear.register_full_backward_hook(lambda module, inputs, outputs: seen.append((inputs, outputs)))
        model(x.clone().requires_grad_()).square().sum().backward()
        return seen

    torch.testing.assert_close(run(tracer.compile(copy.deepcopy(model), backend="aot_eager")), run(model))


@pytest.mark.parametrize("jit", WAYS)
def test_an_outer_torch_compile_sees_through_in_one_graph(jit, model, x):
    inner, outer, expected = Graphs(), Graphs(), model(x)
    compiled = jit(model, inner)
    torch._dynamo.reset()
    for function in (compiled, lambda x: compiled(x) + 0):
        torch.testing.assert_close(torch.compile(function, backend=outer, fullgraph=True)(x), expected)
    assert (outer.runs, len(inner)) == (2, 0)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("jit", WAYS)
def test_export_sees_through(jit, strict, model, x):
    graphs = Graphs()
    compiled = jit(model, graphs)
    other = torch.randn(5, 4)
    expected = compiled(other)
    program = torch.export.export(compiled, (x,), dynamic_shapes=[{0: torch.export.Dim("rows")}], strict=strict)
    torch.testing.assert_close(program.module()(other), expected)
    assert program.state_dict.keys() == compiled.state_dict().keys()
    assert (len(graphs), graphs.runs) == (1, 1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("fullgraph", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LazyLinear(2),
        lambda: nn.Sequential(nn.Dropout(), nn.LazyLinear(3), nn.LazyBatchNorm1d(), nn.LazyLinear(2)),
    ],
    ids=["alone", "inside"],
)
def test_a_lazy_module_initialises_in_its_first_call_and_is_then_one_graph(make, fullgraph, x):
    def run(model):
        torch.manual_seed(0)
        return [model(x) for _ in range(3)], model.state_dict()

    graphs = Graphs()
    compiled, plain = tracer.compile(make(), backend=graphs, fullgraph=fullgraph), make()
    torch.testing.assert_close(run(compiled), run(plain))
    assert (len(graphs), graphs.runs) == (1, 2)
    assert (isinstance(compiled, type(plain)), repr(compiled)) == (True, repr(plain))
