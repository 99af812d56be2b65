"""Runs a generator in a forked child, so that nothing it warms up or breaks reaches the parent."""

import contextlib
import multiprocessing
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import TypeVar

import torch

_Item = TypeVar("_Item")
_PATIENCE = 300.0  # seconds for one item


class ChildFailure(Exception):
    """The child raised, died or hung. A verdict is one word, for a table."""

    def __init__(self, verdict: str, detail: str) -> None:
        super().__init__(verdict, detail)
        self.verdict = verdict
        self.detail = detail


def summary(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


def _serve(items: Iterator[object], parent: Connection) -> None:
    # torch rebuilds its thread pool at the first use after a fork, and autograd's threads race to.
    torch.set_num_threads(1)
    while parent.recv():
        try:
            parent.send(next(items))
        except ChildFailure as failure:
            parent.send(failure)
        except Exception as error:
            parent.send(ChildFailure("error", summary(error)))


@contextlib.contextmanager
def forked(items: Iterator[_Item], patience: float = _PATIENCE) -> Iterator[Callable[[], _Item]]:
    """Give a function that advances `items`, an unstarted generator, in a child process."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=_serve, args=(items, theirs))
    child.start()
    theirs.close()

    def advance() -> _Item:
        ours.send(True)
        if not ours.poll(patience):
            raise ChildFailure("timeout", f"no answer in {patience:.0f} s")
        try:
            item: _Item = ours.recv()
        except EOFError:
            raise ChildFailure("crashed", "the process died") from None
        if isinstance(item, ChildFailure):
            raise item
        return item

    try:
        yield advance
    finally:
        child.kill()
        child.join()
        ours.close()
