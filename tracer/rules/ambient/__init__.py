"""State that lives outside any object."""

from tracer.rules.ambient import context_variables, imports, locks, output, probes, randomness, warning_filters  # noqa: F401
