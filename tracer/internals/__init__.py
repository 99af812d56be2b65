"""Every private name of torch that the tracer calls. Rules that are keyed on private names spell those themselves."""

import contextlib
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

# These take seconds to import.
lazy from torch._dynamo import trace_rules
lazy from torch._dynamo._trace_wrapped_higher_order_op import ModIndex, TransformGetItemToIndex
lazy from torch._dynamo.backends import registry as backend_registry
lazy from torch._dynamo.guards import GuardManagerType
lazy from torch._dynamo.mutation_guard import GenerationTracker
lazy from torch._dynamo.source import LocalSource
lazy from torch._functorch import config as functorch_config
lazy from torch._functorch._aot_autograd.utils import make_boxed_func
lazy from torch._inductor import async_compile, compile_fx, cudagraph_trees
lazy from torch._inductor import config as inductor_config
lazy from torch._inductor.codecache import CppPythonBindingsCodeCache as CppBindings
lazy from torch._inductor.decomposition import select_decomp_table
lazy from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP, DimDynamic, ShapeEnv
lazy from torch.nested._internal.nested_int import NestedIntNode
lazy from torch.nested._internal.nested_tensor import _tensor_symint_registry
lazy from torch.utils._sympy.interp import sympy_interp
lazy from torch.utils._sympy.printers import PythonPrinter
lazy from torch.utils._sympy.reference import PythonReferenceAnalysis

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
is_whole_pass: Callable[[], bool] = torch.autograd._is_checkpoint_valid  # which has no `inputs`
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


def has_views(tensor: torch.Tensor) -> bool:
    """Or is one. A view holds a reference to its base."""
    return tensor._is_view() or tensor._use_count() > 1


def is_wanted(node: torch.autograd.graph.Node) -> bool:
    """Whether the present backward pass is after the gradient that goes to `node`."""
    try:
        return bool(_C._will_engine_execute_node(node))
    except RuntimeError:  # for a leaf that `autograd.grad` is asked about
        return True


def has_stale_history(tensor: torch.Tensor) -> bool:
    """A view whose base has gained a history passes for a leaf, until something looks at its own."""
    return tensor._base is not None and tensor._base.grad_fn is not None and torch.ops.aten.is_leaf(tensor)


def as_spare_offsets(offsets: torch.Tensor) -> torch.Tensor:
    """Gives them a ragged size that takes no number from those of the program's jagged tensors."""
    _tensor_symint_registry[offsets] = torch.SymInt(NestedIntNode(-len(offsets), 1))
    return offsets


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


def is_dynamo_loaded() -> bool:
    return "torch._dynamo.guards" in sys.modules


def is_inductor_loaded() -> bool:
    return "torch._inductor.config" in sys.modules


def stance() -> Any:
    return getattr(sys.modules.get("torch._dynamo.eval_frame"), "_stance", None)


def changed_settings() -> list[tuple[str, Any]]:
    """Those of Inductor and of AOTAutograd that differ from their defaults."""
    configs: list[Any] = [*filter(None, map(sys.modules.get, ("torch._inductor.config", "torch._functorch.config")))]
    return [(key, it) for of in configs for key, it in of.get_config_copy().items() if it != of._config[key].default]
