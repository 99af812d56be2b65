"""Inductor, and its kernels called with no wrapper."""

import contextvars
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from tracer import exclusive, internals, progress
from tracer.backend import exactness
from tracer.backend.batching import batched
from tracer.graph.metas import hint

_NEED_THE_WRAPPER = ("triton.cudagraphs", "freezing", "cpp_wrapper", "fx_wrapper")
_ON_CPU = {"optimize_scatter_upon_const_tensor": False}  # which slows the gradient of a cross entropy
_COSTLY = (torch.ops.aten.pow, torch.ops.aten.sqrt, torch.ops.aten.exp, torch.ops.aten.log, torch.ops.aten.cos)

Call = Callable[[list[Any]], Sequence[Any]]


@dataclasses.dataclass(eq=False)
class Direct:
    """A Kernel of the two functions that Inductor generated."""

    call_forward: Call
    call_backward: Call | None = None
    taken: Sequence[int] = ()  # for each input of the backward pass but the gradients, a position among the saved
    gradients: Sequence[tuple[int, Sequence[int] | None]] = ()  # an output, and any unusual order of dimensions
    overwritten: Sequence[int] = ()  # the inputs of the backward pass that it uses for its own buffers
    saved_names: Sequence[str | None] = ()
    has_autocast: bool = False

    @functools.cached_property
    def forward(self) -> Call:
        return functools.partial(_without_autocast, self.call_forward) if self.has_autocast else self.call_forward

    def backward(self, saved: list[Any], gradients: list[Any], is_last: bool) -> Sequence[Any]:
        inputs = [saved[position] for position in self.taken]
        saved.clear()
        for position in () if is_last else self.overwritten:
            each = inputs[position]
            inputs[position] = each.new_empty_strided(each.shape, each.stride()).copy_(each)
        for position, order in self.gradients:
            inputs.append(gradients[position].contiguous() if order is None else _in_order(gradients[position], order))
        gradients.clear()
        assert self.call_backward is not None
        call = self.call_backward
        return _without_autocast(call, inputs) if internals.is_any_autocast_enabled() else call(inputs)


_Listener = Callable[[Direct], None]
_is_in_step = contextvars.ContextVar("is_in_step", default=False)


