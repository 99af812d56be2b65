"""Stacks of like layers and maps over like leaves, in which one instance is odd."""

from tests.fuzz.tensors import smooth
from tests.fuzz.tensors.scenario import BREAK, ScenarioWriter
from tests.fuzz.writing import Grammar

_CALLS = [
    "[(2, 0.5), (2, 0.5)]",
    "[(2, 0.5), (2, 0.25), (2, 0.125)]",
    "[(2, 0.5), (4, 0.5), (5, 0.5)]",
    "[(3, 0.5), (4, 0.25), (2, 0.75)]",
]


def generate(seed):
    return _maps(seed) if seed % 2 else _layers(seed)


_BLOCK = """\
class Block(nn.Module):
    def __init__(self, index):
        super().__init__()
        self.linear, self.gain = layer(index), nn.Parameter(draw(index + 20, 3))
        self.norm, self.drop = nn.BatchNorm1d(3, eps=0.5), nn.Dropout(0.25)
        self.register_buffer('mean', torch.zeros(3))
        self.index, self.scale, self.subtracts, self.activation = index, 0.25, False, torch.tanh
    def forward(self, x, skip, rate):
        x, skip = x.to(self.gain.dtype), skip.to(self.gain.dtype)
        hidden = self.linear(x)"""
_BLOCK_END = """\
update = self.activation(hidden + $mat * rate) * self.scale
return (x - update if self.subtracts else x + update).float()"""
_IN_A_BLOCK = [
    *smooth.STATEMENTS,
    "hidden = self.norm(hidden)",
    "hidden = self.drop(hidden)",
    "hidden = hidden * self.gain + skip",
    "hidden = hidden + self.index / 8",
    "hidden = hidden / hidden.shape[0]",
    "hidden = hidden.flip(1) if self.index % 4 == 3 else hidden",
    "hidden = hidden - self.mean\nself.mean.mul_(0.5).add_(hidden.detach().mean(0), alpha=0.25)",
    "hidden += skip * rate",
    "hidden = Skewed.apply(hidden)",
    "log.append(hidden.detach().mean())",
    "log.append(self.index)\nhidden = hidden + len(log) % 3",
]
_ODD_BLOCKS = [
    "{odd}.scale = 0.375",
    "{odd}.scale = 0",
    "{odd}.subtracts = True",
    "{odd}.activation = torch.sin",
    "{odd}.activation = lambda v: torch.tanh(v) / 2",
    "{odd}.double()",
    "{odd}.requires_grad_(False)",
    "{odd}.linear.weight.requires_grad_(False)",
    "{odd}.linear.bias = None",
    "{odd}.linear.weight = nn.Parameter(draw(30, 3, 3).to({odd}.gain.dtype).t())",
    "if {odd}.gain.dtype == blocks[0].gain.dtype: {odd}.linear.weight = blocks[0].linear.weight",
    "if {odd}.gain.dtype == blocks[0].gain.dtype: {odd}.mean = blocks[0].mean",
    "{odd} = blocks[0]",
    "{odd}.eval()",
    "{odd}.drop.p = 0.5",
    "{odd}.linear.register_forward_hook(lambda module, inputs, output: -output)",
]
_IN_THE_LOOP = [
    *["x = block(x, skip, rate)"] * 3,
    "x = block(x, skip, rate)\nstates.append(x)",
    "states.append(block(x, skip, rate))",
    "x, skip = block(x, skip, rate), x",
    "x = block(x, x if index == {index} else skip, rate)",
    "x = block(x, skip, 0.375 if index == {index} else rate)",
    "x = block(x.detach() if index == {index} else x, skip, rate)",
    "with torch.set_grad_enabled(torch.is_grad_enabled() and index != {index}): states.append(block(x, skip, rate))",
    "with torch.autocast('cpu', enabled=index == {index}): states.append(block(x, skip, rate))",
    f"x = block(x, skip, rate)\nif index == {{index}}: {BREAK}",
]
_STACK = """\
def program(x, skip, rate):
    states = []
    for index, block in enumerate({blocks}):"""
_STACK_CALLS = """\
for call, (n, rate) in enumerate({calls}):
    x = draw(40 + call, n, 3).requires_grad_({input_has_grad})
    with torch.set_grad_enabled({trains}): out = run(x, draw(50, n, 3), rate)
    see(out=out, buffers=list(blocks.buffers()), log=log)
    weigh(*out[{used}]).backward()
    see(grads=grads(x, *blocks.parameters()))
    blocks.zero_grad()"""


