"""The space in which a capture runs: calls, exceptions and variables, over the heap and the graph."""

import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, cast

from polyfills.naming import name_of, type_name
from tracer.errors import BreakEarlier, GiveUp, Retry, Unsupported
from tracer.facts.inputs import Input, address
from tracer.facts.lessons import Lessons
from tracer.graph.recorder import Recorder
from tracer.heap import kinds
from tracer.heap.heap import Heap
from tracer.heap.values import MISSING, Bound, Obj, Sym, Value
from tracer.lowering import continuation
from tracer.lowering.routine import UNBOUND
from tracer.lowering.steps import Scope
from tracer.machine.frame import Frame
from tracer.machine.interpreter import NO_KEYWORDS, Raised
from tracer.settings import config
from tracer.space.folding import Folder, NotStatic
from tracer.space.refusals import no_way_to_call
from tracer.space.rulebook import DECLINED, Outcome, Rule, has_started
from tracer.space.usage import PolyfillUsage
from tracer.space.variables import Variables

_LONGEST_CHAIN = 100  # of contexts


class RuleState:
    """What one family of rules remembers during a capture. See `Space.state`."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.start()

    def start(self) -> None:
        """Called when the capture first needs it."""

    def commit(self) -> None:
        """Called when the segment ends, to add effects or to object."""


class Space(Heap):
    def __init__(
        self, lessons: Lessons, find_handlers: Callable[[Space, Value], list[Rule]], fullgraph: bool, fuses: bool
    ) -> None:
        super().__init__(lessons)
        self.fullgraph = fullgraph
        self.frames: list[Frame] = []
        self.graph = Recorder(self, self.frames, fuses)
        self.variables = Variables(self, may_break=not fullgraph)
        self.load_global = self.variables.load
        self.polyfills = PolyfillUsage()
        self.generators: list[Obj] = []
        self.last_step = config.max_steps
        self.planned_break: Unsupported | Retry | None = None  # what happens at `last_step`
        self.max_depth = sys.getrecursionlimit()
        self.speculation: object = None  # if a step is unsupported while this is under way, try again without it
        self.before_commit: list[Callable[[], None]] = []
        self._states: dict[type, Any] = {}
        self._find_handlers = find_handlers
        self._handlers: dict[int, tuple[list[Rule], object]] = {}

    def state[State: RuleState](self, kind: type[State]) -> State:
        """The one instance of `kind` in this capture."""
        found: State | None = self._states.get(kind)
        if found is None:
            found = self._states[kind] = kind(self)
            self.before_commit.append(found.commit)
        return found

    # Calls

    def call(self, function: Value, args: Sequence[Value], kwargs: dict[str, Value] = NO_KEYWORDS) -> Outcome:
        while (found := self._handlers.get(address(function))) is None:
            if type(function) is Bound:
                args, function = (function.owner, *args), function.function
            elif type(function) is Input:
                function = self.force(function)
            else:
                self._handlers[address(function)] = (self._find_handlers(self, function), function)
        for handler in found[0]:
            try:  # as `offer` does, on the hottest path
                result = handler(self, *args, **kwargs) if kwargs else handler(self, *args)
            except TypeError as error:
                if has_started(error):
                    raise
            else:
                if result is not DECLINED:
                    return result
        real, first = None if isinstance(function, Obj) else function, self.source_of(args[0]) if args else None
        raise no_way_to_call(self.name_of(function), real, bool(found[0]), first and self.gate.example(first))

    def result_of(self, function: Value, *args: Value) -> Value:
        """The result of a call that is expected to run no Python."""
        result = self.call(function, args)
        if isinstance(result, Frame):
            raise Unsupported(f"`{self.name_of(function)}` runs Python code where none is expected")
        return self.force(result)

    def then(self, result: Outcome, function: Value, *args: Value) -> Outcome:
        """Call `function(*args, result)`, once there is a result if `result` is still a frame."""
        if not isinstance(result, Frame):
            return self.call(function, (*args, result))
        routine = continuation(len(args) + 2)
        frame = Frame(routine, _OUR_SCOPE, [UNBOUND] * len(routine.slot_names), self.step)
        frame.stack = [function, *args]
        result.below = (frame, *result.below)
        return result

    def call_special(self, owner: Value, name: str, *args: Value, kwargs: dict[str, Value] = NO_KEYWORDS) -> Outcome:
        """Call a method of the class of `owner`, as an operator does. MISSING if it has none."""
        found = self.classes.lookup(self.type_of(owner), name)
        if found is None and name not in ("__hash__", "__iter__", "__reversed__"):
            raise Unsupported(f"`{name}` of a {self.type_name(owner)} is None")
        if found is MISSING or found is None:
            return MISSING
        return self.call_unbound(found, owner, args, kwargs)

    def call_unbound(
        self, attribute: Value, owner: Value, args: Sequence[Value], kwargs: dict[str, Value] = NO_KEYWORDS
    ) -> Outcome:
        """Call a class attribute as a method of `owner`."""
        kind = self.type_of(attribute)
        if kind is types.FunctionType or kind in kinds.METHOD_DESCRIPTORS:
            return self.call(attribute, (owner, *args), kwargs)
        if kind is kinds.InstanceMethod:
            return self.call(self.member(self.as_object(attribute), "__func__"), (owner, *args), kwargs)
        getter = self.classes.lookup(kind, "__get__")
        if getter is MISSING:
            return self.call(attribute, args, kwargs)
        return self.call(_bind_then_call, (getter, attribute, owner, *args), kwargs)

    def name_of(self, function: Value) -> str:
        if isinstance(function, Obj):
            real = function.source and self.gate.example(function.source)
            return getattr(real, "__qualname__", None) or function.cls.__qualname__
        return name_of(function)

    # Real objects

    def real_object(self, value: Value) -> Any:
        """The real object behind a value that existed before the capture, guarded by identity."""
        value = self.force(value)
        self.classes.check_can_leave(value)
        if type(value) is tuple:
            return tuple(map(self.real_object, value))
        if type(value) is Obj and value.cls is list and value.source is None:
            return [*map(self.real_object, value.data)]
        if isinstance(value, Obj) and value.source is not None and value.writes is None:
            return self.gate.pin(value.source)
        try:
            return Folder(self).to_real(value) if isinstance(value, (Obj, Sym, Bound)) else value
        except NotStatic:
            raise Unsupported(f"a new {self.type_name(value)} is needed for real") from None

    def fold(
        self, function: Any, args: Sequence[Value], kwargs: dict[str, Value], folder: Folder | None = None
    ) -> Value:
        """Call a pure function now. DECLINED if the arguments or the result are not static."""
        folder = folder or Folder(self)
        try:
            reals = [folder.to_real(arg) for arg in args]
            keywords = {name: folder.to_real(arg) for name, arg in kwargs.items()}
            return folder.from_real(self.native(function, *reals, **keywords))
        except NotStatic:
            return DECLINED

    def native[Result](self, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
        """Call a real function. What it raises becomes the traced program's exception."""
        try:
            return function(*args, **kwargs)
        except Unsupported, Raised, BreakEarlier, Retry:
            raise
        except Exception as error:
            raise self.adopt_error(error) from None

    # Exceptions

    def error(self, cls: type[BaseException], *args: Value, cause: Value = None, **fields: Value) -> Raised:
        error = self.new(cls, args, **fields)
        if cause is not None:
            error.members = {"__cause__": cause, "__context__": cause, "__suppress_context__": True}
        return Raised(error)

    def type_error(self, template: str, *values: Value) -> Raised:
        """A TypeError that names the types of `values`, as C does."""
        return self.error(TypeError, template.format(*map(self.type_name, values)))

    def type_name(self, value: Value) -> str:
        return type_name(self.visible_type(value))

    def adopt_error(self, error: Exception) -> Exception:
        try:
            args = [*map(Folder(self).from_real, error.args)]
        except NotStatic:
            return Unsupported(f"a {type(error).__name__} holds objects that cannot be rebuilt")
        if isinstance(error, (MemoryError, RecursionError, FloatingPointError, Warning)) or vars(error):
            return Unsupported(f"{type(error).__name__}: {error}")
        return self.error(type(error), *args)

    def outer_exception(self) -> Value:
        """What the caller of the compiled function is handling."""
        return self.gate.outer_exception()

    def set_context(self, error: Value, context: Value) -> None:
        error, context = self.as_object(error), self.force(context)
        if not isinstance(context, Obj):
            if error.source is None and "__context__" not in (error.members or ()):
                self.store_member(error, "__context__", self.outer_exception())
        elif error is not context:
            link: Value = context
            for _ in range(_LONGEST_CHAIN):  # CPython leaves no cycle
                if not isinstance(link, Obj) or not link.members:
                    break
                holder, link = link, link.members.get("__context__")
                if link is error:
                    self.store_member(holder, "__context__", link := None)
            self.store_member(error, "__context__", context)

    def add_to_traceback(self, frame: Frame, error: Value) -> None:
        """The `data` of a new traceback is a frame, its position, and the traceback below."""
        error = self.as_object(error)
        if frame.routine.code.co_name == "__getattr__" and error.cls is AttributeError and len(frame.slots) > 1:
            given = {"obj": frame.slots[0], "name": frame.slots[1]}  # as `getattr` fills them in
            if error.source is None and UNBOUND not in given.values():
                error.members = given | (error.members or {})
        below = self.member(error, "__traceback__")
        if type(below) is not Obj or below.source is not None or below.data[0] is not frame:
            entry = self.new(types.TracebackType, (frame, frame.pc, None if below is MISSING else below))
            self.store_member(error, "__traceback__", entry)

    def hurry(self) -> None:
        """Have the capture stop at its next step, and begin again if nothing ends the call."""
        self.last_step, self.planned_break = 0, Retry()

    def reach_last_step(self) -> None:
        raise self.planned_break or GiveUp(
            f"the capture has taken more than {config.max_steps:,} steps",
            "Compile the body of the loop, or raise tracer.config.max_steps.",
        )

    # Variables

    def keywords(self, mapping: Value) -> dict[str, Value]:
        keywords: dict[str, Value] = self.contents(self.force(mapping))
        for key in keywords:
            if type(key) is not str and not issubclass(self.type_of(key), str):
                raise self.error(TypeError, "keywords must be strings")
        return keywords

    def load_cell(self, cell: Value) -> Value:
        contents = self.member(self.as_object(cell), "cell_contents")
        return UNBOUND if contents is MISSING else contents


def _bind_then_call(getter: Any, attribute: object, owner: object, /, *args: object, **kwargs: object) -> object:
    return getter(attribute, owner, type(owner))(*args, **kwargs)


_OUR_SCOPE = Scope(cast(types.FunctionType, _bind_then_call))
