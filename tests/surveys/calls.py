"""Makes calls of an operator or a module, plain and compiled, and looks at all that they do."""

import contextlib
import copy
import dataclasses
import functools

import torch
from torch.utils import _pytree as pytree

import tracer
from tests.surveys import comparing
from tests.surveys.internals import compile_strictly, trials_off
from tests.surveys.outcomes import Outcome


@dataclasses.dataclass(frozen=True)
class Call:
    label: str
    function: object
    args: tuple
    kwargs: dict
    has_grad: bool = True
    has_values: bool = True  # or the result is memory that nothing has written to

    def __str__(self):
        args, kwargs = pytree.tree_map_only(torch.Tensor, _brief, (self.args, self.kwargs))
        module = self.function if isinstance(self.function, torch.nn.Module) else ""
        return " ".join(f"{self.label}: {module!s:.200} {args} {kwargs}".replace("'", "").split())[:600]


def check(calls, backend, dynamic):
    outcome = Outcome(tried_fullgraph=True)
    plain_runs = [_run(call, _call_and_look) for call in calls]
    outcome.is_skipped = all(run["exception"] for run in plain_runs)
    if outcome.is_skipped:
        return outcome
    compiled = functools.partial(compile_strictly, backend=backend, dynamic=dynamic)
    for suffix, setting in (("", contextlib.nullcontext), (", with trials off", trials_off)):
        # The calls share these, so a guard that is too weak gives one of them another's graph.
        whole, broken = compiled(_call_and_look, fullgraph=True), compiled(_call_and_look)
        for call, plain in zip(calls, plain_runs, strict=True):
            with setting():
                run = _run(call, whole)
                if comparing.refusal_in(run) and not (outcome.refusal or plain["exception"]):
                    # It may be only our look at the result that is refused.
                    refusal = comparing.refusal_in(_run(call, compiled(_call, fullgraph=True)))
                    outcome.refusal = refusal and refusal + suffix
                if isinstance(run["exception"], tracer.Unsupported):
                    run = _run(call, broken)
            found = comparing.failures(plain, run, backend)
            outcome.note(call, [(kind + suffix, detail) for kind, detail in found if kind not in outcome.failures])
    return outcome


def _call(function, args, kwargs):
    return function(*args, **kwargs), []


def _call_and_look(function, args, kwargs):
    result = function(*args, **kwargs)
    return result, [(each.dtype, each.requires_grad, tuple(each.shape), _layout(each)) for each in _tensors(result)]


def _tensors(tree):
    if isinstance(tree, (tuple, list)):
        return [tensor for item in tree for tensor in _tensors(item)]
    return [tree] if isinstance(tree, torch.Tensor) else []


def _layout(tensor):
    if tensor.layout is not torch.strided or tensor.is_nested:
        return None
    return tensor.stride(), tensor.is_contiguous(), tensor.is_contiguous(memory_format=torch.channels_last)


def _telling(shape, layout):
    """A layout without the strides that lead to no element, on which torch's own kernels disagree."""
    if layout is None or 0 in shape:
        return None
    strides = tuple(stride if size > 1 else "_" for size, stride in zip(shape, layout[0], strict=True))
    return f"shape {tuple(shape)}, strides {strides}, contiguous {layout[1]}, channels last {layout[2]}"


def _run(call, caller):
    function, args, kwargs = _copied(call)
    run = {"exception": None}
    torch.default_generator.manual_seed(0)
    with torch.set_grad_enabled(call.has_grad):
        try:
            result, looks = caller(function, args, kwargs)
        except Exception as error:
            run["exception"], result, looks = error, None, []
    state = function.state_dict(keep_vars=True).values() if isinstance(function, torch.nn.Module) else ()
    inputs = [each for each in _tensors([args, *kwargs.values(), *state]) if not torch.nn.parameter.is_lazy(each)]
    outputs = _tensors(result)
    if call.has_values and not (run["exception"] and "out" in kwargs):  # which may be resized, and then left unwritten
        run |= {"values": result, "inputs afterwards": inputs}
    return run | {
        "random stream": torch.rand(()).item(),
        "metadata": [(each.dtype, each.requires_grad, tuple(each.shape)) for each in outputs],
        "strides": [_telling(each.shape, _layout(each)) for each in outputs + inputs],
        "aliases": [[_relation(output, other) for other in inputs + outputs] for output in outputs],
        "metadata inside": [repr(look[:3]) for look in looks],
        "strides inside": [_telling(*look[2:]) for look in looks],
        "gradients": _gradients(outputs, inputs),
    }


def _copied(call):
    """`deepcopy` keeps strides, offsets and shared memory, but cannot take every sparse tensor."""
    sparse = [each for each in _tensors(call.args) if each.layout is not torch.strided]
    memo = {id(each): each.detach().clone().requires_grad_(each.requires_grad) for each in sparse}
    return copy.deepcopy((call.function, call.args, call.kwargs), memo)


def _relation(tensor, other):
    return "is" if tensor is other else "shares memory" if torch._C._is_alias_of(tensor, other) else "apart"


def _gradients(outputs, inputs):
    outputs, inputs = ([each for each in tensors if each.requires_grad] for tensors in (outputs, inputs))
    if not (outputs and inputs):
        return None
    try:
        weights = [torch.randn(each.shape, dtype=each.dtype) for each in outputs]
        return torch.autograd.grad(outputs, inputs, weights, allow_unused=True)
    except RuntimeError as error:
        return type(error)


def _brief(tensor):
    strides = f" strides {tensor.stride()}" if tensor.layout is torch.strided and not tensor.is_contiguous() else ""
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}{strides}"
