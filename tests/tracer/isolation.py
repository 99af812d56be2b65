"""Runs a function in a child of a clean process that has already imported torch."""

import multiprocessing
import resource
import traceback
from pathlib import Path

import pytest

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["torch._dynamo", "tracer"])


def run_isolated(function, *args, seconds=120, extra_bytes=None):
    """Fail if `function(*args)` raises, dies, outlasts `seconds`, or maps `extra_bytes` more."""
    receiver, sender = _context.Pipe(duplex=False)
    child = _context.Process(target=_report, args=(sender, function, args, extra_bytes))
    child.start()
    sender.close()
    try:
        problem = receiver.recv() if receiver.poll(seconds) else f"no end in {seconds} seconds"
    except EOFError:
        child.join()
        problem = f"the child died with status {child.exitcode}"
    finally:
        child.kill()
        child.join()
        receiver.close()
    if problem:
        pytest.fail(problem, pytrace=False)


def _report(sender, function, args, extra_bytes):
    usage = Path("/proc/self/statm")
    if extra_bytes and usage.exists():  # only Linux enforces the cap
        cap = int(usage.read_text().split()[0]) * resource.getpagesize() + extra_bytes
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    try:
        function(*args)
    except BaseException:
        sender.send(traceback.format_exc())
    else:
        sender.send(None)
