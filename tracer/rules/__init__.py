"""What each builtin does to values. Importing this package fills the rulebook."""

from tracer.rules import ambient, python, pytrees, tensors  # noqa: F401
