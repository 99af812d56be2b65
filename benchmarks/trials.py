"""One contender on one program: what a forked child does and times."""

import atexit
import dataclasses
import functools
import gc
import time
import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch._dynamo.utils
import torch._inductor.config
from torch import fx
from torch.utils._pytree import tree_flatten

import polyfills
import tracer
from benchmarks.forking import ChildFailure, summary
from benchmarks.programs.catalog import Function, Program

_BATCH_SECONDS = 0.01


@dataclasses.dataclass(frozen=True)
class Contender:
    compile: Callable[..., Function]
    gives_result: bool = True
    """Whether a call returns what the function does, and not a report."""


def _bridged(function: Function, **settings: Any) -> Function:
    polyfills.install_into_dynamo()
    return torch.compile(function, **settings)


OURS = Contender(tracer.compile)
TORCH = Contender(torch.compile)
BRIDGE = Contender(_bridged)
CAPTURE = Contender(lambda function, **_: functools.partial(tracer.capture, function), False)
EXPLAIN = Contender(lambda function, **_: functools.partial(tracer.explain, function), False)
TORCH_EXPLAIN = Contender(lambda function, **_: torch._dynamo.explain(function), False)


class Replay:
    """A backend that runs its graphs until it is told to return their last outputs instead."""

    def __init__(self) -> None:
        self.is_replaying = False

    def __call__(self, graph: fx.GraphModule, example_inputs: list[Any]) -> Function:
        outputs = None

        def run(*inputs: Any) -> Any:
            nonlocal outputs
            if not self.is_replaying:
                outputs = graph(*inputs)
            return outputs

        return run


@dataclasses.dataclass(frozen=True)
class FirstRound:
    seconds: float
    peak_bytes: int
    """Zero unless memory was traced."""
    hit_disk_cache: bool


@functools.cache
def prepare_parent(inductor: bool) -> None:
    """Load both compilers, so that children inherit their imports and nothing of any program."""
    torch.set_num_threads(1)  # thread pools do not survive a fork
    torch._inductor.config.compile_threads = 1
    for contender in (TORCH, OURS):
        backend = "inductor" if inductor else Replay()
        contender.compile(lambda x: x.sinh(), backend=backend)(torch.ones(3))
    gc.collect()
    gc.freeze()  # or a child's first full collection copies all of the parent's heap
    atexit.register(gc.unfreeze)  # extension modules report frozen objects as leaks


def trial(contender: Contender, program: Program, *, inductor: bool = False, memory: bool = False) -> Iterator[Any]:
    """Yield the `FirstRound`, then without end the seconds of one later call, freshly timed."""
    replay = Replay()
    case = program.build()
    # The first run of a compiler after a fork pays for page faults that are not the program's.
    contender.compile(lambda x: x.cosh(), backend=Replay())(torch.ones(3))
    torch._dynamo.utils.counters.clear()
    if memory:
        tracemalloc.start()
    started = time.perf_counter()
    try:
        compiled = contender.compile(
            case.function, backend="inductor" if inductor else replay, fullgraph=program.fullgraph
        )
        results = case.run(compiled)
    except Exception as error:
        raise ChildFailure("refused", summary(error)) from error
    seconds = time.perf_counter() - started
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    if contender.gives_result:
        fresh = program.build()
        _check(results, fresh.run(fresh.function))
    counts = torch._dynamo.utils.counters["inductor"]
    has_hit = counts["fxgraph_cache_hit"] > 0 and not counts["fxgraph_cache_miss"]
    yield FirstRound(seconds, peak_bytes, has_hit)

    replay.is_replaying = True
    if case.differentiate:
        yield from timings(case.run, [(compiled,)])
    else:
        yield from timings(compiled, list(case.calls))


def timings(function: Function, calls: list[tuple[Any, ...]]) -> Iterator[float]:
    """The mean seconds of a call, over one batch after another."""
    rounds = 1
    while True:
        batch = calls * rounds
        started = time.perf_counter()
        for args in batch:
            function(*args)
        seconds = time.perf_counter() - started
        yield seconds / len(batch)
        rounds = max(1, int(rounds * _BATCH_SECONDS / seconds))


def _check(results: Any, expected: Any) -> None:
    (leaves, structure), (expected_leaves, expected_structure) = map(tree_flatten, (results, expected))
    if structure != expected_structure:
        raise ChildFailure("wrong", "the result's structure is not plain Python's")
    for leaf, wanted in zip(leaves, expected_leaves, strict=True):
        if isinstance(wanted, torch.Tensor):
            is_same = leaf.shape == wanted.shape and torch.allclose(leaf, wanted, 1e-3, 1e-4)
        else:
            is_same = leaf == wanted
        if not is_same:
            raise ChildFailure("wrong", "a value is not plain Python's")
