"""A process that judges conformance cases, each side of each in a forked child.

    python tests/conformance/judge.py {tracer,bridged} STEM...

It prints the names of the cases in `cases/STEM.py`, then answers each line of `[name, fold, backend]`
with a line of `[outcome, detail]`, all in JSON. A backend that is not null replaces the case's own.
Graphs are counted only where neither names one. The outcomes:

    ok        the same observations as plain Python, within the case's bounds on graphs
    wrong     different observations and no error
    refused   an error that plain Python does not raise
    graphs    the right answer from too few graphs or too many
    crashed   the child died or ran out of time
    invalid   the case itself fails in plain Python
"""

import contextlib
import functools
import gc
import importlib.util
import io
import json
import os
import pickle
import signal
import sys
import traceback
import warnings
from pathlib import Path

import torch
from kit import CASES, difference, freeze

import polyfills
import tracer

SECONDS_FOR_ONE_SIDE = 240


def load_cases(stem):
    spec = importlib.util.spec_from_file_location(stem, Path(__file__).parent / f"cases/{stem}.py")
    sys.modules[stem] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


def in_child(job):
    """The status and result of `job`, which leaves nothing behind for the next case to see."""
    reader, writer = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            signal.alarm(SECONDS_FOR_ONE_SIDE)
            torch.set_num_threads(1)  # rebuilds torch's thread pool, before autograd's threads race to
            torch.manual_seed(0)
            try:
                answer = "ok", job()
            except BaseException:
                answer = "refused", traceback.format_exc()
            with open(writer, "wb") as pipe:
                pipe.write(pickle.dumps(answer))
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        data = pipe.read()
    _, status = os.waitpid(pid, 0)
    return pickle.loads(data) if data else ("crashed", f"wait status {status}")


def observe(case, jit):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        observed = case.body(jit)
    return freeze((observed, printed.getvalue()))


def observe_compiled(case, frontend, fold, backend):
    """What the case observed, and how many graphs ran."""
    tracer.config.fold = fold
    ran = set()

    def counting(graph, example_inputs):
        def run(*args):
            ran.add(graph)
            return graph.forward(*args)

        return run

    def jit(function):
        return frontend(function, backend=backend or counting, fullgraph=case.fullgraph, dynamic=case.dynamic)

    return observe(case, jit), len(ran)


@functools.cache
def observe_plain(case):
    return in_child(lambda: observe(case, lambda function: function))


@functools.cache
def import_fusing_backends(frontend):
    """It takes seconds, which each child would otherwise spend again."""
    importlib.import_module("torch._inductor.compile_fx")
    frontend(lambda x: x + 1, backend="aot_eager")(torch.ones(1))


def judge(case, frontend, fold, backend):
    backend = backend or case.backend
    if backend:
        import_fusing_backends(frontend)
    status, expected = observe_plain(case)
    if status != "ok":
        return "invalid", expected
    status, answer = in_child(lambda: observe_compiled(case, frontend, fold, backend))
    if status != "ok":
        return status, answer
    actual, graphs = answer
    if found := difference(expected, actual):
        return ("refused" if ", got 'raised " in found else "wrong"), found
    is_in_bounds = case.min_graphs <= graphs and (case.max_graphs is None or graphs <= case.max_graphs)
    if not backend and not is_in_bounds:
        return "graphs", f"{graphs} ran, and the bounds are {case.min_graphs} to {case.max_graphs}"
    return "ok", ""


def main(frontend_name, *stems):
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # so that nothing a case prints is taken for an answer
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)  # torch's thread pool does not survive a fork
    frontend = tracer.compile
    if frontend_name == "bridged":
        polyfills.install_into_dynamo()
        frontend = torch.compile
    frontend(lambda x: x + 1, backend="eager")(torch.ones(1))  # pays for lazy imports once
    for stem in stems:
        load_cases(stem)
    polyfills.substitutions()
    gc.freeze()  # a collection in a child would copy every page
    cases = {case.name: case for case in CASES}
    print(json.dumps(list(cases)), file=answers)
    for request in sys.stdin:
        name, fold, backend = json.loads(request)
        print(json.dumps(judge(cases[name], frontend, fold, backend)), file=answers)


if __name__ == "__main__":
    main(*sys.argv[1:])
