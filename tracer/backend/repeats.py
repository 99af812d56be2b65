from typing import NamedTuple


class Repeat(NamedTuple):
    number: int
    why: str
    has_many_shapes: bool


def mark(units):
    pass
