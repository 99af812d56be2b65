"""Captures segments of a call, turns each into one generated function, and runs them."""
