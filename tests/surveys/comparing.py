"""Compares what a plain run and a compiled run were seen to do."""

import torch
from torch.utils import _pytree as pytree

import tracer
from tests.surveys.outcomes import FAULTS, describe_fault


def failures(plain, compiled, backend):
    """Each run is a dict of trees by aspect, with what it raised under "exception"."""
    error = compiled["exception"]
    if isinstance(error, FAULTS):
        yield describe_fault(error)
    elif difference := _difference(plain["exception"], error, 0):
        yield "wrong exception", difference
    else:
        tolerance = 1e-5 if backend == "eager" else 1e-3
        for aspect, expected in plain.items():
            if difference := _difference(expected, compiled.get(aspect), tolerance):
                yield f"wrong {aspect}", difference


def refusal_in(run):
    """Why the run is not one graph, if it is not."""
    error = run["exception"]
    if isinstance(error, tracer.Unsupported):
        return error.reason.splitlines()[0][:140]
    return type(error).__name__ if isinstance(error, FAULTS) else None


def _difference(expected, actual, tolerance):
    (expected_leaves, expected_spec), (leaves, spec) = map(pytree.tree_flatten_with_path, (expected, actual))
    if expected_spec != spec:
        return _side_by_side(expected, actual)
    for (path, plain), (_, compiled) in zip(expected_leaves, leaves, strict=True):
        if difference := _difference_of_leaves(plain, compiled, tolerance):
            return f"at {pytree.keystr(path)}\n{difference}" if path else difference
    return None


def _difference_of_leaves(plain, compiled, tolerance):
    if type(plain) is not type(compiled):
        return _side_by_side(plain, compiled)
    if not isinstance(plain, (torch.Tensor, float, complex)):
        return None if repr(plain) == repr(compiled) else _side_by_side(plain, compiled)
    try:
        torch.testing.assert_close(compiled, plain, rtol=tolerance, atol=tolerance, equal_nan=True)
    except AssertionError as error:
        return str(error).replace("\n\n", "\n")
    return None


def _side_by_side(plain, compiled):
    return f"plain:    {plain!r:.300}\ncompiled: {compiled!r:.300}"
