"""Runs a generator in a child process, so that nothing it warms up or breaks reaches the parent."""

import contextlib
import functools
import multiprocessing
import os
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.connection import Connection
from unittest import mock

import torch

_PATIENCE = {"fork": 300.0, "spawn": 1200.0}  # seconds for one item


class ChildFailure(Exception):
    """The child raised, died or hung. A verdict is one word, for a table."""

    def __init__(self, verdict: str, detail: str) -> None:
        super().__init__(verdict, detail)
        self.verdict = verdict
        self.detail = detail


def summary(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


def _serve(generate: Callable[[], Iterator[object]], parent: Connection) -> None:
    # torch rebuilds its thread pool at the first use after a fork, and autograd's threads race to.
    torch.set_num_threads(1)
    items = generate()
    parent.send(None)
    while parent.recv():
        try:
            parent.send(next(items))
        except ChildFailure as failure:
            parent.send(failure)
        except Exception as error:
            parent.send(ChildFailure("error", summary(error)))


@contextlib.contextmanager
def _child[Item](
    method: str, generate: Callable[[], Iterator[Item]], environment: Mapping[str, str]
) -> Iterator[Callable[[], Item]]:
    context = multiprocessing.get_context(method)
    ours, theirs = context.Pipe()
    child = context.Process(target=_serve, args=(generate, theirs))
    with mock.patch.dict(os.environ, environment):
        child.start()
    theirs.close()

    def advance() -> Item:
        try:
            ours.send(True)
            if not ours.poll(_PATIENCE[method]):
                raise ChildFailure("timeout", f"no answer in {_PATIENCE[method]:.0f} s")
            item: Item = ours.recv()
        except EOFError, ConnectionError:
            raise ChildFailure("crashed", "the process died") from None
        if isinstance(item, ChildFailure):
            raise item
        return item

    try:
        with contextlib.suppress(EOFError):
            ours.recv()  # so that its imports are over before any other child is timed
        yield advance
    finally:
        with contextlib.suppress(ConnectionError):
            ours.send(False)
        child.join(0.5)  # time to give back its semaphores, though not to tear torch down
        child.kill()
        child.join()
        ours.close()


def forked[Item](items: Iterator[Item]) -> contextlib.AbstractContextManager[Callable[[], Item]]:
    """Give a function that advances `items`, an unstarted generator, in a copy of this process."""
    return _child("fork", functools.partial(iter, items), {})


def spawned[Item](
    generate: Callable[[], Iterator[Item]], environment: Mapping[str, str]
) -> contextlib.AbstractContextManager[Callable[[], Item]]:
    """The same in a new interpreter, which imports only what it takes to unpickle `generate`."""
    return _child("spawn", generate, environment)
