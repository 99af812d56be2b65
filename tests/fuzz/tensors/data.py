"""Programs whose numbers, shapes, checks and branches depend on the data in tensors.

All that can reach Python is a small multiple of a quarter, so no answer depends on the order of a sum.

    vec, mask, ids   as long as the input          part   a vector whose length depends on data
    real             an exact float                ratio  a float that Python has rounded
    size             an int from 0 to a few        loose  a tensor with rounding in it, which is only returned
    test             a bool, or a tensor of one    loss   a scalar that the caller differentiates
"""

from tests.fuzz.tensors.scenario import ScenarioWriter
from tests.fuzz.writing import INDENT, Grammar

_LEAVES = {
    "vec": ["x", "table[:, 0]"],
    "mask": ["keep", "x > 0", "ids == 1"],
    "ids": ["ids"],
    "part": ["x[keep]", "x[x > 0]"],
    "int": ["count.item()", "int(keep.sum())", "ids[0].item()", "2"],
    "size": ["ids[-1].item()", "int(ids.max())", "keep.sum().item()"],
    "real": ["x.sum().item()", "float(x[0])", "0.75"],
    "ratio": ["$real / 3"],
    "bool": ["bool(keep.any())", "keep[0].item()"],
    "test": ["keep.any()", "count > 1"],
    "rare": ["(x > 2.5).any()", "not keep.any()", "count.item() == 0", "ids.max() > 2", "len($part) == 1", "$int < 0"],
    "str": ["f'{$int}'"],
    "loose": ["x * $ratio"],
    "loss": ["(weight[keep.clone()].tanh()).sum()"],
    "any": ["$int", "$part"],
}

_EXPRESSIONS = {
    "vec": [
        "$vec + $vec",
        "$vec - $real",
        "$vec * ($int % 3)",
        "$vec + $part.sum()",
        "$vec + $bool",
        "$vec.clamp(max=$real)",
        "$vec.masked_fill($mask, $real)",
        "torch.where($mask, $vec, $real)",
        "$vec.roll($int)",
        "$vec.cumsum(0)",
        "table[:, count % 2]",
        "table[:, $int % 2]",
        "torch.zeros_like(x).index_add(0, $ids, $vec)",
    ],
    "mask": ["$vec > $real", "$vec < 0", "$ids == $int", "~$mask", "$mask | $mask", "torch.arange(len(x)) < $int"],
    "ids": ["($ids + $int) % 4", "$ids * $mask", "$ids.flip(0)", "$ids.unique(return_inverse=True)[1]"],
    "part": [
        "$vec[$mask]",
        "$vec[$mask]",
        "$vec.masked_select($mask)",
        "$vec[$mask.nonzero().squeeze(1)]",
        "$vec[torch.where($mask)[0]]",
        "$vec[:$int]",
        "$vec[$int:]",
        "$part[1:]",
        "$part + $real",
        "$vec.unique()",
        "$ids.unique_consecutive().float()",
        "$ids.bincount().float()",
        "torch.bincount($ids, $vec, minlength=2)",
        "$vec.repeat_interleave($ids)",
        "$vec[:2].repeat_interleave($size)",
        "torch.arange($size) / 4",
        "torch.full(($size,), $real)",
        "torch.cat([$part, $part])",
        "table[$mask].sum(1)",
        "table[$mask].reshape(-1)",
        "($part[:, None] - $part).sum(0)",
        "$vec[@mask1] + $vec[@mask1]",
        "@part1[@part1 > 0]",
        "F.pad($part, (0, $size))",
        "$vec.topk(min($size, 4)).values",
    ],
    "int": [
        "$ids.sum().item()",
        "int($mask.sum())",
        "int($vec[1])",
        "$ids.tolist()[1]",
        "len($part)",
        "$part.shape[0]",
        "$mask.nonzero().numel()",
        "$int + $int",
        "$int - $size",
        "$int * $int % 7",
        "$int // 2",
        "-$int",
        "max($int, $int)",
        "$int + $bool",
        "math.floor($real)",
        "round($real)",
    ],
    "size": ["$int % 4", "int($mask.sum())", "min(abs($int), 3)", "$vec[$mask].size(0)"],
    "real": [
        "$vec.sum().item()",
        "$vec.max().item()",
        "float($part.sum())",
        "float(count)",
        "sum($vec.tolist())",
        "$real + $int",
        "$real - $real",
        "$real % 2",
        "abs($real)",
        "min($real, $real)",
    ],
    "ratio": ["$real / ($size + 1)", "$real / $int", "math.sqrt(abs($real))", "$ratio * 0.1 + $real", "$int / 7"],
    "bool": ["bool($mask.any())", "$mask.all().item()", "$int > $int", "$real <= $real", "not $bool", "$ratio > 0.3"],
    "test": ["$bool", "$mask.any()", "$vec.sum() > $real", "$part.numel()", "$int % 2", "len($part) > 1"],
    "str": ["f'{$real:+.2f} of {$int:03d}'", "'n=' + str($int)", "f'{$vec.max():.2f}'", "'%d, %s' % ($int, $bool)"],
    "loose": ["$vec * $ratio", "$part.mean()", "$part.softmax(0)", "$vec / ($size + 1)", "$part + torch.rand(())"],
    "loss": [
        "(weight * $vec.sin())[$mask.clone()].sum()",
        "weight[:$size].square().sum() * $real",
        "weight.repeat_interleave($ids.clone()).sin().sum()",
        "(weight[:2] * table[$mask]).tanh().sum()",
    ],
    "any": [
        "$part.tolist()",
        "$part.shape",
        "$part.squeeze()",
        "table[$mask].squeeze(0)",
        "(table > $real).nonzero()",
        "$ids.unique(return_counts=True)",
        "F.one_hot($ids)",
        "x.new_ones($size, 2)",
        "torch.tensor([$int, $int])",
        "table[count]",
        "$vec.split([@size1 % 4, len(x) - @size1 % 4])",
        "{'number': $real, 'flag': $bool}",
    ],
}

