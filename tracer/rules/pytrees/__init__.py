"""Tree specs as values, and folding on structure for both pytree engines."""
