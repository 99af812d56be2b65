"""Keeps Inductor's finished CPU kernels on disk, in a form that runs without importing Inductor.

A file holds the code of the generated functions and a recipe for each global that they use. Its name is a hash of all
that they depend on. A file that is torn or foreign, or whose libraries are gone, is a miss.
"""

import contextlib
import dataclasses
import functools
import getpass
import hashlib
import importlib
import importlib.util
import io
import logging
import marshal
import os
import pickle
import string
import sys
import tempfile
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from tracer import internals
from tracer.backend.batching import load_kernel
from tracer.backend.inductor import Direct
from tracer.backend.signatures import Signature
from tracer.backend.templates import Key
from tracer.graph.symbols import check_of

_log = logging.getLogger("tracer")
_SETTINGS = ("TORCHINDUCTOR_", "INDUCTOR_", "ATEN_CPU_CAPABILITY", "CXX")
_NOT_SETTINGS = ("TORCHINDUCTOR_CACHE_DIR", "TORCHINDUCTOR_COMPILE_THREADS")
_DISABLING = ("TORCHINDUCTOR_FORCE_DISABLE_CACHES", "TORCH_COMPILE_FORCE_DISABLE_CACHES", "TORCH_COMPILE_DEBUG")
_DIGEST_BYTES = hashlib.sha256().digest_size


@functools.cache
def _installation() -> str:
    ours = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    theirs = (torch.__version__, torch.version.git_version, torch.__file__, os.stat(torch.__file__).st_mtime_ns)
    processor = sorted(torch.cpu.get_capabilities().items())
    return repr((hashlib.sha256(b"".join(ours)).hexdigest(), theirs, sys.version, processor))


def _settings() -> str | None:
    """What the user has told Inductor. None if that rules a cache out."""
    changed = sorted(internals.changed_settings())
    changed = [(key, value) for key, value in changed if key != "compile_threads"]
    is_off = any(os.environ.get(name) == "1" for name in _DISABLING) or torch.compiler.config.force_disable_caches
    if is_off or any(key.endswith(("graph_cache", "_caches")) or not _is_plain(value) for key, value in changed):
        return None
    variables = [item for item in os.environ.items() if item[0].startswith(_SETTINGS) and item[0] not in _NOT_SETTINGS]
    return repr((changed, sorted(variables)))


def _is_plain(setting: object) -> bool:
    return isinstance(setting, bool | int | float | str | None)


def _directory() -> Path:
    default = Path(tempfile.gettempdir(), f"torchinductor_{getpass.getuser()}")
    return Path(os.environ.get("TORCHINDUCTOR_CACHE_DIR", default), "polytrace")


class Shelf:
    """The kernels of one template and signature, each under its assumptions about sizes."""

    def __init__(self, key: Key, signature: Signature, options: dict[str, Any]) -> None:
        self._folder: Path | None = None
        is_on_cpu = all(tensor is None or tensor.device.type == "cpu" for tensor in signature.tensors)
        is_plain = all(map(_is_plain, options.values()))
        if is_on_cpu and is_plain and not key.objects and "device(type='cuda'" not in key.text:
            with contextlib.suppress(OSError, KeyError):  # a user with no name
                if (settings := _settings()) is not None:
                    text = repr((_installation(), settings, key, signature, sorted(options.items())))
                    self._folder = _directory() / hashlib.sha256(text.encode()).hexdigest()

    def find(self, values: list[int]) -> tuple[Direct, str] | None:
        for direct, assumed in self._entries():
            if not values or check_of(assumed, len(values))(*values):
                return direct, assumed
        return None

    def _entries(self) -> Iterator[tuple[Direct, str]]:
        for path in sorted(self._folder.glob("*.kernel")) if self._folder else ():
            try:
                content = path.read_bytes()
                if content[:_DIGEST_BYTES] == self._digest(content[_DIGEST_BYTES:]):
                    yield pickle.loads(content[_DIGEST_BYTES:])
            except Exception as error:
                _log.info("%s is not used: %r", path, error)

    def _digest(self, payload: bytes) -> bytes:
        assert self._folder is not None
        return hashlib.sha256(self._folder.name.encode() + payload).digest()

    def keep(self, direct: Direct, assumed: str) -> None:
        if self._folder is None:
            return
        try:
            is_pending = isinstance(direct.call_backward, functools.partial)
            stream = io.BytesIO()
            finished = dataclasses.replace(direct, call_backward=None if is_pending else direct.call_backward)
            _Pickler(stream).dump((finished, assumed))
            self._folder.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as file:
                file.write(self._digest(stream.getvalue()) + stream.getvalue())
            os.replace(file.name, self._folder / f"{hashlib.sha256(assumed.encode()).hexdigest()[:16]}.kernel")
        except Exception as error:
            _log.info("a kernel is not kept on disk: %r", error)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        function = getattr(value, "__func__", value)
        is_call = isinstance(function, types.FunctionType) and function.__name__ == "call"
        if is_call and "Runner" in function.__globals__:
            return _reduce_call(function, function is not value)
        if isinstance(value, internals.OpNamespace):
            return _operators, (value.name,)
        if isinstance(value, types.ModuleType):
            return importlib.import_module, (value.__name__,)
        if isinstance(value, types.BuiltinFunctionType):
            if getattr(internals.guards, name := value.__name__, None) is value:
                return _of_guards, (name,)
            if name.rstrip(string.digits) == "kernel":
                library: Any = value.__self__
                return load_kernel, (library.__name__, library.__file__)
        return NotImplemented


def _reduce_call(call: types.FunctionType, is_method: bool) -> tuple[Callable[..., object], tuple[object, ...]]:
    names = call.__code__.co_names
    used = {name: call.__globals__[name] for name in names if name in call.__globals__}
    if "partitions" in names:
        raise TypeError("it is in several parts")
    if (externs := used.get("extern_kernels")) is not None:
        used["extern_kernels"] = types.SimpleNamespace(**{n: getattr(externs, n) for n in names if hasattr(externs, n)})
    needs_inductor = any("inductor" in name or name in ("prims", "onednn") for name in names)
    return _make_call, (marshal.dumps(call.__code__), used, is_method, needs_inductor)


def _make_call(code: bytes, namespace: dict[str, object], is_method: bool, needs_inductor: bool) -> object:
    if needs_inductor:
        assert internals.compile_fx  # whose import defines some operators
    call = types.FunctionType(marshal.loads(code), namespace)
    return types.MethodType(call, _make_call) if is_method else call


def _operators(namespace: str) -> object:
    return getattr(torch.ops, namespace)


def _of_guards(name: str) -> object:
    return getattr(internals.guards, name)
