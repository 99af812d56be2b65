"""Training steps, with the backward pass and the update inside the compiled function."""

from tests.fuzz.tensors import smooth
from tests.fuzz.tensors.scenario import BREAK, ScenarioWriter
from tests.fuzz.writing import Grammar

_LEAVES = smooth.LEAVES | {"param": ["w"], "loss": ["F.mse_loss(hidden, y)", "hidden.tanh().mean()"]}
_EXPRESSIONS = smooth.EXPRESSIONS | {
    "mat": [*smooth.EXPRESSIONS["mat"], *["second($mat.tanh())", "first($mat)", "$mat + (b + c)"] * 2],
    "loss": ["F.mse_loss(hidden + $mat, y)", "(hidden * $mat.tanh()).mean()", "$loss + $scalar", "$loss + c.sum()"],
}

_STATE = """\
log, first, second, norm = [], layer(1), layer(2), nn.BatchNorm1d(3, eps=0.5)
w, b, c, spare = (nn.Parameter(each) for each in (draw(3, 3, 3), draw(4, 3), draw(5, 3), draw(6, 2)))"""
_ODD_WEIGHTS = [
    "second.weight = first.weight",
    "w = first.weight",
    "w = nn.Parameter(draw(3, 3, 3).t())",
    "second.requires_grad_(False)",
    "first.bias.requires_grad_(False)",
    "w.grad = draw(7, 3, 3).t()",
    "spare.grad = torch.ones(2)",
]
_MODEL = """\
model = nn.ModuleList([first, second, norm, nn.ParameterList([w, b, c, spare])])
params = list(model.parameters())"""
# A large `eps`, since a gradient that is only rounding would otherwise make a step of full size.
_OPTIMIZERS = [
    "optimizer = torch.optim.SGD(params, lr=0.05, foreach=$bool)",
    "optimizer = torch.optim.SGD(params, lr=0.05, momentum=0.5, weight_decay=0.1, nesterov=$bool)",
    "optimizer = torch.optim.Adam(params, lr=0.05, eps=0.1, foreach=$bool)",
    "optimizer = torch.optim.AdamW(params, lr=0.05, eps=0.1, weight_decay=0.5)",
    "optimizer = torch.optim.RMSprop(params, lr=0.01, eps=0.1)",
]
_HOOKS_FROM_OUTSIDE = [
    "w.register_hook(noting({log}, 'w', $scale))",
    "first.weight.register_hook(halved)",
    "b.register_post_accumulate_grad_hook(lambda param, log={log}: log.append(dense(param.grad.detach())))",
    "first.weight.register_post_accumulate_grad_hook(lambda param: (param.grad.mul_(0.5), None)[1])",
    "second.register_full_backward_hook(lambda module, inputs, outputs: tuple(map(halved, inputs)))",
    "first.register_full_backward_hook(lambda module, inputs, outputs, log={log}: log.append(dense(outputs[0])))",
]

_LAYERS = [
    "hidden = second(hidden.tanh())",
    "hidden = norm(hidden)",
    "hidden = hidden.matmul(w) + (b + c)",
    "hidden = hidden + $mat",
]
_CHECKPOINTS = [
    "hidden = checkpoint(lambda v: second(v.sin()).tanh(), hidden, use_reentrant=False)",
    "hidden = checkpoint(lambda v: F.dropout(v.matmul(w), 0.25).sin(), hidden, use_reentrant=False)",
]
_HOOKS = [*smooth.HOOKS[1:], "hidden.register_hook(noting(log, $label, $scale))"]
_FEATURES = [smooth.STATEMENTS, smooth.FUNCTIONS, _HOOKS, _CHECKPOINTS]

