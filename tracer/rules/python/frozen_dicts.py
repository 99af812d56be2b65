"""`frozendict`. The `data` of one holds a dict that only these rules can reach."""

import functools
from typing import Any

from tracer.heap.values import Obj, Value
from tracer.rules.defining import method, rule, traced
from tracer.space.folding import FROM_REAL, TO_REAL
from tracer.space.rulebook import DECLINED, RECIPES, Outcome
from tracer.space.space import Space


def _inner(space: Space, frozen: Obj) -> Obj:
    return space.as_object(space.contents(frozen)[0])


@rule(frozendict)
def _freeze(space: Space, /, *args: Value, **kwargs: Value) -> Outcome:
    given = space.type_of(args[0]) if len(args) == 1 and not kwargs else None
    if given is frozendict:
        return args[0]
    if given is dict:
        return space.new(frozendict, (space.result_of(dict.copy, args[0]),))
    return DECLINED if len(args) > 1 else space.then(space.call(dict, args, kwargs), frozendict)


def _as_dict_does(name: str, space: Space, frozen: Obj, *args: Value) -> Outcome:
    return space.call(getattr(dict, name), (_inner(space, frozen), *args))


def _view(cls: type, space: Space, frozen: Obj) -> Value:
    """A view of the inner dict, which also holds the mapping that the program may ask it for."""
    return space.new(cls, (_inner(space, frozen), frozen))


for _name in "__getitem__ __contains__ __len__ __iter__ __reversed__ __eq__ __ne__ get".split():
    method(frozendict, _name)(functools.partial(_as_dict_does, _name))
for _name in ("keys", "values", "items"):
    method(frozendict, _name)(functools.partial(_view, type(getattr({}, _name)())))
method(frozendict, "copy")(lambda space, frozen: frozen if frozen.cls is frozendict else DECLINED)


@rule(vars(frozendict)["fromkeys"])
def _from_keys(space: Space, cls: Value, /, *args: Value) -> Outcome:
    if space.force(cls) is not frozendict:
        return DECLINED
    return space.then(space.call(vars(dict)["fromkeys"], (dict, *args)), frozendict)


@rule(frozendict.__hash__)
@traced
def _hash(frozen: Any) -> int:
    return hash(frozenset(frozendict.items(frozen)))


@rule(frozendict.__or__)
@traced
def _union(left: Any, right: Any) -> Any:
    if not issubclass(type(right), (dict, frozendict)):
        return NotImplemented
    if type(right) is frozendict and not frozendict.__len__(left):
        return right
    is_unchanged = type(left) is frozendict and type(right) in (dict, frozendict) and not right
    return left if is_unchanged else frozendict({**left, **right})


RECIPES[frozendict] = lambda space, frozen: (frozendict, tuple(space.contents(_inner(space, frozen)).items()))
TO_REAL[frozendict] = lambda folder, frozen: frozendict(folder.to_real(folder.heap.contents(frozen)[0]))
FROM_REAL[frozendict] = lambda folder, real: folder.heap.new(frozendict, (folder.from_real(dict(real)),))
