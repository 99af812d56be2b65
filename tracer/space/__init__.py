"""The object space: calls, and the choice between a rule, a fold and tracing Python."""