def in_step(call: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
    """CUDA graphs may reuse the memory of the last step's outputs once they are told of a new one."""
    internals.GenerationTracker.generation += not _is_in_step.get()
    token = _is_in_step.set(True)
    try:
        return call(*args, **kwargs)
    finally:
        _is_in_step.reset(token)


def _without_autocast(call: Call, inputs: list[Any]) -> Sequence[Any]:
    with internals.DisableAutocast():
        return call(inputs)


def _in_order(tensor: torch.Tensor, order: Sequence[int]) -> torch.Tensor:
    return tensor.permute(*order).contiguous().permute(*sorted(range(len(order)), key=order.__getitem__))


class Inductor:
    def __init__(self, mode: str | None, options: dict[str, Any] | None) -> None:
        is_default = mode in (None, "default") and not options
        given = {} if is_default else internals.InductorWrapper(mode, options, None).config
        self.options: dict[str, Any] = exactness.OPTIONS | given

    def is_on(self, option: str) -> bool:
        if option in self.options or not internals.is_inductor_loaded():
            return bool(self.options.get(option))
        return bool(functools.reduce(getattr, option.split("."), internals.inductor_config))

    @property
    def needs_wrapper(self) -> bool:
        return any(map(self.is_on, _NEED_THE_WRAPPER))

    def __call__(self, module: fx.GraphModule, examples: list[Any], inner: Callable[..., Any] | None = None) -> Any:
        with internals.inductor_config.patch({k: v for k, v in self.options.items() if k in exactness.OPTIONS}):
            decompositions = exactness.decompositions() if self.options["fallback_random"] else None
        attends = exactness.mend_attention(module)
        is_on_cpu = all(each.is_cpu for each in examples if isinstance(each, torch.Tensor))
        forced = {"epilogue_fusion": False} if attends else {}  # which it cannot do
        options = _ON_CPU | self.options | forced if is_on_cpu else self.options
        return internals.compile_fx.compile_fx(module, examples, inner or _compile_inner, options, decompositions)

    def compile_direct(
        self, module: fx.GraphModule, examples: list[Any], is_simple: bool, on_progress: _Listener
    ) -> Direct | None:
        """None if AOTAutograd's wrapper has work to do. The backward pass is compiled when it is first needed."""
        count = len(module.graph.output_node().args[0])  # type: ignore[arg-type]
        context, made = internals.TracingContext.get(), list[Direct]()
        saved_names: list[str | None] = []

        def take_over(graph: fx.GraphModule, inputs: list[Any], is_backward: bool = False, **options: Any) -> Any:
            if not _is_plain(context.fw_metadata) or (not is_backward and len(inputs) != len(examples)):
                raise _NeedsWrapper
            options["static_input_idxs"] = ()  # whose alignment would go unchecked
            if is_backward:
                _prepare_backward(made[0], graph, inputs, saved_names, context.fw_metadata)
                compile_now = functools.partial(_compile_inner, graph, inputs, is_backward=True, **options)
                later = functools.partial(self._compile_backward, made[0], compile_now, context, on_progress)
                made[0].call_backward = later
                if any(type(each) is torch.SymInt for each in inputs):  # it may add to what is assumed
                    made[0].call_backward([])
                return internals.make_boxed_func(later)  # for AOTAutograd's wrapper, which is never called
            results: Any = graph.graph.output_node().args[0]
            saved_names.extend([getattr(node, "name", None) for node in results[count:]])
            with internals.inductor_config.patch({"size_asserts": False} if is_simple else {}):
                compiled = _compile_inner(graph, inputs, **options)
            made.append(Direct(_bare(compiled), saved_names=saved_names))
            return compiled

        has_autocast = internals.is_any_autocast_enabled()
        try:
            with internals.functorch_config.patch(force_non_lazy_backward_lowering=True):
                self(module, examples, take_over)
        except _NeedsWrapper:
            return None
        made[0].has_autocast = has_autocast
        on_progress(made[0])
        return made[0]

    def _compile_backward(
        self, direct: Direct, compile_now: Callable[[], Any], context: Any, on_progress: _Listener, inputs: list[Any]
    ) -> Sequence[Any]:
        settings = internals.inductor_config.patch(self.options)
        notice = progress.doing("compiling a backward pass")
        with exclusive.compiling(), notice, torch.no_grad(), internals.tracing(context), settings:
            direct.call_backward = call = _bare(compile_now())
            on_progress(direct)
        return call(inputs) if inputs else ()


def _compile_inner(module: fx.GraphModule, inputs: list[Any], **options: Any) -> Any:
    if not options.get("is_backward"):
        exactness.raise_outside_kernels(module.graph)
        _hoist_scalars(module.graph)
        module.recompile()
    with exclusive.compiling(), batched():
        return internals.compile_fx.compile_fx_inner(module, inputs, **options)


def _hoist_scalars(graph: fx.Graph) -> None:
    """A CPU kernel would work out a power of one number, such as Adam's bias correction, anew for each item."""
    costly: set[fx.Node] = set()
    for node in graph.nodes:
        if isinstance(value := node.meta.get("val"), torch.Tensor) and value.is_cpu:
            sources = costly.intersection(node.all_input_nodes)
            if not value.dim() and (sources or getattr(node.target, "overloadpacket", None) in _COSTLY):
                costly.add(node)
            for source in sources if value.dim() else ():
                source.meta["inductor_realize_to_strides"] = True


def _bare(compiled: Any) -> Any:
    return getattr(compiled, "current_callable", compiled)  # a graph with no operations is given back as a function


class _NeedsWrapper(BaseException):
    pass


def _is_plain(metadata: Any) -> bool:
    """Whether the generated functions take and give just the piece's own inputs and outputs."""
    has_extras = metadata.num_mutated_inp_runtime_indices or metadata.num_intermediate_bases or metadata.tokens
    return not (has_extras or metadata.num_outputs_aliased or metadata.num_graphsafe_rng_states)


def _prepare_backward(
    direct: Direct, graph: fx.GraphModule, inputs: list[Any], saved_names: list[str | None], metadata: Any
) -> None:
    placeholders = graph.graph.find_nodes(op="placeholder")
    outputs = [position for position, info in enumerate(metadata.output_info) if info.requires_grad]
    count = len(placeholders) - len(outputs)
    if not all(node.name in saved_names for node in placeholders[:count]) or count != len(saved_names):
        raise _NeedsWrapper
    direct.taken = [saved_names.index(node.name) for node in placeholders[:count]]
    direct.overwritten = list(metadata.bw_donated_idxs or ())
    gradients = []
    for position, example in zip(outputs, inputs[count:], strict=True):
        order = sorted(range(example.dim()), key=lambda dim: -hint(example.stride(dim)))
        telling = [dim for dim in order if hint(example.size(dim)) > 1]
        gradients.append((position, None if telling == sorted(telling) else order))
    direct.gradients = gradients
