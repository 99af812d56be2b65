"""Decides which numbers and sizes are symbolic, from what earlier captures of a segment saw."""

from collections.abc import Mapping

from tracer.facts.inputs import Input
from tracer.facts.terms import Attr, Call, Constant, Item, Nth, Parameter, Term


class Variation:
    def __init__(self, dynamic: bool | None) -> None:
        self._dynamic = dynamic
        self.is_near_limit = False  # of captures, so that even the sizes of parameters may vary
        self._numbers: dict[int, str | None] = {}  # None once it has changed
        self._from_data: dict[int, tuple[int, ...]] = {}  # with the dimensions, for a tensor
        self.arriving_from_data: Mapping[int, tuple[int, ...]] = {}  # likewise, by the id of an object in this call
        self._shapes: dict[tuple[int, int], tuple[tuple[int, ...], set[int]]] = {}

    def dims_from_data(self, source: Input) -> tuple[int, ...] | None:
        """For a value that has come over a break from the values in a tensor, which of its sizes have."""
        if (dims := self.arriving_from_data.get(id(source._real))) is not None and _is_argument(source):
            self._from_data[_fingerprint(source)] = dims
        return self._from_data.get(_fingerprint(source)) if self._from_data else None

    def is_symbolic(self, source: Input) -> bool:
        if self.dims_from_data(source) is not None:
            source.is_from_data = True
            return True
        if self._dynamic is False:
            return False
        path, number = _fingerprint(source), source._real
        text = number.hex() if isinstance(number, float) else hex(number)
        if self._numbers.setdefault(path, text) != text:
            self._numbers[path] = None
            return True
        return self._dynamic is True and _is_argument(source)

    def symbolic_dims(self, source: Input, shape: tuple[int, ...]) -> dict[int, int]:
        """The dimensions that vary, each with the size that it had at first."""
        if self._dynamic is False:
            return {}
        first, changed = self._shapes.setdefault((_fingerprint(source), len(shape)), (shape, set()))
        if self._dynamic and _is_argument(source):
            return dict(enumerate(first))
        if first != shape:
            changed.update(dim for dim, size in enumerate(shape) if first[dim] != size)
        return {dim: first[dim] for dim in changed}


def _fingerprint(source: Input) -> int:
    """A number for a path, the same in every capture. If two paths share one, more is symbolic than need be."""
    if source.fingerprint is None:
        unknown, each = [], source
        while each.parent is not None and each.fingerprint is None:
            unknown.append(each)
            each = each.parent
        found = each.fingerprint = _of_term(each.step) if each.fingerprint is None else each.fingerprint
        for each in reversed(unknown):
            found = each.fingerprint = hash((found, _of_term(each.step)))
        return found
    return source.fingerprint


def _of_term(term: Term) -> int:
    match term:
        case Item(Constant(real)) | Constant(real):
            return hash(real) if type(real) in (str, int) else id(real)
        case Attr(name) | Parameter(name):
            return hash(name)
        case Nth(_, index):
            return index
        case Call(function, args):
            return hash((getattr(function.real, "__name__", None), *map(_of_term, args)))
        case Input():
            return _fingerprint(term)
    return 0


def _is_argument(source: Input) -> bool:
    """Whether a value came with the call, and not from globals, defaults or a module's settings."""
    while source.parent is not None:
        source = source.parent
        if callable(source._real):
            return False
    return not source.is_constant
