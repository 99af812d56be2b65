"""Decides which numbers and sizes are symbolic, from what earlier captures of a segment saw."""

from __future__ import annotations

from tracer.guards.gate import Input


class Variation:
    def __init__(self, dynamic: bool | None) -> None:
        self._dynamic = dynamic
        self.has_symbolic_sizes = dynamic is True
        self.allows_marks = True
        self.ids_are_ints = False
        self.failed_attempts: set[object] = set()  # at keeping numbers symbolic
        self._numbers: dict[str, str | None] = {}  # None once it has changed
        self._shapes: dict[tuple[str, int], tuple[tuple[int, ...], set[int]]] = {}

    def stop(self) -> None:
        """Keep everything static from now on."""
        self._dynamic, self.allows_marks = False, False

    def is_symbolic(self, source: Input) -> bool:
        if self._dynamic is False:
            return False
        path, number = source.describe(), source.real
        text = number.hex() if isinstance(number, float) else hex(number)
        if self._numbers.setdefault(path, text) != text:
            self._numbers[path] = None
            return True
        return self._dynamic is True and _is_argument(source)

    def symbolic_dims(self, source: Input, shape: tuple[int, ...]) -> dict[int, int]:
        """The dimensions that vary, each with the size that it had at first."""
        if self._dynamic is False:
            return {}
        first, changed = self._shapes.setdefault((source.describe(), len(shape)), (shape, set()))
        if self._dynamic and _is_argument(source):
            return dict(enumerate(first))
        if first != shape:
            changed.update(dim for dim, size in enumerate(shape) if first[dim] != size)
        return {dim: first[dim] for dim in changed}


def _is_argument(source: Input) -> bool:
    """Whether a value came with the call, and not from globals, defaults or a module's settings."""
    while source.parent is not None:
        source = source.parent
        if callable(source.real):
            return False
    return not source.is_constant
