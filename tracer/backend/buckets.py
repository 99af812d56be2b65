"""Cuts a graph where DistributedDataParallel's buckets end, so that all-reduce overlaps the backward pass."""

import torch

from tracer import internals
from tracer.backend.units import Section, Units


def mark_buckets(units: Units) -> None:
    active = internals.active_data_parallel()
    if active is None:
        return
    sizes = {it.node: it.example.nbytes for it in units.graph.arguments if isinstance(it.example, torch.nn.Parameter)}
    section, filled, limit = None, 0, min(active.bucket_bytes_cap, 1 << 20)  # its first bucket is small
    for unit in reversed(units.list):
        if filled >= limit and not sizes.keys().isdisjoint(unit.gradient_sources):
            section, filled, limit = Section("a bucket of gradients is complete here"), 0, active.bucket_bytes_cap
        filled += sum([sizes.pop(node, 0) for node in unit.gradient_sources])
        unit.section = unit.section or section
