"""Tree specs as values, and folding on structure for both pytree engines."""

from tracer.rules.pytrees import optree_engine, python_engine, specs  # noqa: F401
