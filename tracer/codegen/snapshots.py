"""Tells at little cost that a tree of objects is just as it was when its facts last held.

torch gives a dict that it watches a new version at every change, from one counter. While that counter stands still,
no version needs comparing. A snapshot only ever spares a check: when it fails, the facts are checked in full.
"""

import enum
import gc
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tracer import internals
from tracer.facts.terms import Attr, Constant, Item, Term

_FIRST_WAIT = 2  # full checks before a snapshot is taken
_CALLS_THAT_REPAY = 256  # taking one costs about what this many calls save
_CALLS_THAT_REPAY_AN_IMPORT = 20_000  # of the module that torch's guards need, which takes seconds
_READ_ONLY = frozenset({"__globals__", "__closure__", "__self__"})

_watches: weakref.WeakSet[Watch] = weakref.WeakSet()


class Part(enum.Enum):
    """What must be compared to know that an object's facts still hold, given that it is the same object."""

    FIXED = enum.auto()  # nothing
    EMPTY = enum.auto()  # its truth
    DICT = enum.auto()  # its version
    INSTANCE = enum.auto()  # its class


class Route(NamedTuple):
    """How to reach a part from one that was reached before it. A root has no parent."""

    parent: int | None
    step: Term
    part: Part


class Exit(NamedTuple):
    """A value that a part leads to, and that is checked in every call."""

    parent: int
    step: Term


class _Clock:
    """Reads torch's counter by changing a dict of its own."""

    def __init__(self) -> None:
        self._probe: dict[None, object] = {}
        self._stretch = (-2, -2)  # two of the probe's versions, with no other change between. One value, for threads

    def quiet_since(self) -> int:
        """Two calls give the same only if no watched dict has changed between them."""
        start, end = self._stretch
        self._probe[None] = []
        now: int = internals.guards.dict_version(self._probe)
        self._stretch = stretch = (start if now == end + 1 else now, now)
        return stretch[0]


_quiet_since = _Clock().quiet_since


class _Fields:
    """Gives the attributes of an object as items, so that all exits are fetched alike."""

    def __init__(self, owner: object) -> None:
        self._owner = owner

    def __getitem__(self, name: str) -> object:
        return getattr(self._owner, name)


class _Snapshot:
    """Holds instances weakly, and no tensor but through the dicts that the instances hold too.

    Each version is read before anything that it vouches for, so a write by another thread cannot be missed.
    """

    def __init__(self, root: object, routes: list[Route], exits: list[Exit], on_death: Callable[[Any], None]) -> None:
        self._guard, self._versions = internals.guards.RootGuardManager(), internals.guards.RootGuardManager()
        self._unnamed = ("", None, internals.GuardManagerType.GUARD_MANAGER)
        self._managers: dict[int, Any] = {}
        self._subjects: list[Any] = []
        self._dicts: list[Any] = []
        self._empties: list[Any] = []
        self._compared_at = -1
        self._kept: list[Any] = []  # so that nothing else gets their addresses
        objects: list[Any] = []
        for index, (parent, step, part) in enumerate(routes):
            each = _follow(root if parent is None else objects[parent], step)
            objects.append(each)
            is_attributes = type(step) is Attr and step.name == "__dict__"
            if part is Part.INSTANCE:
                manager = self._subject(weakref.ref(each, on_death)).weakref_call_manager(*self._unnamed)
                manager.add_type_match_guard(id(type(each)), [], None)
                self._managers[index] = manager
            elif parent is not None and is_attributes:
                manager = self._manager(parent, objects).get_generic_dict_manager(*self._unnamed)
                manager.add_id_match_guard(id(each), [], None)
            if part is Part.DICT and (each or is_attributes):
                manager = self._versions.list_getitem_manager(len(self._dicts), *self._unnamed)
                manager.add_dict_version_guard(each, [], None)
                self._dicts.append(each)
            if part is Part.EMPTY or (part is Part.DICT and not each):  # `update` keeps an empty dict's version
                self._empties.append(each)
            if parent is not None and type(step) is Attr and not is_attributes and step.name not in _READ_ONLY:
                self._link(self._manager(parent, objects), step.name, each)
                self._kept += [] if part is Part.INSTANCE else [each]
        self.holders = [objects[parent] if type(step) is Item else _Fields(objects[parent]) for parent, step in exits]

    def holds(self) -> bool:
        if (now := _quiet_since()) != self._compared_at:
            if not self._versions.check(self._dicts):
                return False
            self._compared_at = now
        return bool(self._guard.check(self._subjects)) and not any(self._empties)

    def _subject(self, subject: object) -> Any:
        self._subjects.append(subject)
        return self._guard.list_getitem_manager(len(self._subjects) - 1, *self._unnamed)

    def _manager(self, index: int, objects: list[Any]) -> Any:
        if index not in self._managers:
            self._managers[index] = self._subject(objects[index])
        return self._managers[index]

    def _link(self, owner: Any, name: str, expected: object) -> None:
        unnamed = self._unnamed
        manager = owner.code_manager(*unnamed) if name == "__code__" else owner.getattr_manager(name, *unnamed)
        manager.add_id_match_guard(id(expected), [], None)


