"""Guards on what Dynamo cannot see for itself, such as optree's registry and modes."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

from torch._dynamo.guards import GuardBuilder
from torch._dynamo.output_graph import OutputGraph
from torch._dynamo.source import GlobalStateSource
from torch._guards import Guard, Source, TracingContext

_answers: weakref.WeakKeyDictionary[TracingContext, dict[object, Any]] = weakref.WeakKeyDictionary()


def observe[Answer](output: OutputGraph, probe: Callable[..., Answer], *args: object) -> Answer:
    """Return `probe(*args)`, and run the compiled code only while it gives that very object."""
    answers: dict[object, Answer] = _answers.setdefault(output.tracing_context, {})
    key = (probe, args)
    if key not in answers:
        answers[key] = answer = probe(*args)
        text = f"{probe.__name__}({', '.join(map(repr, args))}) is {answer!r}"
        # Not a closure, which Dynamo could not save with the code that it compiles ahead of time.
        check = functools.partial(_still_answers, probe, args, answer)
        require(output, GlobalStateSource(), check, text)
    return answers[key]


def _still_answers(probe: Callable[..., object], args: tuple[object, ...], answer: object, _frame: object) -> bool:
    return probe(*args) is answer


def require(output: OutputGraph, source: Source, check: Callable[[Any], bool], text: str) -> None:
    """Guard that `check` holds for the value at `source`. `text` explains a recompilation."""
    output.guards.add(Guard(source, functools.partial(_polyfill_fact, check=check, text=text)))


def _polyfill_fact(builder: GuardBuilder, guard: Guard, check: Callable[[Any], bool], text: str) -> None:
    manager = builder.get_guard_manager(guard) if guard.name else builder.guard_manager.root
    manager.add_lambda_guard(check, [text], guard.user_stack)
