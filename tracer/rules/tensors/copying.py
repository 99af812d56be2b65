"""Tensors under `copy` and `pickle`."""

from tracer.errors import BreakEarlier, Unsupported
from tracer.facts.inputs import Input
from tracer.facts.tensors import memory_owners
from tracer.heap.values import TensorValue, Value
from tracer.rules.defining import function_rule, refusal
from tracer.rules.tensors.recording import record
from tracer.space.space import RuleState, Space

function_rule("torch._tensor", "Tensor.__reduce_ex__")(
    refusal("a tensor is pickled or copied shallowly", "Use `detach`.")
)


class _Copied(RuleState):
    def start(self) -> None:
        self.first_step = self.space.step
        self.sources: dict[Input, None] = {}

    def commit(self) -> None:
        if len(self.sources) > 1 and self.space.gate.probe(memory_owners, self.space.gate.pack(self.sources)):
            cause = Unsupported("tensors that share memory are deep-copied", "Use `clone`.")
            raise BreakEarlier(self.first_step, cause)


@function_rule("torch._tensor", "Tensor.__deepcopy__")
def _deep_copy(space: Space, function: Value, tensor: Value, memo: Value) -> Value:
    """A deep copy keeps attributes, gradients and shared memory, so only the plainest is a clone."""
    tensor = space.force(tensor)
    if type(tensor) is TensorValue and not space.graph.meta(tensor).requires_grad:
        is_alone = tensor.base is None and not tensor.views and not space.length(space.attrs(tensor))
        has_no_grad = tensor.source is None or space.force(space.member(tensor, "grad")) is None
        if is_alone and has_no_grad and record(space, None, "is_contiguous", (tensor,), {}):
            space.state(_Copied).sources.update({tensor.source: None} if tensor.source else {})
            return record(space, None, "clone", (tensor,), {})
    raise Unsupported("a tensor with a gradient, attributes or views is deep-copied", "Use `clone`.")
