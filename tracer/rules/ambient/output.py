"""`print`, warnings and logging. The writer makes these calls in their order, with the values of their moment."""

import logging
import sys
import warnings
from collections.abc import Callable
from typing import Any

from tracer.errors import SKIP_HINT, BreakEarlier, Unsupported
from tracer.heap import kinds
from tracer.heap.values import Deferred, Obj, Reading, TensorValue, Value
from tracer.machine.native import nested_call_site
from tracer.rules.ambient import listeners
from tracer.rules.ambient.warning_filters import Silencing
from tracer.rules.defining import function_rule, indivisible, intrinsic, itself, refusal, rule, traced, unsupported
from tracer.rules.python.text import as_it_was
from tracer.space.rulebook import RECIPES, Outcome
from tracer.space.space import RuleState, Space


class _Output(RuleState):
    def start(self) -> None:
        self.first_steps: dict[object, tuple[int, listeners.Reach]] = {}  # by who listens

    def commit(self) -> None:
        for step, reach in self.first_steps.values():
            if reach.may_raise or any(self._is_within(reach, each) for each in self.space.objects):
                raise BreakEarlier(step, Unsupported("what receives this output could change what follows", SKIP_HINT))

    def _is_within(self, reach: listeners.Reach, seen: Obj) -> bool:
        assert seen.source is not None
        address = id(self.space.gate.example(seen.source))
        if address in reach.globals:
            return not reach.globals[address].isdisjoint(seen.items_seen or seen.data or ())
        return address in reach.objects


def _defer(space: Space, receivers: tuple[object, ...], function: Value, args: Value, kwargs: Value) -> None:
    output, key = space.state(_Output), tuple(map(id, receivers))
    if key not in output.first_steps:
        output.first_steps[key] = (space.step, listeners.reach_of(receivers))
    space.journal.add_effect(nested_call_site(space.frames), function, args, kwargs)


@rule(print)
@traced
@indivisible
def _print(*values: object, sep: object = " ", end: object = "\n", file: object = None, flush: object = False) -> None:
    if not isinstance(sep, str | None) or not isinstance(end, str | None):
        unsupported("`print` is given a separator that is not a string")
    texts = tuple([str(value) for value in values])
    _print_later(sys.stdout if file is None else file, texts, {"sep": sep, "end": end, "flush": bool(flush)})


@intrinsic
def _print_later(space: Space, stream: Value, texts: Value, options: Obj) -> None:
    source = space.source_of(stream)
    if source is None:
        raise Unsupported("`print` writes to an object that was made in the graph", SKIP_HINT)
    is_in_python = space.gate.probe(listeners.is_in_python, source)
    space.store_key(options, "file", stream)
    _defer(space, (space.gate.pin(source),) if is_in_python else (), print, texts, options)


@rule(warnings.warn)
def _warn(space: Space, /, *args: Value, **kwargs: Value) -> None:
    given = dict(zip(("message", "category"), args, strict=False)) | kwargs
    cls = space.type_of(given.get("message"))
    category = cls if issubclass(cls, Warning) else space.force(given.get("category")) or UserWarning
    is_valid = issubclass(cls, (str, Warning)) and isinstance(category, type) and issubclass(category, Warning)
    if not is_valid or space.state(Silencing).depth or space.gate.probe(listeners.may_become_error, category):
        raise Unsupported("a warning is given that a filter may turn into an error, or silence", SKIP_HINT)
    _defer(space, space.gate.probe(listeners.of_warnings), warnings.warn, args, space.new(dict, kwargs))


def _real_logger(space: Space, logger: Value) -> logging.Logger:
    attributes = space.as_object(logger).attrs
    if attributes is not None and attributes.writes is not None:
        raise Unsupported("a logger is used after it has been changed", SKIP_HINT)
    real: logging.Logger = space.real_object(logger)
    return real


@function_rule("logging", "Logger.isEnabledFor", "Logger.getEffectiveLevel")
def _ask_logger(space: Space, function: Value, logger: Value, *level: Value) -> Value:
    answer: int = space.gate.probe(space.real_object(function), _real_logger(space, logger), *space.real_object(level))
    return answer


@function_rule("logging", "getLogger")
def _get_logger(space: Space, function: Value, name: Value = None) -> Value:
    if not space.gate.probe(listeners.is_logger, name := space.concrete(name)):
        raise Unsupported("a logger is created", "Get it outside the compiled function.")
    return space.gate.derive(logging.getLogger, name)


function_rule("logging", "disable", "basicConfig", "Logger.setLevel", "Logger.addHandler", "Logger.removeHandler")(
    refusal("logging is configured", SKIP_HINT)
)


@function_rule("logging", "Logger._log")
def _log(
    space: Space, function: Value, logger: Value, level: Value, text: Value, args: Value, **more: Value
) -> Outcome:
    if any(space.force(more.get(name)) for name in ("exc_info", "stack_info")):
        raise Unsupported("a traceback is logged", SKIP_HINT)
    values = [*map(space.force, (text, *space.contents(space.force(args))))]
    if not all(type(each) in (TensorValue, Reading, Deferred) or space.type_of(each) in kinds.ATOMS for each in values):
        return space.call(_log_as_text, (function, logger, level, text, args), more)
    first, *rest = [space.new(_Later, (it, space.graph.operations)) if type(it) is TensorValue else it for it in values]
    receivers = space.gate.probe(listeners.of_logger, _real_logger(space, logger))
    _defer(space, receivers, function, (logger, level, first, tuple(rest)), space.new(dict, more))
    return None


@indivisible
def _log_as_text(log: Callable[..., None], logger: object, level: int, text: object, args: Any, **more: Any) -> None:
    """Objects may have changed by the time that the record is made, so it gets the finished message."""
    is_mapping = len(args) == 1 and isinstance(args[0], dict) and args[0]
    log(logger, level, str(text) % (args[0] if is_mapping else args) if args else str(text), (), **more)


class _Later:
    """A tensor that is handed over after the graph has run. Its `data` is that, and the count of earlier operations."""


def _recipe(space: Space, later: Obj) -> tuple[Callable[..., object], Value]:
    tensor, operations = later.data
    return itself, as_it_was(space, _copy, (tensor,), later.born, operations) or tensor


def _copy(tensor: Any) -> object:
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


RECIPES[_Later] = _recipe
