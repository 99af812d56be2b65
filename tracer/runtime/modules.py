"""A compiled module: another instance of the module's class, with the same `__dict__`."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any

from torch import nn


class CompiledModule:
    """Comes first among the bases of a compiled module's class."""

    __slots__ = ()
    _orig_mod: nn.Module
    _compiled_call: Callable[..., Any]
    _compile: Callable[[Any], Any]

    def __init_subclass__(cls) -> None:
        """Keeps the class out of any registry of subclasses that the module's bases have."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._compiled_call(*args, **kwargs)

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Any:
        """Code that calls `type(self)(...)`, as slicing does, gets a plain module."""
        return _original_class(cls)(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._orig_mod, name)  # whose class may have gained attributes since

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "__class__":  # as a parametrization does. The original lacks what the new class adds.
            call = functools.partial(_original_class(value).__call__, self)
            object.__setattr__(self, "_compiled_call", self._compile(call))

    def __copy__(self) -> Any:
        return self._compile(copy.copy(self._orig_mod))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self._compile(copy.deepcopy(self._orig_mod, memo))

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return self._compile, (self._orig_mod,)


def _original_class(cls: type) -> Any:
    return cls.__mro__[cls.__mro__.index(CompiledModule) + 1]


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
