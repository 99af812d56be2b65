"""Branches on values that only the graph knows.

One whose other side only raises becomes a check in the graph. If that fails, plain Python runs and raises.
"""

import operator

import torch

from tracer import internals
from tracer.errors import Unsupported
from tracer.facts.inputs import Input
from tracer.facts.lessons import Overrides
from tracer.graph import checks
from tracer.heap.values import Reading, TensorValue, Value
from tracer.rules.defining import function_rule, rule
from tracer.rules.python.conversions import truth
from tracer.rules.python.numbers import compute_in_graph
from tracer.rules.tensors.readings import readable
from tracer.rules.tensors.recording import protection, record
from tracer.space.rulebook import DECLINED, Outcome
from tracer.space.space import Space

_USUAL_OUTCOMES: dict[object, bool] = {
    ("torch.distributions.constraints", "check"): True,  # otherwise its caller raises
    ("torch.amp.grad_scaler", "_maybe_opt_step"): False,  # whether a gradient has overflowed
}


@rule(operator.truth)
def _decide(space: Space, value: Value) -> Outcome:
    """The truth of a condition, which must be a constant."""
    if type(value) is Input and space.is_unread_and_empty(value):
        return False
    if _is_known_to_graph(space, value := space.force(value)):
        frame = space.frames[-1]
        answer = _USUAL_OUTCOMES.get((frame.scope.globals.get("__name__"), frame.routine.code.co_name))
        answer = frame.routine.outcome_that_does_not_raise(frame.pc) if answer is None else answer
        if answer is None:
            raise Unsupported(
                "the program branches on the values in a tensor",
                "Keep the values in tensors: branch with torch.cond or torch.where, loop with torch.while_loop.",
            )
        require(space, value, answer)
        return answer
    result = truth(space, value)
    return result if type(result) is bool else space.then(result, operator.truth)


def _is_known_to_graph(space: Space, value: Value) -> bool:
    if type(value) is TensorValue:
        is_plain = space.lessons.overrides is Overrides.NONE or value.cls is torch.Tensor
        return is_plain and space.classes.lookup(value.cls, "__bool__") is internals.TensorBase.__bool__
    return type(value) is Reading


def require(space: Space, condition: Value, expected: bool) -> None:
    graph = space.graph
    if type(condition) is TensorValue:
        meta = readable(space, condition).meta
        can_be_fused = meta.device.type == "cpu" and not meta.shape  # a failed assertion ruins a GPU's context
        if can_be_fused and graph.writes.point_of_no_return is None:
            holds = condition if expected else record(space, torch.logical_not, "logical_not", (condition,), {})
            record(space, internals.assert_async, "_assert_async", (holds, "a check of the program's failed"), {})
            return
    if graph.writes.point_of_no_return is not None:
        raise Unsupported("the program checks the values in a tensor after something that cannot be undone")
    compute_in_graph(space, checks.require, (condition, expected), bool, can_fail=True)
    graph.writes.has_handlers |= bool(protection(space).value)


@function_rule("torch", "_check_with")
def _check(space: Space, function: Value, error_type: Value, cond: Value, message: Value = None) -> Outcome:
    cond = space.force(cond)
    if type(cond) is not Reading or cond.cls is not bool:
        return DECLINED
    require(space, cond, True)
    return None
