"""Imports, which are reads of `sys.modules` once the module is loaded."""

import builtins
import importlib
import importlib.util
import sys

from tracer.errors import Retry, Unsupported
from tracer.heap.values import MISSING, Obj, Value
from tracer.lowering import steps
from tracer.rules.ambient.probes import probe
from tracer.rules.defining import function_rule, rule
from tracer.space.space import Space


def _module(space: Space, name: str) -> Value:
    found = space.get_key(space.as_object(space.gate.constant_input(sys.modules, "sys.modules")), name)
    if found is not MISSING:
        return space.force(found)
    if not space.fullgraph:
        raise Unsupported(f"`{name}` is imported for the first time")
    if not space.gate.probe(_can_be_found, top := name.partition(".")[0]):
        raise space.error(ModuleNotFoundError, f"No module named {top!r}", name=top)
    space.native(importlib.import_module, name)
    raise Retry


def _can_be_found(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


@rule(steps.import_module)
def _import(space: Space, level: int, names: tuple[str, ...] | None, name: str, scope: steps.Scope) -> Value:
    importer = space.force(space.load_global(scope, "__import__"))
    if importer is not builtins.__import__ or isinstance(importer, Obj):
        raise Unsupported("`__import__` has been replaced")
    full_name = space.native(importlib.util.resolve_name, "." * level + name, scope.globals.get("__package__"))
    module = _module(space, full_name)
    if not names:
        return _module(space, name.partition(".")[0])
    for each in names if "__path__" in vars(module) else ():
        is_missing = each not in vars(module) and f"{full_name}.{each}" not in sys.modules
        if is_missing and not hasattr(module, each) and importlib.util.find_spec(f"{full_name}.{each}"):
            _module(space, f"{full_name}.{each}")
    return module


@function_rule("importlib", "import_module")
def _import_by_name(space: Space, function: Value, name: Value, package: Value = None) -> Value:
    return _module(space, space.native(importlib.util.resolve_name, space.force(name), space.force(package)))


@function_rule("importlib.util", "find_spec")
@function_rule("importlib.metadata", "version")
@function_rule("inspect", "_shadowed_dict")
def _probe_function(space: Space, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    return probe(space, space.real_object(function), args, kwargs)