def _layers(seed):
    writer = ScenarioWriter(seed, Grammar(smooth.LEAVES | {"square": ["self.linear.weight"]}, smooth.EXPRESSIONS))
    rng = writer.rng
    depth = rng.choice([3, 5, 9, 12])
    index = rng.randrange(depth)
    writer.statement(_BLOCK, 1)
    writer.declare(3, skip="mat", hidden="mat", **{"self.gain": "row"})
    writer.some(_IN_A_BLOCK, 3, 0, 2)
    writer.statement(_BLOCK_END, 3)
    writer.statement(f"log, blocks = [], nn.ModuleList(map(Block, range({depth})))", 1)
    writer.statement(rng.choice(_ODD_BLOCKS).format(odd=f"blocks[{index}]"), 1)
    compiles_each = writer.chance(0.15)
    writer.statement(_STACK.format(blocks="compiled" if compiles_each else "blocks"), 1)
    writer.statement(rng.choice(_IN_THE_LOOP).format(index=rng.randrange(depth)), 3)
    writer.statement("return [*states, x]", 2)
    writer.statement("compiled, run = list(map(jit, blocks)), program" if compiles_each else "run = jit(program)", 1)
    modes = {"input_has_grad": writer.chance(0.5), "trains": writer.chance(0.6)}
    writer.statement(_STACK_CALLS.format(calls=rng.choice(_CALLS), used=rng.choice([":", "-2:", "::2"]), **modes), 1)
    if writer.chance(0.3):
        writer.statement(rng.choice(_ODD_BLOCKS).format(odd=f"blocks[{rng.randrange(depth)}]"), 2)
    return writer.finish()


# A `leaf` is made from the leaves `p` and `g`, and has their shape. All lists of `leaves` have the same shapes.
_MAP_LEAVES = {
    "leaf": ["p", "g", "p"],
    "leaves": ["params"],
    "float": ["0.5", "-0.75", "rate", "rate"],
    "norm": ["rate"],
    "result": ["p.sum()"],
}
_MAP_EXPRESSIONS = {
    "leaf": [
        "$leaf + $leaf",
        "$leaf - $float * $leaf",
        "$leaf * $leaf.tanh()",
        "$leaf * $float",
        "$leaf * $norm",
        "$leaf / ($leaf.square() + 1).sqrt()",
        "$leaf.sin()",
        "$leaf - $leaf.sum() / max(p.numel(), 1)",
        "$leaf * (0.5 if p.ndim > 1 else 1)",
        "$leaf / (sum(p.shape) + 1)",
        "$leaf + torch.rand(p.shape) / 4",
    ],
    "result": ["$leaf.sum()", "$leaf.reshape(-1)", "p.contiguous()", "(p[..., None], p.numel())", "$leaf.detach()"],
}
_MAPS = [
    "&leaves = optree.tree_map(lambda p, g: $leaf, @leaves, @leaves)",
    "&leaves = optree.tree_leaves(optree.tree_map(lambda p, g: $leaf, nest(@leaves), nest(@leaves)))",
    "&leaves = pytree.tree_map(lambda p, g: $leaf, @leaves, @leaves)",
    "&leaves = [$leaf for p, g in zip(@leaves, @leaves)]",
    "&leaves = [$leaf * each for p, g, each in zip(@leaves, @leaves, rates)]",
    "&leaves = [f($leaf) for p, g, f in zip(@leaves, @leaves, functions)]",
    "&leaves = optree.tree_map(lambda p, g, flag: $leaf if flag else $leaf, @leaves, @leaves, flags)",
    "&leaves = list(torch._foreach_add(@leaves, torch._foreach_mul(@leaves, $float)))",
    "&leaves = list(torch._foreach_mul(@leaves, rates))",
    "&norm1 = (sum(p.float().square().sum() for p in @leaves) + 1).rsqrt()\n&leaves = [p * &norm1 for p in @leaves]",
    (
        "&norm1 = 1 / (torch.stack(torch._foreach_norm([p.float() for p in @leaves])).norm() + 1)\n"
        "&leaves = optree.tree_map(lambda p, g: p * &norm1 + $leaf, @leaves, @leaves)"
    ),
]
_UPDATES = [
    "for p, g in zip(params, @leaves): p.sub_($leaf * rate)",
    "for p, g, each in zip(moments, @leaves, rates): p.mul_(each).add_($leaf / 4)",
    "optree.tree_map_(lambda p, g: p.copy_($leaf * 0.5), params, @leaves)",
    "torch._foreach_add_(params, moments, alpha=-rate)",
    "torch._foreach_mul_(moments, $float)",
]
_SHAPES = ["n, 3", "n, 3", "n,", "3,", "5,", "2, 4", "3, n", "2, n, 2"]
_ODD_LEAVES = [
    "[draw(30)]",
    "[draw(30, 0)]",
    "[draw(30, 0, 3)]",
    "[draw(30, 1, 3)]",
    "[draw(30, 3, n).t()]",
    "[draw(30, n, 6)[:, ::2]]",
    "[draw(30, n + 1, 3)[1:]]",
    "[draw(30, 2, 3, 2, 2).contiguous(memory_format=torch.channels_last)]",
    "[draw(30, n, 3).double()]",
    "[draw(30, n, 3).bfloat16()]",
    "[draw(30, n, 3).requires_grad_()]",
    "[params[0]]",
    "draw(30, 4).unfold(0, 3, 1).unbind()",
]
_ODD_READ_ONLY_LEAVES = ["[draw(30, 3).expand(n, 3)]", "[torch.arange(3)]", "[params[0].detach()]"]
_ODD_SETTINGS = [
    "rates[{index}] = 0.25",
    "rates[{index}] = rate",
    "rates[{index}] = 1",
    "flags[{index}] = False",
    "functions[{index}] = torch.sin",
    "moments[{index}] = params[{index}].detach()",
]
_SETTINGS = """\
moments = like(60 + call, params)
rates, flags, functions = ([each] * len(params) for each in (0.5, True, torch.tanh))"""
_MAP_CALL = """\
with torch.set_grad_enabled({trains}): out = run(params, moments, rates, flags, functions, rate)
see(out=out, params=params, moments=moments)"""
_MAP_BACKWARD = "weigh(*out[0][{used}]).backward()\nsee(grads=grads(*params))"


