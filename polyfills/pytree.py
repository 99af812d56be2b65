"""One pytree API over torch's two engines.

The engine is torch's Python one, or its C++ one (optree) if `PYTORCH_USE_CXX_PYTREE` is set, and
is neither empty nor "0", when this module is imported. A spec of either is accepted by both.
"""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import torch.utils._pytree as _python_engine
from torch.utils._pytree import (
    is_namedtuple,
    is_namedtuple_class,
    is_namedtuple_instance,
    is_structseq,
    is_structseq_class,
    is_structseq_instance,
    register_pytree_node,  # registers with both engines, and alone accepts key-path functions
)

from polyfills.treespecs import is_treespec, unflatten_in_either_order

if TYPE_CHECKING or os.environ.get("PYTORCH_USE_CXX_PYTREE", "") in ("", "0"):
    import torch.utils._pytree as _engine
else:
    import torch.utils._cxx_pytree as _engine

__all__ = [
    "PyTreeSpec",
    "all",
    "all_only",
    "any",
    "any_only",
    "flatten",
    "is_namedtuple",
    "is_namedtuple_class",
    "is_namedtuple_instance",
    "is_structseq",
    "is_structseq_class",
    "is_structseq_instance",
    "iter",
    "leaves",
    "map",
    "map_",
    "map_only",
    "map_only_",
    "register_node",
    "register_pytree_node",
    "structure",
    "tree_all",
    "tree_all_only",
    "tree_any",
    "tree_any_only",
    "tree_flatten",
    "tree_iter",
    "tree_leaves",
    "tree_map",
    "tree_map_",
    "tree_map_only",
    "tree_map_only_",
    "tree_structure",
    "tree_unflatten",
    "treespec_dumps",
    "treespec_loads",
    "treespec_pprint",
    "unflatten",
]

PyTreeSpec = _engine.TreeSpec

register_node = register_pytree_node
flatten = tree_flatten = _engine.tree_flatten
iter = tree_iter = _engine.tree_iter
leaves = tree_leaves = _engine.tree_leaves
structure = tree_structure = _engine.tree_structure
map = tree_map = _engine.tree_map
map_ = tree_map_ = _engine.tree_map_
map_only = tree_map_only = _engine.tree_map_only
map_only_ = tree_map_only_ = _engine.tree_map_only_
all = tree_all = _engine.tree_all
any = tree_any = _engine.tree_any
all_only = tree_all_only = _engine.tree_all_only
any_only = tree_any_only = _engine.tree_any_only
treespec_loads = _engine.treespec_loads


def unflatten(treespec: PyTreeSpec, leaves: Iterable[Any]) -> Any:
    """Rebuild a tree. The spec comes first, to suit `functools.partial`; either order works."""
    return unflatten_in_either_order(treespec, leaves)


def tree_unflatten(leaves: Iterable[Any], treespec: PyTreeSpec) -> Any:
    """Rebuild a tree. The leaves come first, as in torch; either order works."""
    return unflatten_in_either_order(treespec, leaves)


def treespec_dumps(treespec: PyTreeSpec, protocol: int | None = None) -> str:
    """Serialize a spec as JSON that `treespec_loads` reads under either engine."""
    serialized: str = _engine_of(treespec).treespec_dumps(treespec, protocol)
    return serialized


def treespec_pprint(treespec: PyTreeSpec) -> str:
    """Show a spec as its tree, with `*` for each leaf."""
    text: str = _engine_of(treespec).treespec_pprint(treespec)
    return text


def _engine_of(treespec: object) -> Any:
    if isinstance(treespec, _python_engine.TreeSpec):
        return _python_engine
    if not is_treespec(treespec):
        raise TypeError(f"Expected a PyTreeSpec, got {type(treespec)}.")
    import torch.utils._cxx_pytree as cxx_engine  # here, because it imports optree

    return cxx_engine