def _follow(owner: Any, step: Term) -> Any:
    match step:
        case Item(key):
            return owner[key.real]
        case Attr(name):
            return getattr(owner, name)
        case Constant(real):
            return real
    return owner


class _History:
    """How one root has fared."""

    __slots__ = ("calls", "checks_left", "root", "snapshot", "wait")

    def __init__(self, root: weakref.ref[object]) -> None:
        self.root = root
        self.snapshot: _Snapshot | None = None
        self.wait = self.checks_left = _FIRST_WAIT
        self.calls = 0

    def forget(self, _dead: object = None) -> None:
        """Drop the snapshot. If it did not repay its cost, wait longer for the next."""
        if self.snapshot is not None:
            self.snapshot = None
            self.wait = self.checks_left = _FIRST_WAIT if self.calls >= _CALLS_THAT_REPAY else self.wait * 8


class Watch:
    """Checks the parts along `routes`, and gives the values at `exits`. Like models that share a guard share this."""

    def __init__(self, routes: list[Route], exits: list[Exit], order: list[int]) -> None:
        self._routes = routes
        self._exits = exits
        self._keys = [step.key.real if isinstance(step, Item) else step.name for _, step in exits]  # type: ignore[attr-defined]
        self._order = order
        self._histories: dict[int, _History] = {}

    def check(self, root: object, check_in_full: Callable[[object], list[Any]]) -> Sequence[Any]:
        """`check_in_full` raises unless the facts hold, and gives the same values in its own order."""
        history = self._histories.get(id(root))
        if history is not None and (snapshot := history.snapshot) is not None:
            if snapshot.holds():
                history.calls += 1
                return [*map(operator.getitem, snapshot.holders, self._keys)]
            history.forget()
        found = check_in_full(root)
        history = history or self._meet(root)
        history.checks_left -= 1
        if history.checks_left <= (0 if internals.is_dynamo_loaded() else -_CALLS_THAT_REPAY_AN_IMPORT):
            snapshot = _Snapshot(root, self._routes, self._exits, history.forget)
            found = check_in_full(root)  # only now do the facts vouch for what the snapshot saw
            history.snapshot, history.calls = snapshot, 0
            _watches.add(self)
            if _release_cycles not in gc.callbacks:
                gc.callbacks.append(_release_cycles)
        return [*map(found.__getitem__, self._order)]

    def _meet(self, root: object) -> _History:
        histories, key = self._histories, id(root)
        history = histories[key] = _History(weakref.ref(root, lambda _: histories.pop(key).forget()))
        return history

    def forget(self) -> None:
        for history in list(self._histories.values()):
            history.forget()


def _release_cycles(phase: str, info: dict[str, int]) -> None:
    """A dict may lead back to its owner, which a snapshot would then keep from a full collection."""
    if info["generation"] == 2 and phase == "start":
        for watch in list(_watches):
            watch.forget()
