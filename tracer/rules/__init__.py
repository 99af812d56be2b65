"""What each builtin does to values. Importing this package fills the rulebook."""

from tracer.rules import python, pytrees, tensors

__all__ = ["python", "pytrees", "tensors"]
