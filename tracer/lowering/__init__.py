"""Translates CPython bytecode into neutral operations. Nothing else knows the Python version."""

from tracer.lowering.decoding import continuation, lower
from tracer.lowering.program import Program

__all__ = ["Program", "continuation", "lower"]
