"""Tells at little cost that a tree of objects is just as it was when its facts last held.

CPython gives a dict a new version at every change, and torch's C++ guards compare a version in a few
nanoseconds. A snapshot only ever spares a check: when it fails, the facts are checked in full.
"""

from __future__ import annotations

import functools
import gc
import operator
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Final, NamedTuple

import torch

ATTRIBUTES: Final = object()
_FIRST_WAIT = 2  # full checks before a snapshot is taken
_CALLS_THAT_REPAY = 256  # taking one costs about what this many calls save
_NEEDED_MODULE = "torch._dynamo.guards"  # which every fusing backend loads, and is not worth the seconds it takes

_guards: Any = torch._C._dynamo.guards
_watches: weakref.WeakSet[Watch] = weakref.WeakSet()


class Route(NamedTuple):
    """How to reach an object from one that was reached before it."""

    parent: int
    key: object  # in a dict, or ATTRIBUTES for the `__dict__` of an instance


@functools.cache
def versions_are_reliable() -> bool:
    """CPython 3.13.0 keeps the version of an instance's dict when an attribute is set."""
    probe: Any = type("Probe", (), {})()
    probe.field = False
    version = _guards.dict_version(vars(probe))
    probe.field = True
    return bool(_guards.dict_version(vars(probe)) != version)


class _Snapshot:
    """Holds instances weakly, and no tensor but through the dicts that the instances hold too."""

    def __init__(self, objects: list[Any], routes: list[Route], on_death: Callable[[Any], None]) -> None:
        from torch._dynamo.guards import GuardManagerType

        unnamed = ("", None, GuardManagerType.GUARD_MANAGER)
        self.root = weakref.ref(objects[0])
        self.subjects: list[Any] = []
        self.empties = []  # filling one with `update` keeps its version
        guard = _guards.RootGuardManager()
        owners = {route.parent for route in routes if route.key is ATTRIBUTES}
        for index, each in enumerate(objects):
            if index in owners:
                instance = guard.list_getitem_manager(len(self.subjects), *unnamed).weakref_call_manager(*unnamed)
                instance.add_type_match_guard(id(type(each)), [], None)
                instance.get_generic_dict_manager(*unnamed).add_dict_version_guard(each.__dict__, [], None)
                self.subjects.append(weakref.ref(each, on_death))
            elif not each:
                self.empties.append(each)
            elif routes[index - 1].key is not ATTRIBUTES:
                guard.list_getitem_manager(len(self.subjects), *unnamed).add_dict_version_guard(each, [], None)
                self.subjects.append(each)
        self.holds = guard.check
        self.holders: list[Any] = []
        self.calls = 0


class Watch:
    """Checks the instances and dicts along `routes`, and gives the values at the ends of `exits`."""

    def __init__(self, routes: list[Route], exits: list[Route], order: list[int]) -> None:
        self._routes = routes
        self._holders = [route.parent for route in exits]
        self._keys = [route.key for route in exits]
        self._order = order
        self._snapshot: _Snapshot | None = None
        self._wait = self._checks_left = _FIRST_WAIT

    def check(self, root: object, check_in_full: Callable[[object], list[Any]]) -> Sequence[Any]:
        """`check_in_full` raises unless the facts hold, and gives the same values in its own order."""
        snapshot = self._snapshot
        if snapshot is not None and snapshot.root() is root:
            if snapshot.holds(snapshot.subjects) and not any(snapshot.empties):
                snapshot.calls += 1
                return [*map(operator.getitem, snapshot.holders, self._keys)]
            self.forget()
        found = check_in_full(root)
        self._checks_left -= 1
        if self._snapshot is None and self._checks_left <= 0 and _NEEDED_MODULE in sys.modules:
            self._take_snapshot(root)
        return [*map(found.__getitem__, self._order)]

    def _take_snapshot(self, root: object) -> None:
        objects: list[Any] = [root]
        for parent, key in self._routes:
            objects.append(objects[parent].__dict__ if key is ATTRIBUTES else objects[parent][key])
        snapshot = _Snapshot(objects, self._routes, self.forget)
        snapshot.holders = [objects[index] for index in self._holders]
        self._snapshot = snapshot
        _watches.add(self)
        if _release_cycles not in gc.callbacks:
            gc.callbacks.append(_release_cycles)

    def forget(self, _dead: object = None) -> None:
        """Drop the snapshot. If it did not repay its cost, wait longer for the next."""
        snapshot, self._snapshot = self._snapshot, None
        if snapshot is not None:
            self._wait = self._checks_left = _FIRST_WAIT if snapshot.calls >= _CALLS_THAT_REPAY else self._wait * 8


def _release_cycles(phase: str, info: dict[str, int]) -> None:
    """A dict may lead back to its owner, which a snapshot would then keep from a full collection."""
    if info["generation"] == 2 and phase == "start":
        for watch in list(_watches):
            watch.forget()
