"""State that lives outside any object: modules, locks, context variables and random streams."""

from __future__ import annotations

import builtins
import contextvars
import functools
import importlib
import importlib.util
import os
import random
import sys
import threading
import warnings
from collections.abc import Callable
from typing import Any

from tracer.errors import Recapture, Unsupported
from tracer.guards.gate import HOLE
from tracer.heap.values import MISSING, Obj, Sym, Value
from tracer.lowering import steps
from tracer.space import rulebook
from tracer.space.rulebook import DECLINED, function_rule, method, rule
from tracer.space.space import Space


def probe(space: Space, function: Any, args: Any, kwargs: dict[str, Value]) -> Value:
    """Call a function that only reads, now and again in each guard."""
    reals = space.real_object(tuple(args))
    keywords = {name: space.real_object(value) for name, value in kwargs.items()}
    gate = space.gate
    texts = [*map(gate.constant, reals), *([f"**{gate.constant(keywords)}"] if keywords else [])]
    return gate.derive(space.native(function, *reals, **keywords), f"{gate.constant(function)}({', '.join(texts)})")


def probed(function: Any) -> rulebook.Rule:
    return lambda space, /, *args, **kwargs: probe(space, function, args, kwargs)


for _function in (
    threading.get_ident,
    os.getpid,
    sys.getrecursionlimit,
    sys.getdefaultencoding,
    sys.getfilesystemencoding,
):
    rule(_function)(probed(_function))


def _talk_to_the_outside(name: str, space: Space, /, *args: Value, **kwargs: Value) -> Value:
    raise Unsupported(
        f"`{name}` must run in its turn, outside any graph",
        "Move it out of the compiled function, or skip it when torch.compiler.is_compiling().",
    )


for _talker in (print, warnings.warn, input, open):
    rule(_talker)(functools.partial(_talk_to_the_outside, _talker.__name__))


# Imports


def _module(space: Space, name: str) -> Value:
    found = space.get_key(space.force(space.gate.constant_input(sys.modules, "sys.modules")), name)
    if found is not MISSING:
        return space.force(found)
    if not space.fullgraph:
        raise Unsupported(f"`{name}` is imported for the first time")
    if importlib.util.find_spec(name.partition(".")[0]) is None:
        _raise_not_found(space, name)
    space.native(importlib.import_module, name)
    raise Recapture


def _raise_not_found(space: Space, name: str) -> None:
    top = name.partition(".")[0]
    space.gate.expect(f"{space.gate.constant(importlib.util.find_spec)}({top!r})", "is", "None")
    raise space.error(ModuleNotFoundError, f"No module named {top!r}", name=top)


@rule(steps.import_module)
def _import(space: Space, level: int, names: Value, name: str, scope: steps.Scope) -> Value:
    importer = space.force(space.load_global(scope, "__import__"))
    if importer is not builtins.__import__ or isinstance(importer, Obj):
        raise Unsupported("`__import__` has been replaced")
    full_name = space.native(importlib.util.resolve_name, "." * level + name, scope.globals.get("__package__"))
    module = _module(space, full_name)
    if not names:
        return _module(space, name.partition(".")[0])
    for each in names if "__path__" in vars(module) else ():
        if (
            each not in vars(module)
            and f"{full_name}.{each}" not in sys.modules
            and not hasattr(module, each)
            and importlib.util.find_spec(f"{full_name}.{each}")
        ):
            _module(space, f"{full_name}.{each}")
    return module


@function_rule("importlib", "import_module")
def _import_by_name(space: Space, function: Value, name: Value, package: Value = None) -> Value:
    return _module(space, space.native(importlib.util.resolve_name, space.force(name), space.force(package)))


