"""Facts that two outside objects are not the same one, for those where it would matter.

A capture gives each real object one value. In a later call, two that were apart may be one, and
then a write to either would show through the other.
"""

from tracer.facts.inputs import Input, address
from tracer.heap.journal import Journal
from tracer.heap.outside import Outside
from tracer.heap.values import MISSING, Obj


class Aliasing:
    def __init__(self, outside: Outside, journal: Journal) -> None:
        self._outside = outside
        self._written = journal.written
        self.measured: set[Obj] = set()  # containers whose length or keys were read
        self.unread_empties: list[Input] = []

    def file_facts(self) -> None:
        if self._written:
            self._note_possible_aliases()
        self._outside.gate.expect_distinct()

    def _note_possible_aliases(self) -> None:
        outside = self._outside
        self.measured.update(each for each in map(outside.force, self.unread_empties) if isinstance(each, Obj))
        classes = {address(target.cls) for target in self._written}
        keys = {
            args[0] if method == "__setitem__" and type(args[0]) is str else MISSING
            for target in self._written
            if target.writes is not None and issubclass(target.cls, dict)
            for method, args in target.writes.entries.values()
        }

        def would_see_writes(each: Obj) -> bool:
            if each.writes is not None or each in self.measured or not issubclass(each.cls, dict):
                return True
            return each.items_seen is not None and (MISSING in keys or not keys.isdisjoint(each.items_seen))

        for each in outside.objects:
            if address(each.cls) in classes and would_see_writes(each):
                outside.note_identity(each)
