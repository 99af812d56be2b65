"""Functions that a graph calls to check what the capture took for granted. If one raises, the graph is undone."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

_is_backend_at_work = contextvars.ContextVar("is_backend_at_work", default=False)


class TracingBackend(BaseException):
    """A backend that was taken to run graphs as they are is tracing one. No handler of the backend's may take this."""


class Mispredicted(Exception):
    """A real tensor gives another answer than its stand-in gave."""

    def __init__(self, question: object, answer: object) -> None:
        self.question = question
        self.answer = answer


class CheckFailed(Exception):
    """The program takes the side of a branch that only raises."""


def confirm(answer: object, expected: object, question: object) -> None:
    if answer != expected:
        raise Mispredicted(question, answer)


def require(condition: object, expected: bool) -> None:
    if bool(condition) is not expected:
        raise CheckFailed


def require_rank(tensor: Any, rank: int) -> None:
    require(tensor.dim() == rank, True)


def real_number(power: object) -> object:
    """Gives `power`, which is complex for a negative base."""
    if isinstance(power, complex):
        raise CheckFailed
    return power


def refuse_tracing() -> None:
    """A node whose Python must run in every call makes this call first."""
    if _is_backend_at_work.get():
        raise TracingBackend


@contextlib.contextmanager
def backend_at_work() -> Iterator[None]:
    token = _is_backend_at_work.set(True)
    try:
        yield
    finally:
        _is_backend_at_work.reset(token)
