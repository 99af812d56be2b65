"""Templates of differentiable tensor code, which neither grows nor magnifies rounding. `writing` explains the notation.

A `mat` has 3 columns and as many rows as the input. A `tmp` is a `mat` that may be written to.
"""

LEAVES = {
    "mat": ["x", "@tmp"],
    "tmp": [],
    "row": ["$mat[0]"],
    "square": ["torch.eye(3)"],
    "scalar": ["$mat.mean()"],
    "loss": ["$scalar"],
    "float": ["0.5", "-0.75", "1.25"],
    "scale": ["None", "0.5", "-1.0"],
    "bool": ["True", "False"],
    "label": [repr(letter) for letter in "pqrstuvw"],
}

EXPRESSIONS = {
    "mat": [
        "$mat + $mat",
        "$mat - $mat / 2",
        "$mat * $mat.tanh()",
        "$mat * $row.sin()",
        "$mat + $row",
        "$mat * $float",
        "$mat * $scalar.cos()",
        "$mat.matmul($square) / 2",
        "$mat.matmul($square).tanh()",
        "F.linear($mat.tanh(), $square, $row)",
        "$mat.sin()",
        "$mat.sigmoid()",
        "$mat.tanh().exp() - 1",
        "$mat.softmax(-1)",
        "$mat.cumsum(0) / 2",
        "$mat.flip(0)",
        "$mat.clone()",
        "F.silu($mat)",
        "F.layer_norm($mat, (3,), eps=0.5)",
        "torch.cat([$mat[:, :1], $mat[:, 1:]], 1)",
        "torch.where(torch.arange(3) > 0, $mat, $mat)",
        "$mat + $mat.detach()",
        "F.dropout($mat * 0.75, 0.25)",
        "$mat + torch.rand(3)",
    ],
    "row": ["$mat.mean(0)", "$mat[-1]", "$row * $float", "$row + $row", "$square[1]", "$row.tanh()"],
    "square": ["$square.t()", "$square * $float", "torch.outer($row.tanh(), $row.cos())"],
    "scalar": ["$mat.mean()", "$mat.tanh().square().mean()", "$row.sum() / 3", "$mat[0, 1]", "$mat.logsumexp((0, 1))"],
}

STATEMENTS = [
    *["&mat = $mat"] * 5,
    "&row = $row",
    "&scalar = $scalar",
    "&mat = &tmp = $mat + $mat",
    "&mat = &tmp = $mat * $float",
    "with torch.no_grad(): &mat = $mat * $float",
]

# The right side is always new, since torch leaves a write from overlapping memory undefined.
WRITES = [
    "@tmp.mul_($float)",
    "@tmp.add_($mat.sin())",
    "@tmp[0] = $row * $float",
    "@tmp[:, 1:].mul_($float)",
    "@tmp.data.add_($float)",
    "&mat = &tmp1 = $mat + $row\n&tmp1.tanh_()",
    "&tmp1 = $mat * $float\n&mat = (&tmp1 + 1) * $row.sin()\n&tmp1.sub_(1)",
]

FUNCTIONS = [
    "&mat = Skewed.apply($mat)",
    "&mat = Reversed.apply($mat * 1, $float)",
    "&mat, &mat = Forked.apply($mat, $mat)",
    "&mat = Logged.apply($mat, log)",
]

HOOKS = [
    "if @mat1.requires_grad: @mat1.register_hook(noting(log, $label, $scale))",
    "&mat1 = $mat.tanh()\nif &mat1.requires_grad: &mat1.register_hook(noting(log, $label, $scale))",
    "&mat1 = $mat.sin()\nif &mat1.requires_grad: &mat1.register_hook(halved)",
]
