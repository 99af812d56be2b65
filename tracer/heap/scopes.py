"""What one call looked at, for those that are traced at one time and would really run at another."""

from __future__ import annotations

from typing import NamedTuple

from tracer.heap.values import Obj, Value


class Read(NamedTuple):
    owner: Obj
    key: Value  # the name of a field, the key of an item, or MISSING for the container as a whole


class ReadScope(NamedTuple):
    reads: list[Read]
    first_probe: int  # how many probes of the process the gate had made before it
    outer: ReadScope | None