def _maps(seed):
    writer = ScenarioWriter(seed, Grammar(_MAP_LEAVES, _MAP_EXPRESSIONS))
    rng = writer.rng
    purpose = rng.choice(["reads", "trains", "updates"])
    writer.statement("def program(params, moments, rates, flags, functions, rate):", 1)
    writer.declare(2, params="leaves", moments="leaves")
    for _ in range(rng.randint(1, 3)):
        writer.some(_MAPS, 2)
        writer.some(_UPDATES, 2, 0, purpose == "updates")
    last = writer.variables[-1].name
    writer.some(_UPDATES, 2, *[purpose == "updates"] * 2)
    writer.some([f"return [{last}]", f"return [{last}, [$result for p, g in zip(params, @leaves)]]"], 2)
    writer.statement(f"run = jit(program)\nfor call, (n, rate) in enumerate({rng.choice(_CALLS)}):", 1)
    shapes = rng.sample(_SHAPES, rng.choice([1, 2, 5]))
    count = rng.choice([3, 6, 9, 12])
    listed = ", ".join(f"({rng.choice(shapes)})" for _ in range(count))
    has_grad = purpose == "trains" or writer.chance(0.2)
    writer.statement(f"shapes = enumerate([{listed}], call)", 2)
    writer.statement(f"params = [draw(seed, *shape).requires_grad_({has_grad}) for seed, shape in shapes]", 2)
    index = rng.randrange(count)
    odd = rng.choice(_ODD_LEAVES + _ODD_READ_ONLY_LEAVES * (purpose != "updates"))
    has_odd_leaf = writer.chance(0.7)
    writer.statement(f"params[{index}:{index}] = {odd}" * has_odd_leaf, 2)
    writer.statement(_SETTINGS, 2)
    if not has_odd_leaf or writer.chance(0.3):
        writer.statement(rng.choice(_ODD_SETTINGS).format(index=index), 2)
    writer.statement(_MAP_CALL.format(trains=purpose == "trains"), 2)
    if purpose == "trains":
        writer.statement(_MAP_BACKWARD.format(used=rng.choice([":", ":", "1:", "::2"])), 2)
    return writer.finish()
