"""Compares the tracer with plain Python on random programs. Run `python -m tests.fuzz -h`."""
