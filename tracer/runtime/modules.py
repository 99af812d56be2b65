"""A compiled module: another instance of the module's class, with the same `__dict__`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from torch import nn


class CompiledModule:
    """Comes first among the bases of a compiled module's class."""

    __slots__ = ()
    _orig_mod: nn.Module
    _compiled_call: Callable[..., Any]
    _compile: Callable[[nn.Module], nn.Module]

    def __init_subclass__(cls) -> None:
        """Keeps the class out of any registry of subclasses that the module's bases have."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._compiled_call(*args, **kwargs)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return self._compile, (self._orig_mod,)

    __deepcopy__ = __copy__ = None


@functools.lru_cache(maxsize=256)
def _compiled_class(cls: type) -> type:
    namespace = {
        "__slots__": ("_orig_mod", "_compiled_call", "_compile"),
        "__module__": cls.__module__,
        "__qualname__": cls.__qualname__,
    }
    return type(cls)(cls.__name__, (CompiledModule, cls), namespace)


def compiled_module(module: nn.Module, call: Callable[..., Any], recompile: Callable[[nn.Module], nn.Module]) -> Any:
    cls: Any = type(module)
    compiled: Any = object.__new__(_compiled_class(cls))
    parts = {"__dict__": vars(module), "_orig_mod": module, "_compiled_call": call, "_compile": recompile}
    for name, value in parts.items():
        object.__setattr__(compiled, name, value)
    return compiled
