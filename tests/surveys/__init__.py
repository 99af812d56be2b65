"""Takes torch's and CPython's own test inputs through the tracer. Run `python -m tests.surveys -h`."""
