"""Templates that end an expression, by kind. `generator` explains the notation."""

LEAVES = {
    "int": [
        "0",
        "1",
        "2",
        "3",
        "-1",
        "7",
    ],
    "small": [
        "0",
        "1",
        "2",
        "3",
    ],
    "index": [
        "0",
        "1",
        "-1",
    ],
    "float": [
        "0.5",
        "-0.0",
        "2.0",
        "0.1",
    ],
    "str": [
        "'a'",
        "'b'",
        "'x y'",
    ],
    "key": [
        "'a'",
        "'b'",
        "'a'",
        "'c'",
    ],
    "bool": [
        "True",
        "False",
    ],
    "list": [
        "[3, 1, 2]",
    ],
    "tuple": [
        "(1, 2)",
    ],
    "dict": [
        "{'a': 1, 'b': 2}",
    ],
    "set": [
        "{8, 0, 3}",
    ],
    "deque": [
        "deque([1, 2])",
    ],
    "bytes": [
        "b'ab'",
    ],
    "ints": [
        "@list",
        "@tuple",
        "range(3)",
    ],
    "iter": [
        "iter(@list)",
    ],
    "fn": [
        "helper",
        "abs",
    ],
    "obj": [
        "Node(2)",
    ],
    "slots": [
        "Slotted(2)",
    ],
    "record": [
        "Record(1)",
    ],
    "tensor": [
        "torch.ones(2, 3)",
    ],
    "tree": [
        "[@int, (@int,)]",
    ],
    "any": [
        "None",
        "@int",
        "@list",
    ],
    "error": [
        "ValueError",
        "KeyError",
        "LookupError",
        "Oops",
        "Exception",
        "(IndexError, TypeError)",
    ],
    "engine": [
        "optree",
        "pytree",
    ],
    "digit": [
        "1",
        "4",
    ],
}