_VALUES = [f"&{kind} = ${kind}" for kind in _EXPRESSIONS if kind != "test"] + ["&part = $part", "&int = $int"]
_WRITES = [
    "@vec[$mask.clone()] = $real",
    "@vec1[@mask1] = $vec[@mask1]",
    "@vec[$mask] *= -1",
    "@vec[$size % 4] = $real",
    "@vec[:$int].add_(1)",
    "@part.sub_($real)",
    "@mask.logical_xor_($vec > 0)",
    "table[$mask] = $real",
    "count.add_(1)",
    "state.last = $real",
    "state.caption = $str",
    "state.total += $int",
    "log.append($any)",
]
_OUTPUT = [
    "print($str, $int, $real)",
    "print(@vec1)\n@vec1.add_(1)\nprint(@vec1, end=';')",
    "print($part, $ids.tolist(), sep='|')",
    "warnings.warn('fuzzed ' + $str)",
    "logger.info('%d and %s', $int, @vec1)\n@vec1.sub_(1)",
    "logger.debug('unheard %s', $real)",
]
_CHECKS = [
    "assert not $rare, $str",
    "assert ($vec < 2.75).all()",
    "if $rare: raise ValueError($str)",
    "log.append('checking')\nx.add_(0.25)\nif $rare: raise KeyError($int)\nlog.append('checked')",
    "torch._check($int >= 0, lambda: 'negative')",
    "&part = $part + $vec[:2]",  # which fits only if it has one item or two
    "&any = $part.max()",
    "&real = $vec[$int].item()",
]
_BRANCHES = [
    "if $test:\n    ...",
    "if $test:\n    ...\nelse:\n    ...",
    "&vec = $vec if $test else $vec",
    "for &int in range($size % 3):\n    ...",
    "for &int in $ids[:2].tolist():\n    ...",
    "for expert in range(2):\n    &mask1 = ids == expert\n    &part = $vec[&mask1] + expert",
    "try:\n    RISK\n    ...\nexcept (AssertionError, LookupError, RuntimeError, ValueError):\n    ...",
]
_GRAMMAR = Grammar(_LEAVES, _EXPRESSIONS, simple=_VALUES + _WRITES, risky=_CHECKS)

_START = """\
log, logger, state = [], printing_logger(), types.SimpleNamespace(total=0)
def program(x, table, keep, ids, count, weight):
    seen, losses = [x + 1], []"""
_CALLS = """\
    return seen, losses
run = jit(program)
for seed, (kept, labels, count) in enumerate({calls}, {seed}):
    x, table, weight = quarters(seed, len(kept)), quarters(seed + 9, len(kept), 2), draw(seed, len(kept))
    inputs = [x, table, bits(kept), torch.tensor(labels), torch.tensor(count), weight.requires_grad_()]
    out = attempt(run, *inputs)
    see(out=out, inputs=inputs, state=state, log=log)
    if type(out) is tuple: weigh(*out[1]).backward()
    see(grads=weight.grad)"""


class _Writer(ScenarioWriter):
    def leave(self, variable):
        is_loss = variable.kind == "loss"
        if variable.name in self.assignable and self.chance(0.85):
            self.lines.append(f"{INDENT * variable.indent}{'losses' if is_loss else 'seen'}.append({variable.name})")


def generate(seed):
    writer = _Writer(seed, _GRAMMAR)
    rng = writer.rng
    writer.statement(_START, 1)
    writer.declare(2, x="vec", keep="mask", ids="ids")
    features = [_VALUES, _VALUES, *rng.sample([_WRITES, _OUTPUT, _CHECKS, _BRANCHES], rng.randint(0, 3))]
    for _ in range(rng.randint(2, 5)):
        writer.some(rng.choice(features), 2)
    writer.close_scopes(1)
    lengths = rng.choice([[4] * 4, [5] * 4, [4, 5, 6, 5]])
    writer.statement(_CALLS.format(calls=[_data(rng, length) for length in lengths], seed=rng.randrange(1000)), 1)
    return writer.finish(numbers_are_exact=True)


def _data(rng, length):
    kept = rng.sample(range(length), rng.choice([0, 1, 2, 2, 3, length]))
    largest = rng.choice([0, 1, 2, 3, 3])
    labels = [rng.randint(0, largest) for _ in range(length)]
    return "".join(str(int(index in kept)) for index in range(length)), labels, rng.choice([-1, 0, 1, 2, 3, 3])
