"""Exception objects. Their `data` is their arguments."""

import sys
import types
from typing import Any

from polyfills.registry import untraceable
from tracer.errors import Unsupported
from tracer.heap import kinds
from tracer.heap.values import MISSING, Obj, Value
from tracer.lowering import steps
from tracer.machine.frame import handled_exception
from tracer.machine.native import call_site, traceback_at
from tracer.rules.defining import family, method, rule, traced
from tracer.rules.python.instances import allocate, remake
from tracer.space import rulebook
from tracer.space.folding import Folder, NotStatic
from tracer.space.rulebook import DECLINED, RECIPES, Outcome, Rule
from tracer.space.space import Space

_FIELDS = vars(BaseException)
_INSPECT_ARGUMENTS = (OSError, UnicodeError, SyntaxError, BaseExceptionGroup)


def _new(space: Space, cls: Value, /, *args: Value, **kwargs: Value) -> Value:
    made = allocate(space, cls, BaseException, args)
    if made.cls is OSError and len(args) == 2:
        made.cls = type(OSError(space.concrete(args[0]), ""))
    needs_several = issubclass(made.cls, BaseExceptionGroup) or kinds.native_base(made.cls).__base__ is UnicodeError
    if needs_several or (issubclass(made.cls, _INSPECT_ARGUMENTS) and len(args) > 1 + issubclass(made.cls, OSError)):
        raise Unsupported(f"a {made.cls.__name__} is made, which takes its arguments apart")
    return made


def _init(space: Space, error: Value, /, *args: Value, **kwargs: Value) -> Value:
    error = space.as_object(error)
    if error.source is not None or error.members:
        return DECLINED
    space.native(_blank(error.cls, ()).__init__, *args, **kwargs)
    error.data = args
    for name, value in kwargs.items():
        space.store_member(error, name, value)
    return None


def _blank(cls: type, args: tuple[Any, ...]) -> Any:
    """An instance of the builtin base of `cls`."""
    return kinds.native_base(cls)(*args)


def _describe(slot: Any, space: Space, error: Value) -> Outcome:
    error = space.as_object(error)
    if kinds.native_base(error.cls).__base__ in (UnicodeError, BaseExceptionGroup) or (
        error.source and issubclass(error.cls, (*_INSPECT_ARGUMENTS, ImportError))
    ):
        return DECLINED  # its fields decide its text
    args = space.contents(error)
    if slot is BaseException.__str__ and len(args) == 1:
        return space.call(str, args)
    try:
        lookalike = _blank(error.cls, Folder(space).to_real(args))
        for name in (error.members or {}).keys() & vars(slot.__objclass__).keys() - _FIELDS.keys():
            setattr(lookalike, name, Folder(space).to_real(space.member(error, name)))
    except NotStatic:
        if slot is BaseException.__str__:
            return space.call(str, (args,))
        return space.call(repr, args) if slot is KeyError.__str__ and len(args) == 1 else DECLINED
    text: str = slot(lookalike)
    return text.replace(type(lookalike).__name__, error.cls.__name__, 1) if slot.__name__ == "__repr__" else text


@family
def _exception_slots(real: Any) -> Rule | None:
    if type(real) is types.BuiltinFunctionType and real.__name__ == "__new__":
        owner = real.__self__
        return _new if isinstance(owner, type) and issubclass(owner, BaseException) else None
    if type(real) is types.WrapperDescriptorType and issubclass(real.__objclass__, BaseException):
        if real.__name__ in ("__str__", "__repr__"):
            return lambda space, error: _describe(real, space, error)
        return _init if real.__name__ == "__init__" else None
    return None


def _store_args(space: Space, error: Obj, args: Value) -> None:
    args = space.force(args)
    if type(args) is not tuple:
        raise Unsupported("the arguments of an exception are set to something other than a tuple")
    if not error.source and issubclass(error.cls, (*_INSPECT_ARGUMENTS, ImportError, StopIteration, SystemExit)):
        raise Unsupported("the arguments of a new exception are changed, and its fields keep the old ones")
    space.store_member(error, "args", args)
    error.data = args


def _store_cause(space: Space, error: Obj, cause: Value) -> None:
    space.store_member(error, "__cause__", cause)
    space.store_member(error, "__suppress_context__", True)


rulebook.GETTERS[id(_FIELDS["args"])] = Space.contents
rulebook.SETTERS[id(_FIELDS["args"])] = _store_args
rulebook.SETTERS[id(_FIELDS["__cause__"])] = _store_cause
rulebook.PROTOTYPES[BaseException] = lambda space, error, _: _blank(error.cls, error.data)


RECIPES[BaseException] = lambda _, made: (remake, made.cls, *made.data)
RECIPES[types.TracebackType] = lambda space, it: (traceback_at, space.pinned(call_site(*it.data[:2])), it.data[2])
method(BaseException, "with_traceback")(lambda space, it, entry: space.store_member(it, "__traceback__", entry) or it)
method(BaseException, "add_note")(lambda space, error, note: space.call(_add_note, (error, note)))


def _add_note(error: BaseException, note: str) -> None:
    if not isinstance(note, str) or not isinstance(getattr(error, "__notes__", []), list):
        untraceable("a note is not a string, or the notes are not a list")
    if not hasattr(error, "__notes__"):
        error.__notes__ = []
    error.__notes__.append(note)


@rule(steps.exception_to_raise)
def _exception_to_raise(space: Space, value: Value, cause: Value = MISSING) -> Value:
    is_ready = cause is MISSING and issubclass(space.type_of(value), BaseException)
    return value if is_ready else DECLINED


@rule(sys.exception)
def _current_exception(space: Space) -> Value:
    handled = handled_exception(space.frames)
    return space.outer_exception() if handled is None else handled


@rule(sys.exc_info)
@traced
def _exception_info() -> tuple[Any, Any, Any]:
    error = sys.exception()
    return (None, None, None) if error is None else (type(error), error, error.__traceback__)
