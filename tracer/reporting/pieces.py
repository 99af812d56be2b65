"""The pieces of a function's graphs, with like ones as one row."""

from collections.abc import Sequence
from typing import NamedTuple

from tracer.errors import Location
from tracer.reporting.places import users_line
from tracer.runtime.listening import SegmentRecord


class PieceGroup(NamedTuple):
    """Pieces that share their kernels, or that were cut at one line for one reason."""

    pieces: int
    operations: int
    """In all of them together."""
    compiled: int
    """How many distinct pieces the backend gets. 0 if they run unfused."""
    why: str
    location: Location | None

    @property
    def is_fused(self) -> bool:
        return self.compiled > 0


def grouped_pieces(segments: Sequence[SegmentRecord]) -> list[PieceGroup]:
    """Unfused groups come first, and the larger before the smaller."""
    groups: dict[tuple[bool, str, Location | None], list[tuple[object, int]]] = {}
    first_lines: dict[object, Location | None] = {}
    for number, segment in enumerate(segments):
        for piece in segment.pieces:
            kind, line = None, users_line(piece.stack)
            if piece.kind is not None:
                line = line if len(segment.pieces) > 1 else None  # a whole graph is cut nowhere
                kind = (number, piece.kind)  # each graph numbers its own
                line = first_lines.setdefault((kind, piece.why), line)
            groups.setdefault((kind is None, piece.why, line), []).append((kind, piece.operations))
    rows = [
        PieceGroup(len(members), sum(size for _, size in members), len({k for k, _ in members} - {None}), why, line)
        for (_, why, line), members in groups.items()
    ]
    return sorted(rows, key=lambda row: (row.is_fused, -row.operations))
