"""Runs work in forked processes, since bad bytecode kills the process that runs it."""

import collections
import dataclasses
import multiprocessing
import multiprocessing.connection
import signal

import torch

import tracer


@dataclasses.dataclass(frozen=True)
class Death:
    exit_code: int  # -SIGALRM if it ran out of time


def isolated_map(function, items, jobs=1, seconds_each=60):
    """Yield each item with its result, or with a `Death`. The items after a death still run."""
    _import_what_capture_needs()
    items, workers = list(items), {}

    def start(share):
        if share:
            receiver, sender = multiprocessing.Pipe(duplex=False)
            process = multiprocessing.get_context("fork").Process(
                target=_work, args=(function, share, sender, seconds_each), daemon=True
            )
            process.start()
            sender.close()
            workers[receiver] = (process, share)

    for job in range(jobs):
        start(collections.deque(items[job::jobs]))
    while workers:
        for receiver in multiprocessing.connection.wait(list(workers)):
            process, share = workers[receiver]
            try:
                result = receiver.recv()
            except EOFError:
                del workers[receiver]
                receiver.close()
                process.join()
                if share:
                    yield share.popleft(), Death(process.exitcode)
                    start(share)
            else:
                yield share.popleft(), result


def _work(function, items, sender, seconds_each):
    torch.set_num_threads(1)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    for item in items:
        signal.alarm(seconds_each)
        sender.send(function(item))


def _import_what_capture_needs():
    """It takes seconds, which each child would otherwise spend again."""
    tracer.capture(lambda x: x + 1, torch.ones(2))
