"""Tells namedtuples and structseqs from other tuples, and names their fields."""

from typing import Any

from optree import _C

from polyfills.registry import substitute_in_graph

UNNAMED_FIELD = "unnamed field"


@substitute_in_graph(_C.is_namedtuple_class, can_constant_fold_through=True)
def is_namedtuple_class(cls: Any, /) -> bool:
    if not (_is_class(cls) and issubclass(cls, tuple)):
        return False
    fields = getattr(cls, "_fields", None)
    if type(fields) is not tuple:
        return False
    for field in fields:
        if type(field) is not str:
            return False
    return callable(getattr(cls, "_make", None)) and callable(getattr(cls, "_asdict", None))


@substitute_in_graph(_C.is_namedtuple_instance, can_constant_fold_through=True)
def is_namedtuple_instance(obj: object, /) -> bool:
    return _C.is_namedtuple_class(type(obj))


@substitute_in_graph(_C.is_namedtuple, can_constant_fold_through=True)
def is_namedtuple(obj: object, /) -> bool:
    return _C.is_namedtuple_class(_class_of(obj))


@substitute_in_graph(_C.namedtuple_fields, can_constant_fold_through=True)
def namedtuple_fields(obj: object, /) -> tuple[str, ...]:
    cls = _class_of(obj)
    if not _C.is_namedtuple_class(cls):
        raise _not_of_type("collections.namedtuple", obj)
    fields: tuple[str, ...] = cls._fields
    return fields


@substitute_in_graph(_C.is_structseq_class, can_constant_fold_through=True)
def is_structseq_class(cls: Any, /) -> bool:
    return (
        _is_class(cls)
        and len(cls.__bases__) == 1
        and cls.__bases__[0] is tuple
        and type(getattr(cls, "n_fields", None)) is int
        and type(getattr(cls, "n_sequence_fields", None)) is int
        and type(getattr(cls, "n_unnamed_fields", None)) is int
        # A class written in Python can always be subclassed, so an imitation fails here.
        and not cls.__flags__ & _C.Py_TPFLAGS_BASETYPE
    )


@substitute_in_graph(_C.is_structseq_instance, can_constant_fold_through=True)
def is_structseq_instance(obj: object, /) -> bool:
    return _C.is_structseq_class(type(obj))


@substitute_in_graph(_C.is_structseq, can_constant_fold_through=True)
def is_structseq(obj: object, /) -> bool:
    return _C.is_structseq_class(_class_of(obj))


@substitute_in_graph(_C.structseq_fields, can_constant_fold_through=True)
def structseq_fields(obj: object, /) -> tuple[str, ...]:
    cls = _class_of(obj)
    if not _C.is_structseq_class(cls):
        raise _not_of_type("PyStructSequence", obj)
    size = cls.n_sequence_fields
    if cls.n_unnamed_fields == 0:
        return tuple(cls.__match_args__)
    fields = [UNNAMED_FIELD] * size
    numbered = cls(range(size))  # each named field of this instance reads as its own position
    for name in cls.__match_args__:
        fields[getattr(numbered, name)] = name
    return tuple(fields)


def _is_class(obj: object) -> bool:
    return issubclass(type(obj), type)  # unlike isinstance, it does not believe `__class__`


def _class_of(obj: object) -> Any:
    return obj if _is_class(obj) else type(obj)


def _not_of_type(type_name: str, obj: object) -> TypeError:
    article = "a" if _is_class(obj) else "an instance of"
    return TypeError(f"Expected {article} {type_name} type, got {obj!r}.")
