"""Limits and switches. Assign to a field of `tracer.config` to change it for later captures."""

import dataclasses


@dataclasses.dataclass(slots=True)
class Config:
    max_steps: int = 2_000_000
    """Calls, operators and jumps that one capture may interpret."""

    max_graph_nodes: int = 200_000
    """Nodes in one graph."""

    max_recompiles: int = 8
    """Captures of one function from its start."""

    max_resume_recompiles: int = 32
    """Captures from one graph break. A break in a loop sees every trip, so it gets more."""

    max_breaks: int = 1024
    """Distinct places, counting the calls that lead to them, at which one function breaks."""

    fold: bool = True
    """Whether a polyfilled call may be folded through its original, or must be inlined."""


config = Config()
