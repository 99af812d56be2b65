"""Python's data model and the C parts of its standard library that hold or move values."""
