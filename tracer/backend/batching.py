"""Gives the C++ compiler several of Inductor's kernels at once, since it takes longer to start than to compile one."""

import contextlib
import functools
import importlib.util
import os
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
lazy from unittest import mock

from tracer import internals

_ONE_FUNCTION = re.compile(r'\s*(#include <\S+>)\s*extern "C"\s+void\s+kernel(\((?:(?!#include|#define).)*)', re.DOTALL)


class _Pending(NamedTuple):
    types: list[str]
    parts: re.Match[str]


@contextlib.contextmanager
def batched() -> Iterator[None]:
    """For the modules that Inductor loads in this thread. There is a batch for each worker that it may use."""
    cls, thread = internals.async_compile.AsyncCompile, threading.get_ident()
    compile_alone, wait = cls.cpp_pybinding, cls.wait

    def defer(compiler: Any, types: list[str], source: str) -> object:
        parts = _ONE_FUNCTION.fullmatch(source) if threading.get_ident() == thread else None
        return _Pending(types, parts) if parts else compile_alone(compiler, types, source)

    def finish(compiler: Any, scope: dict[str, Any]) -> None:
        pending = [name for name, each in scope.items() if type(each) is _Pending]
        count = min(internals.async_compile.get_compile_threads(), len(pending))
        batches = [pending[start::count] for start in range(count)]
        builds = [_build([scope[name] for name in names], compiler.submit if count > 1 else None) for names in batches]
        for names, build in zip(batches, builds, strict=True):
            library = build().__self__
            for index, name in enumerate(names):
                scope[name] = load_kernel(f"{library.__name__}{index or ''}", library.__file__)
        wait(compiler, scope)

    with mock.patch.multiple(cls, cpp_pybinding=defer, wait=finish):
        yield


def _build(kernels: list[_Pending], submit: Callable[..., Any] | None) -> Any:
    """One library, which is a Python module of another name for each kernel."""
    cache, (first, *others) = internals.CppBindings, kernels
    lines = [first.parts[1], *re.findall("#include <.+>", cache.suffix_template)]  # before any namespace
    for index, (types, parts) in enumerate(others, 1):
        name = f"kernel{index}"
        args = ", ".join(f"parse_arg<{each.removeprefix('const ')}>(args, {at})" for at, each in enumerate(types))
        call = cache.call_entry_function.replace("kernel", name).format(args)
        fields = {"arg_len": len(types), "call_entry_func": call, "entry_func": name, "extra_parse_arg": ""}
        lines.append(f"namespace of_{name} {{\nstatic void {name}{parts[2]}{cache.suffix_template.format(**fields)}}}")
    return cache.load_pybinding_async(first.types, "\n".join([*lines, first.parts[0]]), submit_fn=submit)


@functools.cache
def load_kernel(name: str, path: str) -> object:
    """Needs no import of Inductor."""
    address = internals.guards._torchinductor_pyobject_tensor_data_ptr
    os.environ["_TORCHINDUCTOR_PYOBJECT_TENSOR_DATA_PTR"] = str(address)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    return getattr(importlib.util.module_from_spec(spec), name.rpartition(".")[2])
