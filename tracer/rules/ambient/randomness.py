"""Python's random numbers. The guard draws from a copy, so a miss leaves the stream as it was."""

import functools
import random
from typing import Any

from tracer.heap.values import Obj, Sym, Value
from tracer.rules.defining import function_rule, rule
from tracer.space.rulebook import DECLINED, Outcome, offer
from tracer.space.space import Space


def _copy_of(generator: random.Random) -> random.Random:
    copy = random.Random(0)
    copy.setstate(generator.getstate())
    return copy


def _take_state(generator: random.Random, copy: random.Random) -> None:
    generator.setstate(copy.getstate())


def _draw_from(copy: random.Random, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], serial: int) -> object:
    """`serial` tells this draw from a like one before it."""
    return getattr(copy, name)(*args, **kwargs)


def _draw(name: str, space: Space, generator: Value, /, *args: Value, **kwargs: Value) -> Value:
    generator, gate = space.force(generator), space.gate
    if type(generator) is not Obj or generator.cls is not random.Random or generator.source is None:
        return DECLINED
    space.journal.check_barrier(None)
    space.note_identity(generator)
    if generator.data is None:
        generator.data = gate.derive(_copy_of, generator.source)
        space.journal.add_effect(_take_state, generator, generator.data)
    reals, keywords = space.real_object(args), {key: space.real_object(each) for key, each in kwargs.items()}
    return Sym(space.native(gate.derive, _draw_from, generator.data, name, reals, keywords, space.step))


def _draw_in_python(name: str, space: Space, function: Value, /, *args: Value, **kwargs: Value) -> Outcome:
    return offer(_draw, name, space, *args, **kwargs)


for _name in (
    "random getrandbits randrange randint _randbelow_with_getrandbits "
    "gauss normalvariate expovariate gammavariate betavariate triangular"
).split():
    if _name in vars(random.Random):
        function_rule("random", f"Random.{_name}")(functools.partial(_draw_in_python, _name))
    else:
        rule(getattr(random.Random, _name))(functools.partial(_draw, _name))
