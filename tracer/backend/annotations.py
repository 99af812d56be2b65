"""What backends, profilers and other frontends look for on the nodes of a graph."""

from __future__ import annotations

from tracer.graph.captured import Graph
from tracer.graph.fakes import make_fake


def annotate(graph: Graph) -> None:
    mode = graph.fake_mode()
    for node, meta in graph.notes.metas.items():
        if not meta.has_data_sizes:
            if not meta.fakes:
                meta.fakes.append(make_fake(mode, meta))
            node.meta["example_value"] = meta.fakes[0]
