"""Tensors, and the parts of torch that a graph must treat specially."""

from tracer.rules.tensors import (  # noqa: F401
    autograd,
    control_flow,
    controls,
    fields,
    operations,
    state,
    transforms,
)
