"""How a child times, weighs and checks a call. It imports no compiler, so that a new process pays for its own."""

import contextlib
import dataclasses
import itertools
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._pytree import keystr, tree_flatten_with_path

from benchmarks.children import ChildFailure

Function = Callable[..., Any]


@dataclasses.dataclass(frozen=True)
class FirstRound:
    seconds: float
    peak_bytes: int
    """Zero unless memory was traced."""


def cpu_seconds() -> float:
    """With those of the C++ compiler."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def timings(function: Function, calls: list[tuple[Any, ...]], batch_seconds: float = 0.01) -> Iterator[float]:
    """The mean seconds of a call, over one batch after another."""
    rounds = 1
    while True:
        batch = calls * rounds
        started = time.perf_counter()
        for args in batch:
            function(*args)
        seconds = time.perf_counter() - started
        yield seconds / len(batch)
        rounds = max(1, int(rounds * batch_seconds / seconds))


@contextlib.contextmanager
def _without_stderr() -> Iterator[None]:
    """The profiler announces itself from C++."""
    with open(os.devnull, "w") as nowhere, open(os.dup(2), "w") as original:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original.fileno(), 2)


def _allocations(step: Callable[[], object], device: str) -> list[int]:
    """In bytes, and negative for what is freed."""
    activity = torch.profiler.ProfilerActivity.CPU  # it hears the allocators of all devices
    with _without_stderr(), torch.profiler.profile(activities=[activity], profile_memory=True) as profile:
        step()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda each: each.start_ns())
    return [each.nbytes() for each in events if each.name() == "[memory]" and each.device_type().name == device.upper()]


def peak_tensor_bytes(step: Callable[[], object], device: str) -> int:
    """The most that a step holds, with the gradients that the last one left, but not the weights.

    The first step's own peak is no guide, since a program that asks whether it is being profiled is captured anew.
    """
    left = sum(_allocations(step, device))
    return max(itertools.accumulate(_allocations(step, device), initial=left))


def check(results: Any, expected: Any) -> None:
    (leaves, structure), (expected_leaves, expected_structure) = map(tree_flatten_with_path, (results, expected))
    if structure != expected_structure:
        raise ChildFailure("wrong", "the result's structure is not plain Python's")
    for (path, leaf), (_, wanted) in zip(leaves, expected_leaves, strict=True):
        if isinstance(wanted, torch.Tensor):
            scale = max(1, wanted.abs().max().item())  # a sum rounds by its terms, not by its result
            is_same = leaf.shape == wanted.shape and torch.allclose(leaf, wanted, 1e-3, 1e-4 * scale)
        else:
            is_same = leaf == wanted
        if not is_same:
            raise ChildFailure("wrong", f"result{keystr(path)} is not plain Python's")
