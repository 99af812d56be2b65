"""Translates CPython bytecode into neutral operations."""

from tracer.lowering.decoding import continuation, lower
from tracer.lowering.routine import Routine

__all__ = ["Routine", "continuation", "lower"]