# Each leaves the history alive if `retain` is true.
_PASSES = [
    *["loss.backward(retain_graph={retain})"] * 5,
    "hidden.backward(gradient=y, retain_graph={retain})",
    "loss.backward(torch.tensor($float), inputs=[first.weight, @param], retain_graph={retain})",
    "torch.autograd.backward([loss, hidden], [None, y], retain_graph={retain})",
    "loss.backward(retain_graph=True)\n(hidden * $mat.tanh()).mean().backward(retain_graph={retain})",
    "hidden.retain_grad()\nloss.backward(retain_graph={retain})\nseen.append(hidden.grad)",
    "seen.append(slopes(loss, hidden, @param, spare, x, retain_graph={retain}))",
    "seen.append(slopes(loss, @param, spare, materialize_grads=True, retain_graph={retain}))",
    "first.weight.grad = dense(torch.autograd.grad(hidden, first.weight, y, retain_graph={retain})[0])",
    (
        "slope, = torch.autograd.grad(loss, first.weight, create_graph=True)\n"
        "(loss + slope.tanh().square().sum()).backward(retain_graph={retain})"
    ),
    f"{BREAK}\nloss.backward(retain_graph={{retain}})",
]
_READS = [
    "seen.append([each.grad is None for each in params])",
    "seen.append(@param.grad)",
    "seen.append([each.grad.square().sum() for each in params if each.grad is not None])",
    "if @param1.grad is not None: @param1.grad.mul_($float)",
    "seen.append(nn.utils.clip_grad_norm_(params, 0.5, foreach=$bool))",
    "nn.utils.clip_grad_value_([first.weight, w, b], 0.25) if first.weight.grad is not None else None",
]
_UPDATES = [
    *["optimizer.step()"] * 3,
    "if call % 2: optimizer.step(); optimizer.zero_grad()",
    "optimizer.step()\noptimizer.param_groups[0]['lr'] *= 0.5",
    "with torch.no_grad():\n    for each in params:\n        if each.grad is not None: each -= each.grad / 16",
]
_CLEARS = ["optimizer.zero_grad()", "optimizer.zero_grad(set_to_none=False)", "model.zero_grad()", "w.grad = None"]

_INPUTS = ["x = source = draw(10 + call, n, 3)", "x = source = draw(10 + call, n, 3).requires_grad_()"]
_INPUTS_WITH_HISTORY = [
    "source = draw(10 + call, n, 3).requires_grad_()\nx = source.tanh()",
    "source = draw(10 + call, n, 3)\nx = source * b",
    "source = draw(10 + call, n, 3).requires_grad_()\nx = source * c if call == 1 else source",
]
_CALL = """\
loss, seen = run(x, draw(20 + call, n, 3), call)
see(loss=loss, seen=seen, grads=grads(source, *params), log=log, heard=heard)
see(params=params, buffers=list(model.buffers()), state=optimizer.state_dict()['state'])"""


def generate(seed):
    writer = ScenarioWriter(seed, Grammar(_LEAVES, _EXPRESSIONS))
    rng = writer.rng
    has_history, goes_back_again = writer.chance(0.15), writer.chance(0.15)
    writer.statement(_STATE, 1)
    writer.some(_ODD_WEIGHTS, 1, 0, 2)
    writer.statement(f"{_MODEL}\nheard = {{}}", 1)
    writer.some(_OPTIMIZERS, 1)
    features = [_LAYERS, *rng.sample(_FEATURES, rng.randint(0, 2))]
    writer.statement("def program(x, y, call):\n    seen = []", 1)
    for later_phases in reversed(range(rng.choice([1, 1, 1, 2]))):
        _phase(writer, features, retains=(has_history and later_phases) or goes_back_again)
    writer.statement(f"return {'loss' if goes_back_again or writer.chance(0.5) else 'loss.detach()'}, seen", 2)
    # Hooks from outside have an order only in a backward pass that the compiler sees whole.
    breaks = writer.forces_breaks or any(BREAK in line for line in writer.lines)
    is_whole = not (has_history or goes_back_again or breaks)
    log = "log" if is_whole else "heard.setdefault(len(heard), [])"
    writer.some([each.format(log=log) for each in _HOOKS_FROM_OUTSIDE], 1, 0, 2 * writer.chance(0.4))
    sizes = rng.choice([[4, 4], [4, 4, 4], [4, 2, 5]])
    writer.statement(f"run = jit(program)\nfor call, n in enumerate({sizes}):", 1)
    writer.some(_INPUTS_WITH_HISTORY if has_history else _INPUTS, 2)
    writer.statement(_CALL, 2)
    if goes_back_again:
        writer.statement("loss.tanh().backward()\nsee(grads=grads(source, *params), log=log, heard=heard)", 2)
    writer.some(_CLEARS, 2, 0, writer.chance(0.3))
    return writer.finish()


def _phase(writer, features, retains):
    """A forward pass of its own, since an update spoils the history of an earlier one."""
    writer.close_scopes(1)
    writer.declare(2, x="mat", hidden="mat", w="square", b="row", c="row")
    writer.declare(2, w="param", b="param", c="param")
    writer.some(_CLEARS, 2, 0, 1)
    writer.statement("hidden = first(x)", 2)
    for _ in range(writer.rng.randint(1, 3)):
        writer.some(writer.rng.choice(features), 2)
    writer.statement("loss = $loss + @mat.tanh().mean()", 2)
    writer.statement(writer.choose(_PASSES).format(retain=bool(retains)), 2)
    writer.some(_READS, 2, 0, 2)
    if not retains and writer.chance(0.6):
        writer.some(_UPDATES, 2)
        writer.some(_CLEARS, 2, 0, writer.chance(0.5))
