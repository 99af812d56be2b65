"""Facts that two outside objects are not the same one, for those where it would matter.

A capture gives each real object one value. In a later call, two that were apart may be one, and
then a write to either would show through the other.
"""

from __future__ import annotations

from tracer.heap.heap import Heap
from tracer.heap.values import MISSING, Obj


def expect_distinct(heap: Heap) -> None:
    if heap.written:
        _note_possible_aliases(heap)
    if len(heap.compared) > 1:
        names = ", ".join([heap.gate.name_aside(source) for source in heap.compared.values()])
        heap.gate.expect(f"len({{*map(id, ({names}))}})", "==", str(len(heap.compared)))


def _note_possible_aliases(heap: Heap) -> None:
    for source in heap.unread_empties:
        if isinstance(empty := heap.force(source), Obj):
            heap.measured.add(empty)
    classes = {id(target.cls) for target in heap.written}
    keys = {
        args[0] if method == "__setitem__" and type(args[0]) is str else MISSING
        for target in heap.written
        if target.journal is not None and issubclass(target.cls, dict)
        for method, args in target.journal.entries.values()
    }

    def would_see_writes(each: Obj) -> bool:
        if each.journal is not None or each in heap.measured or not issubclass(each.cls, dict):
            return True
        return each.known is not None and (MISSING in keys or not keys.isdisjoint(each.known))

    for each in heap.objects.values():
        if id(each.cls) in classes and would_see_writes(each):
            heap.note_identity(each)
