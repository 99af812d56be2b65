"""Every private name of torch that the tracer calls. Rules that are keyed on private names spell those themselves."""

import contextlib
import importlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch._guards
import torch.utils._pytree as pytree
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import OperatorBase, OpOverload, OpOverloadPacket
from torch._ops import _OpNamespace as OpNamespace
from torch._subclasses import fake_tensor
from torch.fx._lazy_graph_module import _LazyGraphModule as LazyGraphModule
from torch.utils._device import DeviceContext
from torch.utils._device import _device_constructors as device_constructors
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._python_dispatch import _disable_current_modes as without_dispatch_modes

_C: Any = torch._C

TensorBase = torch._C.TensorBase
functions = _C._VariableFunctions
_operation_namespaces = (functions, _C._nn, _C._fft, _C._linalg, _C._special)
guards = _C._dynamo.guards
functorch = _C._functorch
check = torch._check
assert_async = torch._assert_async
copy_each = torch._foreach_copy_
data_of = _C._autograd._get_data_attr
disabled_torch_function = _C._disabled_torch_function_impl
NEED_VALUES = (fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException)

# Autograd
DelayedError = _C._functions.DelayedError
keeps_graph = _C._autograd._get_current_graph_task_keep_graph
push_saved_tensor_hooks = _C._autograd._push_saved_tensors_default_hooks
pop_saved_tensor_hooks = _C._autograd._pop_saved_tensors_default_hooks
top_saved_tensor_hooks = _C._autograd._top_saved_tensors_default_hooks
allows_saved_tensor_hooks = _C._autograd._saved_tensors_hooks_is_enabled
exit_dual_level = _C._exit_dual_level

# Modes
DisableAutocast = _C._DisableAutocast
DisableFuncTorch = _C._DisableFuncTorch
DisableTorchFunction = _C.DisableTorchFunction
EnableTorchFunction = _C._EnableTorchFunction
InferenceMode = _C._InferenceMode
PreserveDispatchKeys = _C._PreserveDispatchKeyGuard
are_transforms_active = _C._are_functorch_transforms_active
is_any_autocast_enabled = _C._is_any_autocast_enabled
is_jit_tracing = _C._is_tracing
is_profiling = _C._autograd._profiler_enabled
enable_profiler_ranges = _C._autograd._enable_record_function
dispatch_depth = _C._len_torch_dispatch_stack
push_dispatch_mode = _C._push_on_torch_dispatch_stack
pop_dispatch_mode = _C._pop_torch_dispatch_stack
function_mode_depth = _C._len_torch_function_stack
function_modes: Callable[[], list[Any]] = torch.overrides._get_current_function_mode_stack
set_grad_enabled = _C._set_grad_enabled
set_default_dtype = _C._set_default_dtype
set_forward_grad_enabled = _C._set_fwd_grad_enabled
is_forward_grad_enabled = _C._is_fwd_grad_enabled


def is_operation(function: Any) -> bool:
    return any(getattr(namespace, function.__name__, None) is function for namespace in _operation_namespaces)


def active_data_parallel() -> Any:
    return torch.nn.parallel.DistributedDataParallel._get_active_ddp_module()


def pose_as_dynamos(module: Any) -> None:
    """Only then does AOTAutograd read which inputs are marked as static."""
    module.meta["dynamo_compile_id"], module._param_name_to_source = None, {}
    for node in module.graph.find_nodes(op="placeholder"):
        node._dynamo_source = None


def enabled_overrides() -> tuple[bool, bool]:
    """Whether the `__torch_function__` of classes is, and that of modes."""
    return _C._is_torch_function_enabled(), not _C._is_torch_function_all_disabled()


@contextlib.contextmanager
def without_function_modes() -> Iterator[None]:
    modes = [_C._pop_torch_function_stack() for _ in range(function_mode_depth())]
    try:
        yield
    finally:
        for mode in reversed(modes):
            _C._push_on_torch_function_stack(mode)


