"""Tensors, and the parts of torch that a graph must treat specially."""

from tracer.rules.tensors import autograd, control_flow, controls, fields, hooks, modules, operations, state, transforms  # noqa: F401
