"""A compiled module: another instance of the module's class, with the same `__dict__`."""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

from torch import nn

_ENTRY_POINTS = ("forward", "training_step", "validation_step", "test_step", "predict_step")


class CompiledModule:
    """Comes first among the bases of a compiled module's class."""

    __slots__ = ()
    _orig_mod: nn.Module
    _compiled_call: Callable[..., Any]
    _compiled_methods: dict[str, tuple[object, Callable[..., Any]]]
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

    def __eq__(self, other: object) -> bool:
        """Hooks get the original, and must find what was filed under this."""
        return self._orig_mod == (other._orig_mod if isinstance(other, CompiledModule) else other)

    def __repr__(self) -> str:
        """A lazy original changes its class in its first call."""
        return repr(self._orig_mod) if type(self).__bases__[0] is CompiledModule else super().__repr__()

    def __hash__(self) -> int:
        return hash(self._orig_mod)

    def named_modules(self, memo: Any = None, *args: Any, **kwargs: Any) -> Iterator[tuple[str, nn.Module]]:
        """A parent lists the original, which is what hooks get."""
        is_original = memo is not None and type(self).__bases__[0] is CompiledModule
        lister: Any = self._orig_mod if is_original else super()
        modules: Iterator[tuple[str, nn.Module]] = lister.named_modules(memo, *args, **kwargs)
        return modules

    def _replicate_for_data_parallel(self) -> Any:
        return self._compile(self._orig_mod._replicate_for_data_parallel())

    def __copy__(self) -> Any:
        return self._compile(copy.copy(self._orig_mod))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self._compile(copy.deepcopy(self._orig_mod, memo))

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return self._compile, (self._orig_mod,)


class Replicator:
    """Keeps a replica of a module that is compiled in place from calling the original. No copy gets it."""

    def __init__(self, module: nn.Module, compile_in_place: Callable[[nn.Module], None]) -> None:
        self._module, self._compile_in_place = module, compile_in_place

    def __call__(self) -> nn.Module:
        replica: nn.Module = type(self._module)._replicate_for_data_parallel(self._module)
        self._compile_in_place(replica)
        return replica

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial, (type(self._module)._replicate_for_data_parallel, self._module)


class EntryPoint:
    """A method that training frameworks call directly, and that is compiled too."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, module: CompiledModule | None, cls: type) -> Any:
        if module is None or cls.__bases__[0] is not CompiledModule:
            found = getattr(_original_class(cls), self.name)
            return found if module is None else vars(module).get(self.name) or found.__get__(module)
        method, known = getattr(module._orig_mod, self.name), module._compiled_methods
        if self.name not in known or known[self.name][0] != method:
            known[self.name] = method, module._compile(method)
        return known[self.name][1]

    def __set__(self, module: CompiledModule, method: object) -> None:
        vars(module)[self.name] = method

    def __delete__(self, module: CompiledModule) -> None:
        object.__delattr__(module._orig_mod, self.name)


def _original_class(cls: type) -> Any:
    return cls.__mro__[cls.__mro__.index(CompiledModule) + 1]


@functools.lru_cache(maxsize=256)
def _compiled_class(cls: type) -> type:
    namespace = {
        "__slots__": ("_orig_mod", "_compiled_call", "_compiled_methods", "_compile"),
        "__module__": cls.__module__,
        "__qualname__": cls.__qualname__,
        **{name: EntryPoint() for name in _ENTRY_POINTS if hasattr(cls, name)},
    }
    return type(cls)(cls.__name__, (CompiledModule, cls), namespace)


def compiled_module(module: nn.Module, call: Callable[..., Any], recompile: Callable[[Any], Any]) -> Any:
    cls: Any = type(module)
    compiled: Any = object.__new__(_compiled_class(cls))
    parts = {"_orig_mod": module, "_compiled_call": call, "_compiled_methods": {}, "_compile": recompile}
    for name, value in {"__dict__": vars(module), **parts}.items():
        object.__setattr__(compiled, name, value)
    return compiled