ATTENTION_SWITCHES = {
    _C._set_sdp_use_flash: _C._get_flash_sdp_enabled,
    _C._set_sdp_use_math: _C._get_math_sdp_enabled,
    _C._set_sdp_use_mem_efficient: _C._get_mem_efficient_sdp_enabled,
    _C._set_sdp_use_cudnn: _C._get_cudnn_sdp_enabled,
    _C._set_sdp_use_overrideable: _C._get_overrideable_sdp_enabled,
}


def current_gpu() -> int:
    return torch.cuda.current_device()


def set_gpu(index: int) -> None:
    torch.cuda.set_device(index)


SWITCHES = {
    set_grad_enabled: torch.is_grad_enabled,
    torch.set_autocast_enabled: torch.is_autocast_enabled,
    torch.set_autocast_dtype: torch.get_autocast_dtype,
    torch.set_autocast_cache_enabled: torch.is_autocast_cache_enabled,
    set_default_dtype: torch.get_default_dtype,
    set_forward_grad_enabled: is_forward_grad_enabled,
    functorch.set_inplace_requires_grad_allowed: functorch.get_inplace_requires_grad_allowed,
    **ATTENTION_SWITCHES,
    set_gpu: current_gpu,
}
"""Each setter of a thread-local mode with its getter. The setter takes the getter's arguments, and then the setting."""

# Backends
TracingContext = torch._guards.TracingContext
tracing = torch._guards.tracing


@contextlib.contextmanager
def in_context(context: TracingContext) -> Iterator[None]:
    """As `tracing`, without its look at the fake mode."""
    outer, torch._guards._TLS.tracing_context = TracingContext.try_get(), context
    try:
        yield
    finally:
        torch._guards._TLS.tracing_context = outer


InductorWrapper = torch._TorchCompileInductorWrapper
BackendWrapper = torch._TorchCompileWrapper

LATE_NAMES = {
    "GuardManagerType": "torch._dynamo.guards",
    "ModIndex": "torch._dynamo._trace_wrapped_higher_order_op",
    "TransformGetItemToIndex": "torch._dynamo._trace_wrapped_higher_order_op",
    "_stance": "torch._dynamo.eval_frame",
    "backend_registry": "torch._dynamo.backends.registry:",
    "GenerationTracker": "torch._dynamo.mutation_guard",
    "reset_cudagraph_trees": "torch._inductor.cudagraph_trees",
    "ShapeEnv": "torch.fx.experimental.symbolic_shapes",
    "SYMPY_INTERP": "torch.fx.experimental.symbolic_shapes",
    "LocalSource": "torch._dynamo.source",
    "PythonPrinter": "torch.utils._sympy.printers",
    "PythonReferenceAnalysis": "torch.utils._sympy.reference",
    "sympy_interp": "torch.utils._sympy.interp",
    "compile_fx": "torch._inductor.compile_fx",
    "compile_fx_inner": "torch._inductor.compile_fx",
    "select_decomp_table": "torch._inductor.decomposition",
    "inductor_config": "torch._inductor.config:",
    "functorch_config": "torch._functorch.config:",
    "trace_rules": "torch._dynamo.trace_rules:",
}
"""Those that take seconds to import, each with its module. A colon stands for the module itself."""
CONFIGS = ("inductor_config", "functorch_config")


class _Late:
    def __getattr__(self, name: str) -> Any:
        module = importlib.import_module(LATE_NAMES[name].removesuffix(":"))
        return module if LATE_NAMES[name].endswith(":") else getattr(module, name)


late = _Late()


def changed_settings(name: str) -> dict[str, Any]:
    """Those of one of CONFIGS that differ from their defaults."""
    if not is_loaded(name):
        return {}
    config = getattr(late, name)
    return {key: value for key, value in config.get_config_copy().items() if value != config._config[key].default}


def is_loaded(name: str) -> bool:
    """Whether `late` can give `name` at once."""
    return LATE_NAMES[name].removesuffix(":") in sys.modules
