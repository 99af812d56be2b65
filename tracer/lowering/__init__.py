"""Translates CPython bytecode into neutral operations. Nothing else knows the Python version."""

from tracer.lowering.decoding import continuation, lower
from tracer.lowering.routine import Routine

__all__ = ["Routine", "continuation", "lower"]
