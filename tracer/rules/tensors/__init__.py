"""Tensors, and the parts of torch that a graph must treat specially."""

from tracer.rules.tensors import (  # noqa: F401
    autograd,
    branching,
    constructors,
    control_flow,
    controls,
    copying,
    fields,
    grouping,
    hooks,
    layers,
    modules,
    operations,
    readings,
    state,
    transforms,
)
