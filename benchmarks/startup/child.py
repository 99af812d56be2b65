"""One new process: `python -m benchmarks.startup.child CONTENDER PROGRAM SIZE WIDTH` prints its figures as JSON."""

import json
import os
import sys
import time
import warnings
from collections.abc import Callable

import torch

from benchmarks.startup.programs import PROGRAMS, Function, Workload


def _ours(workload: Workload) -> Function:
    import tracer

    return tracer.compile(workload.function)


def _by_hand(workload: Workload) -> Function:
    for block in workload.blocks:
        block.compile()
    return workload.function


def _nested_regions(workload: Workload) -> Function:
    for cls in {type(block) for block in workload.blocks}:
        cls.forward = torch.compiler.nested_compile_region(cls.forward)
    return torch.compile(workload.function)


CONTENDERS: dict[str, Callable[[Workload], Function]] = {
    "polytrace": _ours,
    "torch.compile": lambda workload: torch.compile(workload.function),
    "regional": _by_hand,
    "nested_compile_region": _nested_regions,
    "plain": lambda workload: workload.function,
}


def _cpu_seconds() -> float:
    """With those of the C++ compiler."""
    return sum(os.times()[:4])


def _peak_bytes(run: Callable[[], object]) -> int:
    with torch.profiler.profile(profile_memory=True) as profile:
        run()
    events = profile.profiler.kineto_results.events()
    held = peak = 0
    for _, change in sorted((event.start_ns(), event.nbytes()) for event in events if event.name() == "[memory]"):
        held += change
        peak = max(peak, held)
    return peak


def main(contender: str, program: str, size: str, width: str) -> None:
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    trivial = Workload(lambda x: x.sinh() + 1, lambda function: function(torch.ones(3)))
    workload = PROGRAMS[program][0](int(size), int(width)) if program in PROGRAMS else trivial
    started = _cpu_seconds()
    compiled = CONTENDERS[contender](workload)
    sample = workload.run(compiled).flatten()[:64].tolist()
    first, later, deadline = _cpu_seconds() - started, [], time.perf_counter() + 2
    while len(later) < 8 or time.perf_counter() < deadline:
        started = time.perf_counter()
        workload.run(compiled)
        later.append(time.perf_counter() - started)
    peak = _peak_bytes(lambda: workload.run(compiled))
    print(json.dumps({"first": first, "later": min(later), "peak": peak, "sample": sample}))


if __name__ == "__main__":
    main(*sys.argv[1:])
