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
import torch._dynamo
from torch import fx

import polyfills
import tracer
from benchmarks.children import ChildFailure, summary
from benchmarks.measuring import FirstRound, Function, check, timings
from benchmarks.programs.catalog import Program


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


@functools.cache
def prepare_parent() -> None:
    """Load both compilers, so that children inherit their imports and nothing of any program."""
    torch.set_num_threads(1)  # thread pools do not survive a fork
    for contender in (TORCH, OURS):
        contender.compile(lambda x: x.sinh(), backend=Replay())(torch.ones(3))
    gc.collect()
    gc.freeze()  # or a child's first full collection copies all of the parent's heap
    atexit.register(gc.unfreeze)  # extension modules report frozen objects as leaks


def trial(contender: Contender, program: Program, *, memory: bool = False) -> Iterator[Any]:
    """Yield the `FirstRound`, then without end the seconds of one later call, freshly timed."""
    replay = Replay()
    case = program.build()
    # The first run of a compiler after a fork pays for page faults that are not the program's.
    contender.compile(lambda x: x.cosh(), backend=Replay())(torch.ones(3))
    if memory:
        tracemalloc.start()
    started = time.perf_counter()
    try:
        compiled = contender.compile(case.function, backend=replay, fullgraph=program.fullgraph)
        results = case.run(compiled)
    except Exception as error:
        raise ChildFailure("refused", summary(error)) from error
    seconds = time.perf_counter() - started
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    if contender.gives_result:
        fresh = program.build()
        check(results, fresh.run(fresh.function))
    yield FirstRound(seconds, peak_bytes)

    replay.is_replaying = True
    yield from timings(compiled, list(case.calls))
