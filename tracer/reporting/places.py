"""Which lines are the user's own."""

import functools
import itertools
import linecache
import site
import sysconfig
from collections.abc import Sequence
from pathlib import PurePath

import torch

from tracer.errors import Location

_ROOTS = [
    *map(PurePath, (*site.getsitepackages(), site.getusersitepackages())),
    PurePath(sysconfig.get_path("stdlib")),  # after those, which it may hold
]
_TORCH = PurePath(torch.__file__).parent  # which may be a checkout
_PROMPTS = ("<stdin", "<python-input", "<ipython-input")


@functools.lru_cache(maxsize=1024)
def _path_in_library(filename: str) -> PurePath | None:
    if filename.startswith("<frozen "):
        return PurePath(filename.removeprefix("<frozen ").rstrip(">").replace(".", "/") + ".py")
    path = PurePath(filename)
    if _TORCH in path.parents:
        return path.relative_to(_TORCH.parent)
    roots = [each for each in path.parents if each.name in ("site-packages", "dist-packages")] + _ROOTS
    return next((path.relative_to(root) for root in roots if root in path.parents), None)


def library_of(place: Location) -> str | None:
    """The installed package or standard module that a line belongs to."""
    path = _path_in_library(place.filename)
    return None if path is None else path.parts[0].removesuffix(".py")


def brief(place: Location | None) -> str:
    if place is None:
        return "an unknown line"
    return f"{_path_in_library(place.filename) or PurePath(place.filename).name}:{place.line}"


def is_users(place: Location) -> bool:
    is_generated = place.filename.startswith("<") and not place.filename.startswith(_PROMPTS)
    return not is_generated and library_of(place) is None


def users_line(stack: Sequence[Location]) -> Location | None:
    """The innermost frame that is the user's. Failing that, one that `exec` or `python -c` ran, or else any."""
    frames = stack[::-1]
    from_strings = (place for place in frames if library_of(place) is None)
    return next(itertools.chain(filter(is_users, frames), from_strings, frames), None)


def library_below(stack: Sequence[Location]) -> str | None:
    """The library that the user's line calls on the way to the innermost frame."""
    inner = [*itertools.takewhile(bool, map(library_of, reversed(stack)))]
    # Every module is called through torch, whoever wrote it.
    return next((name for name in reversed(inner) if name != "torch"), inner[0] if inner else None)


def text_at(place: Location) -> str:
    return linecache.getline(place.filename, place.line).strip()


def below_decorators(place: Location) -> Location:
    """The line with `def`, for the first line of a function."""
    if text_at(place).startswith("@"):
        for number, text in enumerate(linecache.getlines(place.filename)[place.line :], place.line + 1):
            if text.lstrip().startswith("def "):
                return place._replace(line=number)
    return place
