"""Tensors, and the parts of torch that a graph must treat specially."""

from tracer.rules.tensors import (  # noqa: F401
    autograd,
    constructors,
    control_flow,
    controls,
    copying,
    fields,
    grouping,
    hooks,
    indexing,
    modules,
    operations,
    state,
    transforms,
    validation,
)