@function_rule("importlib.util", "find_spec")
@function_rule("importlib.metadata", "version")
def _probe_function(space: Space, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    return probe(space, space.real_object(function), args, kwargs)


# Locks

_LOCKS = (type(threading.Lock()), type(threading.RLock()))


@method(_LOCKS, "acquire __enter__")
def _acquire(space: Space, lock: Obj, *options: Value) -> Value:
    """A graph reads before it runs and writes after, so only a break keeps a lock's promise."""
    if not space.fullgraph or options:
        raise Unsupported("a lock is taken", "With fullgraph=True the lock is held only while the writes are made.")
    held = space.notes.setdefault(_LOCKS, [])
    if not held:
        space.before_commit.append(functools.partial(_check_released, held))
    held.append(lock)
    space.locks[lock] = None
    return True


@method(_LOCKS, "release __exit__")
def _release(space: Space, lock: Obj, *error: Value) -> Value:
    if lock not in space.notes.get(_LOCKS, ()):
        return DECLINED
    space.notes[_LOCKS].remove(lock)
    return None


def _check_released(held: list[Obj]) -> None:
    if held:
        raise Unsupported("a lock is still held when the function returns")


# Filters for warnings. Where no break is allowed, a block that only silences them is let through.


def _warnings_rule(*names: str) -> Callable[[rulebook.Rule], rulebook.Rule]:
    return lambda handler: function_rule("warnings", *names)(function_rule("_py_warnings", *names)(handler))


@_warnings_rule("catch_warnings.__enter__")
def _catch_warnings(space: Space, function: Value, manager: Value) -> None:
    attrs = space.contents(space.attrs(space.force(manager)))
    if not space.fullgraph or space.force(attrs["_record"]) or space.force(attrs["_filter"]):
        raise Unsupported("warnings are caught")
    space.notes[warnings] = space.notes.get(warnings, 0) + 1


@_warnings_rule("catch_warnings.__exit__")
def _stop_catching(space: Space, function: Value, manager: Value, *error: Value) -> None:
    if not space.notes.get(warnings):
        raise Unsupported("warnings are no longer caught")
    space.notes[warnings] -= 1


@_warnings_rule("simplefilter", "filterwarnings")
def _add_filter(space: Space, function: Value, action: Value, *args: Value, **kwargs: Value) -> None:
    if not space.notes.get(warnings) or space.force(action) != "ignore":
        raise Unsupported("a filter for warnings is added")


# Context variables. The `data` of one lists the tokens and values that the capture has set.


def _get_variable(variable: Any) -> Any:
    return variable.get(MISSING)


@method(contextvars.ContextVar, "get")
def _get(space: Space, variable: Obj, *default: Value) -> Value:
    if space.reads is not None:
        space.reads.append((variable, MISSING))
    if variable.data:
        return variable.data[-1][1]
    source = variable.source
    assert source is not None
    space.note_identity(variable)
    has_value = _get_variable(source.real) is not MISSING
    source.expect(
        f"({space.gate.constant(_get_variable)}({HOLE}) is {space.gate.constant(MISSING)})", "is", str(not has_value)
    )
    if default and not has_value:
        return default[0]
    try:
        return space.gate.child(source, source.real.get(), f"{HOLE}.get()")
    except LookupError:
        raise space.error(LookupError, variable) from None


@method(contextvars.ContextVar, "set")
def _set(space: Space, variable: Obj, value: Value) -> Value:
    space.note_identity(variable)
    if variable.data is None:
        variable.data = []
        space.before_commit.append(functools.partial(_commit_variable, space, variable))
    token = space.new(contextvars.Token)
    variable.data.append((token, value))
    return token


@method(contextvars.ContextVar, "reset")
def _reset(space: Space, variable: Obj, token: Value) -> Value:
    tokens = [each for each, _ in variable.data or ()]
    if token not in tokens[-1:]:
        if tokens:
            raise Recapture(tokens[0].born, Unsupported("a context variable is reset out of order"))
        return DECLINED
    variable.data.pop()
    return None


def _commit_variable(space: Space, variable: Obj) -> None:
    if variable.data:
        space.add_effect(contextvars.ContextVar.set, variable, variable.data[-1][1])


# Python's random numbers. The guard draws from a copy, so a miss leaves the stream as it was.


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
