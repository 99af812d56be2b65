"""Like work on each of many tensors, whatever their shapes and however many loops the program spreads it over.

The operations that are linked through tensors are one leaf's work. What all leaves share links nothing: a learning
rate, a running total, or a global norm, which also divides the work into what comes before it and what comes after.
"""

import collections

from torch import fx

from tracer.backend.units import Section, Unit, Units

_MANY = 16  # leaves
_FEWEST_ALIKE = 3


def mark_leaves(units: Units) -> None:
    alike: dict[object, list[list[Unit]]] = {}
    work, gatherers = _work_of_leaves(units)
    for members in work if len(work) >= _MANY else ():
        # A node of autograd for each leaf would be slow.
        if not any(unit.feeds for unit in members) and not all(unit.is_view for unit in members):
            alike.setdefault(tuple([_kind(units, unit) for unit in members]), []).append(members)
    groups = [group for group in alike.values() if len(group) >= _FEWEST_ALIKE]
    if sum(map(len, groups)) < _MANY:
        return
    metas = units.graph.notes.metas
    for group in groups:
        shapes = {tuple([metas.get(node) for unit in members for node in unit.reads]) for members in group}
        for members in group:
            section = Section(f"it is the work on one of {len(group)} like leaves", has_many_shapes=len(shapes) > 1)
            for unit in members:
                unit.section = section
    for unit in gatherers:
        unit.unfused = unit.unfused or "it takes a tensor from each of many leaves"


def _work_of_leaves(units: Units) -> tuple[list[list[Unit]], list[Unit]]:
    """Also gives the units that read from many."""
    readers = collections.Counter(units.base_of(node) for unit in units.list for node in set(unit.reads))
    leaders: dict[Unit, Unit] = {}
    owners: dict[fx.Node, Unit] = {}  # of the tensors that this phase has touched
    gathered: dict[Unit, int] = {}  # about how many inputs each depends on
    gatherers = []

    def leader(unit: Unit) -> Unit:
        while leaders[unit] is not unit:
            leaders[unit] = unit = leaders[leaders[unit]]
        return unit

    for unit in units.list:
        counts = [gathered[units.maker[node]] if node in units.maker else 1 for node in unit.reads]
        gathered[unit] = min(_MANY, sum(counts))
        if unit.is_barrier or (gathered[unit] == _MANY and any(readers[node] >= _MANY for node in unit.nodes)):
            owners.clear()
        elif len(unit.reads) >= _MANY:
            gatherers.append(unit)
        elif not unit.unfused:
            leaders[unit] = unit
            for base in map(units.base_of, (*unit.reads, *unit.nodes)):
                if readers[base] < _MANY and not _is_carried(units, unit, base):
                    leaders[leader(unit)] = leader(owners.setdefault(base, unit))
    work: dict[Unit, list[Unit]] = {}
    for unit in leaders:
        work.setdefault(leader(unit), []).append(unit)
    return [*work.values()], gatherers


def _is_carried(units: Units, unit: Unit, node: fx.Node) -> bool:
    """Whether `node` is a total that the same instruction made, on its last trip round a loop."""
    maker = units.maker.get(node)
    if maker is None or maker is unit or node not in units.graph.notes.metas or units.graph.notes.metas[node].shape:
        return False
    first, second = maker.ops[0], unit.ops[0]
    return first.pc == second.pc and first.activation.routine is second.activation.routine


def _kind(units: Units, unit: Unit) -> object:
    metas, node = units.graph.notes.metas, unit.nodes[0]

    def outline(operand: fx.Node) -> object:
        meta = metas.get(operand)
        return meta and (meta.dtype, meta.device, [type(size) is int and size < 2 for size in meta.shape])

    return node.target, len(unit.nodes), repr(fx.map_arg((node.args, node.kwargs), outline))  # type: ignore[arg-type]
