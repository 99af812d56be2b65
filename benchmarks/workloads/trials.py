"""One contender on one workload: what a new process does and times."""

import dataclasses
import functools
import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from benchmarks.children import ChildFailure, summary
from benchmarks.measuring import FirstRound, Function, check, cpu_seconds, peak_tensor_bytes, timings
from benchmarks.workloads import Workload

_CHECKED_STEPS = 3  # enough for an optimizer to make its state, and for CUDA graphs to be replayed
_BATCH_SECONDS = 0.05


@dataclasses.dataclass(frozen=True)
class Task:
    name: str
    build: Callable[[], Workload] = dataclasses.field(compare=False)
    device: str = "cpu"
    weighs: bool = False
    """Whether its peak memory is measured, which may leave a second capture in the way of later calls."""

    def fresh(self) -> Workload:
        torch.manual_seed(0)
        with torch.device(self.device):
            return self.build()


class Contender(NamedTuple):
    name: str
    compile: Callable[..., Function]
    is_primed: bool = False
    """Whether imports are paid for before the clock starts."""

    def using(self, **settings: Any) -> Contender:
        return self._replace(compile=functools.partial(self.compile, **settings))


def _ours(workload: Workload, checkout: str | None = None, **settings: Any) -> Function:
    if checkout is not None:
        sys.path.insert(0, checkout)
    import tracer

    assert tracer.__file__.startswith(checkout or ""), f"{tracer.__file__} was imported first"
    if checkout is None:
        warnings.simplefilter("error", tracer.InternalWarning)
    return tracer.compile(workload.function, fullgraph=workload.is_one_graph, **settings)


def _theirs(workload: Workload, **settings: Any) -> Function:
    return torch.compile(workload.function, **settings)


def _by_hand(workload: Workload) -> Function:
    for block in workload.blocks:
        block.compile()
    return workload.function


def _nested_regions(workload: Workload) -> Function:
    for cls in {type(block) for block in workload.blocks}:
        cls.forward = torch.compiler.nested_compile_region(cls.forward)
    return torch.compile(workload.function)


def _plain(workload: Workload, **settings: Any) -> Function:
    return workload.function


OURS = Contender("polytrace", _ours)
TORCH = Contender("torch.compile", _theirs)
BY_HAND = Contender("regional", _by_hand)
NESTED = Contender("nested_compile_region", _nested_regions)
PLAIN = Contender("plain", _plain)


def trivial() -> Workload:
    return Workload(lambda x: x.sinh() + 1, [torch.ones(3)])


def trial(contender: Contender, task: Task) -> Iterator[Any]:
    """Yield the `FirstRound`, in CPU seconds, then without end the seconds of one later step, freshly timed."""
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    if contender.is_primed:
        trivial().step(contender.compile(trivial()))
        with torch.compiler.set_stance("force_eager"):
            (spare := task.fresh()).step(spare.function)
    workload = task.fresh()

    def step() -> Any:
        result = workload.step(compiled)
        if task.device == "cuda":
            torch.cuda.synchronize()
        return result

    started = cpu_seconds()
    try:
        compiled = contender.compile(workload)
        first = [step()]
    except Exception as error:
        raise ChildFailure("refused", summary(error)) from error
    seconds = cpu_seconds() - started
    _check_steps(task, lambda: (first.pop() if first else step(), workload.state()))
    yield FirstRound(seconds, peak_tensor_bytes(step, task.device) if task.weighs else 0)
    yield from timings(step, [()], _BATCH_SECONDS)


def _check_steps(task: Task, next_outcome: Callable[[], Any]) -> None:
    plain = task.fresh()
    for _ in range(_CHECKED_STEPS):
        with torch.compiler.set_stance("force_eager"):  # transformers compiles flex attention by itself
            expected = plain.step(plain.function), plain.state()
        check(next_outcome(), expected)
