"""Functions with several outputs, of which the caller differentiates some, after meddling with them."""

from tests.fuzz.tensors import smooth
from tests.fuzz.tensors.scenario import BREAK, ScenarioWriter
from tests.fuzz.writing import Grammar

# An `out` is one that may reach a loss. A `given` is a leaf, and an `input` any tensor that the function reads.
_LEAVES = smooth.LEAVES | {"out": ["@out"], "given": ["w"], "input": ["x"], "rows": ["2", "2", "3", "4"]}

_STATE = """\
log, heard = [], {}
w, v = draw(1, 3, 3).requires_grad_(), draw(2, 3, 3).requires_grad_($bool)
b, c, mean = draw(3, 3).requires_grad_(), draw(4, 3).requires_grad_(), draw(5, 3)"""

# Each makes `x` and `y` from `base`. Those of the first list may be written to.
_WRITABLE_INPUTS = [
    "base = draw({seed}, {n}, 3)\nx, y = base, draw(9, {n}, 3)",
    "base = draw({seed}, {n} + 1, 3)\nx, y = base[:-1], base[1:]",
    "base = draw({seed}, {n}, 3).requires_grad_()\nx, y = base * 0.5, base.sin()",
    "base = draw({seed}, {n}, 3).requires_grad_()\nx = y = base * 0.5",
    "base = draw({seed}, {n} + 1, 3).requires_grad_()\nwhole = base * 0.5\nx, y = whole[1:], whole[:-1]",
]
_OTHER_INPUTS = [
    "base = draw({seed}, {n}, 3).requires_grad_()\nx, y = base, draw(9, {n}, 3)",
    "base = draw({seed}, {n}, 3).requires_grad_()\nx = y = base",
    "base = draw({seed}, 3, {n}).requires_grad_()\nx, y = base.t(), draw(9, 3).expand({n}, 3)",
    "base = draw({seed}, {n} + 1, 3).requires_grad_()\nx, y = base[1:], base[:-1]",
]

# Most save no input, which leaves the caller free to write to one.
_FIRST_LAYERS = [
    "hidden = x.matmul(w) + b",
    "hidden = (x / 2).matmul(w * 1.5) + b",
    "hidden = (x - mean) * b.cos()",
    "hidden = x + b",
]
_BUFFERS = [
    "&mat = ($mat - mean) * b",
    "mean.lerp_($row.detach() * 1, 0.25)",
    "&mat = ($mat - mean) * c\nmean.data.lerp_($mat.detach().mean(0), 0.5)",
    "with torch.no_grad(): mean.mul_($float)",
    "b.data.mul_(0.5)",
]
_DRAWS = ["torch.rand(2)", "torch.empty(3).normal_()", "torch.native_dropout($mat, 0.5, True)", "F.dropout($mat, 0.5)"]
_RETAINED = ["if @mat1.requires_grad: @mat1.retain_grad(); kept.append(@mat1)"]
_BREAKS = [
    BREAK,
    BREAK,
    "log.append($scalar.item())",
    "log.append((@mat1 - @mat1.detach()).square().mean().sqrt().item())",
    "&scalar = $scalar if torch.isfinite($mat.sum() / torch.zeros(())) else $scalar",
    "&mat = $mat if $mat.abs().max() > 1000 else $mat",
]
_FEATURES = [smooth.WRITES, smooth.FUNCTIONS, smooth.HOOKS, _BUFFERS, _DRAWS, _RETAINED, _BREAKS]

_RESULTS = [
    *["@mat", "$mat", "$scalar"] * 3,
    "@tmp",
    "$row",
    "@mat[1:]",
    "@mat.t()",
    "@mat[0]",
    "@mat.detach()",
    "@mat.reshape(-1)",
    "y[1]",
    "w.t()",
]
# Finite values with infinite derivatives, and the reverse. No loss uses them.
_UNUSED_RESULTS = ["(@mat1 - @mat1.detach()).sqrt()", "((c - c.detach()) * $mat).square().sum().sqrt()", "$mat / 0"]

