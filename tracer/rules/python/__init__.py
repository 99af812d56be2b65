"""Python's data model and the C parts of its standard library that hold or move values."""

from tracer.rules.python import (  # noqa: F401
    assignment,
    attributes,
    caches,
    classes,
    conversions,
    definitions,
    exceptions,
    functions,
    generators,
    instances,
    iterators,
    mappings,
    operators,
    partials,
    pure,
    sequences,
    sets,
    text,
    weak_references,
)
