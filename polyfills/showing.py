"""Stops the `repr` of an object that contains itself, as C does."""

from collections.abc import Callable
from typing import Any

Show = Callable[[Any], str]

# A cycle can pass through a user's `__repr__`, so this cannot be handed down as an argument.
_being_shown: list[object] = []


def once(show: Show, again: Show) -> Show:
    """`show`, but `again` for an object that is met inside itself."""

    def show_once(self: Any, /) -> str:
        for container in _being_shown:
            if container is self:
                return again(self)
        _being_shown.append(self)
        try:
            return show(self)
        finally:
            _being_shown.pop()

    return show_once
