"""Python's random numbers. The guard draws from a copy, so a miss leaves the stream as it was."""

from __future__ import annotations

import random

from tracer.heap.values import Sym, Value
from tracer.space.rulebook import DECLINED, function_rule, rule
from tracer.space.space import Space


def _copy_of(generator: random.Random) -> random.Random:
    copy = random.Random(0)
    copy.setstate(generator.getstate())
    return copy


def _take_state(generator: random.Random, copy: random.Random) -> None:
    generator.setstate(copy.getstate())


def _draw(space: Space, name: str, generator: Value, /, *args: Value, **kwargs: Value) -> Value:
    generator, gate = space.force(generator), space.gate
    if space.type_of(generator) is not random.Random or generator.source is None:
        return DECLINED
    space.check_barrier(None)
    space.note_identity(generator)
    if generator.data is None:
        copy = gate.derive(_copy_of(generator.source.real), f"{gate.constant(_copy_of)}({gate.name(generator.source)})")
        generator.data = [copy, 0]
        space.add_effect(_take_state, generator, copy)
    copy = generator.data[0]
    reals, keywords = space.real_object(args), {key: space.real_object(each) for key, each in kwargs.items()}
    number = space.native(getattr(copy.real, name), *reals, **keywords)
    generator.data[1] += 1
    arguments = ", ".join([*map(gate.constant, reals), f"**{gate.constant(keywords)}"])
    source = gate.derive(number, f"({gate.name(copy)}.{name}({arguments}), {generator.data[1]})[0]")
    source.is_typed = True
    return Sym(source)


def _draws(name: str) -> None:
    if name in vars(random.Random):
        function_rule("random", f"Random.{name}")(
            lambda space, _, /, *args, **kwargs: _draw(space, name, *args, **kwargs)
        )
    else:
        rule(getattr(random.Random, name))(lambda space, *args: _draw(space, name, *args))


for _name in (
    "random getrandbits randrange randint _randbelow_with_getrandbits "
    "gauss normalvariate expovariate gammavariate betavariate triangular"
).split():
    _draws(_name)
