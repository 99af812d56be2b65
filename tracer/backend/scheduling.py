"""Decides where a graph is cut, and in what order its parts run.

All the operations of a piece feed the same set of tensors that get gradients from outside. So autograd, which joins
the pieces, runs the backward pass of each either whole or not at all, just as it would have run those operations'.
"""

import heapq
from collections.abc import Hashable, Iterable, Iterator

from tracer.backend.units import Unit, Units
from tracer.graph.writes import MOST_BYTES_TO_COPY


def schedule(units: Units) -> list[list[Unit]]:
    """Groups of units, in the order in which they run. An unfused unit is alone in its group."""
    colours = _colours(units)
    members: dict[Hashable, list[Unit]] = {}
    followers: dict[Unit, list[Unit]] = {unit: [] for unit in units.list}
    waiting = dict.fromkeys(colours.values(), 0)  # for how many units of other colours
    for unit in units.list:
        members.setdefault(colours[unit], []).append(unit)
        for earlier in unit.after:
            if colours[earlier] != colours[unit]:
                followers[earlier].append(unit)
                waiting[colours[unit]] += 1
    ready = [members[colour][0].index for colour, count in waiting.items() if not count]
    heapq.heapify(ready)
    done: set[Unit] = set()
    groups = []
    for earliest in units.list:
        while earliest not in done:
            colour = colours[units.list[heapq.heappop(ready)] if ready else earliest]
            group = []
            for unit in members[colour]:  # all of them, unless colours wait for each other
                if not waiting[colour] or all(each in done or each is unit for each in unit.after):
                    done.add(unit)
                    group.append(unit)
            members[colour] = [unit for unit in members[colour] if unit not in done]
            groups.append(group)
            for follower in [each for unit in group for each in followers[unit]]:
                waiting[colours[follower]] -= 1
                if not waiting[colours[follower]]:
                    heapq.heappush(ready, members[colours[follower]][0].index)
    return groups


def _colours(units: Units) -> dict[Unit, Hashable]:
    """Units of one colour may be fused. One that gets no gradient joins a neighbour."""
    feeds = {unit: unit.feeds for unit in units.list if unit.feeds and not unit.unfused}

    def neighbours(unit: Unit) -> Iterator[Unit]:
        return (each for each in unit.sources if each.section == unit.section and not each.unfused)

    def spread_to_sources() -> None:
        chosen: dict[Unit, int] = {}
        for unit in reversed(units.list):
            if unit in chosen:
                feeds.setdefault(unit, chosen[unit])
            for source in neighbours(unit) if unit in feeds else ():  # what feeds the most must run the earliest
                chosen[source] = max(feeds[unit], chosen.get(source, 0), key=int.bit_count)

    if feeds:
        spread_to_sources()
        for unit in units.list:
            inherited = [each for each in neighbours(unit) if each in feeds]
            if inherited and unit not in feeds and not unit.unfused:
                feeds[unit] = feeds[max(inherited, key=lambda each: each.index)]
        spread_to_sources()
    late = set(_large_writes_after_failures(units))
    colours: dict[Hashable, int] = {}
    keys = {unit: unit if unit.unfused else (unit.section, feeds.get(unit, 0), unit in late) for unit in units.list}
    return {unit: colours.setdefault(key, len(colours)) for unit, key in keys.items()}


def _large_writes_after_failures(units: Units) -> Iterable[Unit]:
    """A backend could do these before it meets the error, and they are too large to copy against that."""
    last = max([unit.index for unit in units.list if unit.can_fail], default=len(units.list))
    metas, late = units.graph.notes.metas, set[Unit]()
    for unit in units.list[last + 1 :]:
        bases = [base for base in map(units.base_of, unit.writes) if base.op == "placeholder"]
        if any(metas[base].nbytes > MOST_BYTES_TO_COPY for base in bases) or not late.isdisjoint(unit.after):
            late.add(unit)
    return units.list[last + 1 :] if late else ()
