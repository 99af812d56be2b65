"""Recognises the treespecs of both pytree engines, and imports neither."""

import sys
from typing import Any


def is_treespec(obj: object) -> bool:
    """Whether `obj` is an optree `PyTreeSpec` or the `TreeSpec` of torch's Python engine."""
    # No spec can exist of an engine that has not been imported.
    optree = sys.modules.get("optree")
    if optree is not None and isinstance(obj, optree.PyTreeSpec):
        return True
    python_engine = sys.modules.get("torch.utils._pytree")
    return python_engine is not None and isinstance(obj, python_engine.TreeSpec)


def unflatten_in_either_order(treespec: Any, leaves: Any) -> Any:
    """Rebuild a tree from a spec and its leaves, though the caller may have swapped the two."""
    if is_treespec(treespec):
        return treespec.unflatten(leaves)
    if is_treespec(leaves):
        return leaves.unflatten(treespec)
    raise TypeError(f"Expected a PyTreeSpec and its leaves, in either order, got {type(treespec)} and {type(leaves)}.")
