"""The calls that torch's `op_db` and `module_db` describe. Importing this changes torch's global state."""

import functools
import random
import sys

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils import _pytree as pytree

import tracer
from tests.surveys.calls import Call, check


def cases(options):
    tracer.config.max_recompiles = tracer.config.max_resume_recompiles = sys.maxsize
    _stop_reseeding()

    def check_entry(calls_of, entry):
        def some(inputs):
            numbered = list(enumerate(inputs))
            return random.Random(options.seed).sample(numbered, min(options.inputs, len(numbered)))

        torch.manual_seed(options.seed)
        return check(list(calls_of(entry, some)), options.backend, options.dynamic)

    operators = [op for op in op_db if op.supports_dtype(torch.float32, "cpu")]
    return {f"op.{op.full_name}": functools.partial(check_entry, _operator_calls, op) for op in operators} | {
        f"module.{module.name}": functools.partial(check_entry, _module_calls, module) for module in module_db
    }


def _stop_reseeding():
    """Torch wraps each random operator in a change of seed, which would break its graph. We seed each call."""
    for name, module in list(sys.modules.items()):
        if name.startswith("torch.testing._internal") and "wrapper_set_seed" in vars(module):
            module.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)


def _operator_calls(op, some):
    call = functools.partial(Call, has_values=not op.has_nondeterministic_output)
    for number, sample in some(op.sample_inputs("cpu", torch.float32, requires_grad=op.supports_autograd)):
        inputs = ((sample.input, *sample.args), sample.kwargs)
        yield call(f"sample {number}", op.op, *_each_tensor(_as_leaf, inputs))
        if "flash_attention" not in op.name:  # whose kernel takes the last dimension to be dense, and does not check
            yield call(f"sample {number}, permuted", op.op, *_each_tensor(_permuted, inputs))
        if op.inplace_variant:
            yield call(f"sample {number}, in place", op.inplace_variant, *_each_tensor(torch.detach, inputs))
    for number, error in some(op.error_inputs("cpu") if op.error_inputs_func else ()):
        sample = error.sample_input
        yield call(f"error {number}", op.op, *_each_tensor(_as_leaf, ((sample.input, *sample.args), sample.kwargs)))


def _module_calls(info, some):
    for is_training in (True, False):
        samples = info.module_inputs_func(info, "cpu", torch.float32, requires_grad=is_training, training=is_training)
        for number, sample in some(each for each in samples if each.forward_input):
            module = info.module_cls(*sample.constructor_input.args, **sample.constructor_input.kwargs)
            module.to(torch.float32).train(is_training)
            label = f"sample {number}, {'training' if is_training else 'inference'}"
            inputs = (sample.forward_input.args, sample.forward_input.kwargs)
            yield Call(label, module, *_each_tensor(_as_leaf, inputs), has_grad=is_training)
            yield Call(f"{label}, permuted", module, *_each_tensor(_permuted, inputs), has_grad=is_training)


def _each_tensor(change, tree):
    """A tensor that is passed twice stays one tensor, and a `torch.Size` stays a `torch.Size`."""
    return pytree.tree_map_only(torch.Tensor, functools.cache(change), tree, lambda node: type(node) is torch.Size)


def _as_leaf(tensor):
    """Only leaves can be deep-copied."""
    return tensor.detach().requires_grad_(tensor.requires_grad)


def _permuted(tensor):
    """The same values with no gradient, laid out as channels last or transposed, where strides are hard to predict."""
    tensor = tensor.detach()
    if tensor.layout is not torch.strided or tensor.ndim < 2:
        return tensor
    innermost = 0 if tensor.ndim == 2 else 1
    return tensor.movedim(innermost, -1).contiguous().movedim(-1, innermost)
