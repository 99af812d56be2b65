"""Changes to other people's tables and classes, which can be undone exactly."""

import contextlib
from typing import Any

_ABSENT = object()


class Edits(contextlib.ExitStack):
    """Closing it undoes each change, the latest first."""

    def set_item(self, table: dict[Any, Any], key: object, value: object) -> None:
        self.callback(_store, table, key, table.get(key, _ABSENT))
        _store(table, key, value)

    def remove_item(self, table: dict[Any, Any], key: object) -> None:
        self.set_item(table, key, _ABSENT)

    def set_membership(self, members: set[int], member: int, present: bool) -> None:
        self.callback(members.add if member in members else members.discard, member)
        (members.add if present else members.discard)(member)

    def set_attribute(self, owner: object, name: str, value: object) -> None:
        self.callback(setattr, owner, name, vars(owner)[name])
        setattr(owner, name, value)


def _store(table: dict[Any, Any], key: object, value: object) -> None:
    if value is _ABSENT:
        table.pop(key, None)
    else:
        table[key] = value
