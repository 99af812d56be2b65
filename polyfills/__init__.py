"""Python stand-ins for C code, so that a bytecode tracer can see through it.

Importing this package imports neither torch nor optree.
"""

import importlib
from types import ModuleType

from polyfills.dynamo import install_into_dynamo
from polyfills.registry import Substitution, lookup, scoped_substitutions, substitute_in_graph, substitutions
from polyfills.verification import Keywords, verify

__all__ = [
    "Keywords",
    "Substitution",
    "install_into_dynamo",
    "lookup",
    "scoped_substitutions",
    "substitute_in_graph",
    "substitutions",
    "verify",
]


def __getattr__(name: str) -> ModuleType:
    if name == "pytree":  # on demand, because it imports torch
        return importlib.import_module("polyfills.pytree")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