# The order in which the hooks of different tensors run is judged only for those that the function adds.
_LISTENING = [
    "if @out1.requires_grad: @out1.register_hook(noting(heard.setdefault(len(heard), []), $label, $scale))",
    "if @input1.requires_grad: @input1.register_hook(noting(heard.setdefault(len(heard), []), $label, $scale))",
    "if @out1.requires_grad: @out1.retain_grad(); kept.append(@out1)",
    "if @out1.requires_grad: @out1.retain_grad(); kept.append(@out1)",
]
_OVERWRITING = [
    "@input.data.mul_($float)",
    "@out.data.add_($float)",
    "with torch.no_grad(): @input.add_($float)",
    "@out.detach().mul_($float)",
    "if @out1.grad_fn and not @out1._is_view(): @out1.mul_($float)",
]
_PASSES = [
    *["weigh({outs}).backward(retain_graph={retain})"] * 4,
    "if @out1.requires_grad: @out1.backward(torch.ones_like(@out1), retain_graph={retain})",
    "weigh({outs}).backward(inputs=[w, b], retain_graph={retain})",
    "see(slopes=slopes(weigh({outs}), @out, @input, @given, retain_graph={retain}))",
    "see(slopes=slopes(weigh({outs}), @out, @out, retain_graph={retain}))",
    (
        "first = slopes(weigh({outs}), w, @input, @out, create_graph=True)\n"
        "see(slopes=first)\n"
        "weigh(*(each.tanh() for each in first if each is not None), @out).backward(retain_graph={retain})"
    ),
]


def generate(seed):
    writer = ScenarioWriter(seed, Grammar(_LEAVES, smooth.EXPRESSIONS))
    writes_to_inputs = writer.chance(0.4)
    writer.statement(_STATE, 1)
    outputs = _function(writer, writes_to_inputs)
    writer.statement("run = jit(program)", 1)
    writer.declare(1, **dict.fromkeys(outputs, "out"))
    writer.declare(1, **dict.fromkeys(["w", "v", "b", "c", "base"], "given"))
    writer.declare(1, **dict.fromkeys(["w", "b", "mean", "x"], "input"))
    forms = _WRITABLE_INPUTS + _OTHER_INPUTS * (not writes_to_inputs)
    form = writer.choose(forms)
    for later_calls in reversed(range(writer.rng.randint(1, 3))):
        form = writer.choose(forms) if writer.chance(0.2) else form
        writer.statement(form.format(seed=10 + later_calls, n="$rows1"), 1)
        _call(writer, outputs, overwrites=writer.chance(0.1 if later_calls else 0.5))
    return writer.finish()


def _function(writer, writes_to_inputs):
    """Gives the expressions by which the caller reaches the outputs that it may use."""
    writer.statement("def program(x, y, kept):", 1)
    writer.declare(2, x="mat", y="mat", w="square", v="square", mean="row", b="row", c="row")
    if writes_to_inputs:
        writer.declare(2, x="tmp")
    writer.some(_FIRST_LAYERS, 2)
    writer.declare(2, hidden="mat")
    # A few features in each program, so that the rare ones meet and the common ones do not hide them.
    features = writer.rng.sample(_FEATURES, writer.rng.randint(0, 3)) + [smooth.WRITES] * writes_to_inputs
    for _ in range(writer.rng.randint(2, 5)):
        writer.some(writer.rng.choice([smooth.STATEMENTS, *features]), 2)
    results = {name: writer.choose(_RESULTS) for name in "abcd"[: writer.rng.randint(2, 4)]}
    unused = {"unused": writer.choose(_UNUSED_RESULTS)} if writer.chance(0.3) else {}
    writer.statement("return {" + ", ".join(f"{name!r}: {each}" for name, each in (results | unused).items()) + "}", 2)
    return [f"out[{name!r}]" for name in results]


def _call(writer, outputs, overwrites):
    """A write may spoil the backward pass, which ends the judging, so most wait for the last call."""
    writer.statement("kept = []\nout = run(x, y, kept)\nsee(out=out, inputs=[x, y, w, b, mean], log=log)", 1)
    writer.some(_LISTENING, 1, 0, 2 * writer.chance(0.5))
    writer.some(_OVERWRITING, 1, overwrites, overwrites)
    for later_passes in reversed(range(writer.rng.choice([1, 1, 2]))):
        outs = ", ".join(writer.rng.sample(outputs, writer.rng.randint(1, len(outputs))))
        retain = writer.chance(0.8 if later_passes else 0.1)
        writer.statement(writer.choose(_PASSES).format(outs=outs, retain=retain), 1)
        writer.statement("see(grads=grads(w, v, b, c, base), retained=grads(*kept), log=log, heard=heard)", 1)
    if writer.chance(0.5):
        writer.statement("w.grad = v.grad = b.grad = c.grad = None", 1)
