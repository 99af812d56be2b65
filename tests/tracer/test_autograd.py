"""Python that runs during the backward pass, and transforms."""

import pytest
import torch
import torch.utils._pytree as pytree
from torch.utils.checkpoint import checkpoint

import tracer
from tests.tracer.support import Graphs, gradients, small_model, whole


class Announce(torch.autograd.Function):
    @staticmethod
    def forward(ctx, log, name, *tensors):
        ctx.log, ctx.name = log, name
        return tuple(tensor.clone() for tensor in tensors)

    @staticmethod
    def backward(ctx, *grads):
        ctx.log.append(f"after {ctx.name}")
        return None, None, *(grad * 2 for grad in grads)


def sharded_call(layer, name, log, inputs):
    """What FSDP2 puts around a module."""
    leaves, spec = pytree.tree_flatten(inputs)
    inputs = pytree.tree_unflatten(Announce.apply(log, name, *leaves), spec)
    outputs = {"hidden": layer(inputs["hidden"])}
    for leaf in pytree.tree_leaves(outputs):
        leaf.register_hook(lambda grad: log.append(f"before {name}"))
    return outputs


def through_every_layer(model, x, log):
    state = {"hidden": x * 2}
    for name, layer in model.named_children():
        state = sharded_call(layer, name, log, state)
    return state["hidden"].sum()


def observe_backward(function, prepare=lambda model, log: None):
    model, log = small_model(), []
    prepare(model, log)
    x = torch.randn(3, 4, requires_grad=True)
    for _ in range(2):
        loss = function(model, x, log)
        log.append("backward")
        loss.backward()
    return log, (x.grad, gradients(model))


def assert_same_backward(compiled, plain, **options):
    log, grads = observe_backward(compiled, **options)
    expected_log, expected_grads = observe_backward(plain, **options)
    assert log == expected_log
    torch.testing.assert_close(grads, expected_grads)


@pytest.mark.parametrize(("backend", "fullgraph"), [("eager", True), ("aot_eager", False)])
def test_hooks_and_backwards_fire_once_in_eager_s_order(backend, fullgraph):
    compiled = tracer.compile(through_every_layer, backend=backend, fullgraph=fullgraph)
    assert_same_backward(compiled, through_every_layer)


def test_module_backward_hooks_keep_their_order():
    def add_hooks(model, log):
        for name, layer in model.named_children():
            layer.register_full_backward_hook(lambda *_, name=name: log.append(name))

    def forward(model, x, log):
        return model(x).sum()

    assert_same_backward(tracer.compile(forward, backend="aot_eager"), forward, prepare=add_hooks)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_gradients_cross_a_break(backend):
    def forward(model, x, log):
        hidden = model[0](x)
        log.append(hidden.sum().item() > 0)
        return model[2](hidden.tanh()).sum()

    assert_same_backward(tracer.compile(forward, backend=backend), forward)


def checkpointed(model, x, log):
    return checkpoint(model, x, use_reentrant=False).sum()


def autocast(model, x, log):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        return model(x).float().sum()


def partly_frozen(model, x, log):
    with torch.no_grad():
        target = model(x + 1)
    return (model(x) - target).square().sum()


@pytest.mark.parametrize("forward", [checkpointed, autocast, partly_frozen])
def test_modes_survive_a_fusing_backend(forward):
    assert_same_backward(whole(forward, "aot_eager"), forward)


@pytest.mark.parametrize("backend", [Graphs(), "aot_eager"], ids=["callable", "aot_eager"])
def test_per_sample_gradients(backend):
    model = small_model()

    def per_sample(params, batch):
        def loss_of(params, x):
            return torch.func.functional_call(model, params, (x,)).square().sum()

        return torch.func.vmap(torch.func.grad(loss_of), in_dims=(None, 0))(params, batch)

    args = model.state_dict(), torch.randn(3, 4)
    torch.testing.assert_close(whole(per_sample, backend)(*args), per_sample(*args))


class Scope:
    def __init__(self):
        self.scale = 1

    def put_back_in_any_case(self, x):
        outer, self.scale = self.scale, 3
        try:
            return (x * self.scale).sin()
        finally:
            self.scale = outer

    def put_back_unless_stopped(self, x):
        outer, self.scale = self.scale, 3
        result = (x * self.scale).sin()
        self.scale = outer
        return result

    def left_changed(self, x):
        self.scale = 3
        return (x * self.scale).sin()


@pytest.mark.parametrize("block", [Scope.put_back_in_any_case, Scope.put_back_unless_stopped, Scope.left_changed])
def test_a_checkpointed_block_is_captured_only_if_it_puts_its_changes_back(block):
    def run(jit):
        scope, x = Scope(), torch.ones(3, requires_grad=True)
        jit(lambda x: checkpoint(block, scope, x, use_reentrant=False).sum())(x).backward()
        return x.grad, scope.scale

    torch.testing.assert_close(run(lambda f: tracer.compile(f, backend="aot_eager")), run(lambda f: f))
    if block is Scope.put_back_in_any_case:
        torch.testing.assert_close(run(whole), run(lambda f: f))
    else:
        with pytest.raises(tracer.Unsupported, match="changes `scale` outside itself"):
            run(whole)
