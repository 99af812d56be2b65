"""The space in which a capture runs."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, cast

import polyfills
from polyfills.naming import name_of
from tracer.errors import GiveUp, Unsupported
from tracer.graph.recorder import Recorder
from tracer.guards.gate import Input
from tracer.guards.variation import Variation
from tracer.heap import kinds
from tracer.heap.heap import Heap
from tracer.heap.values import MISSING, Bound, Obj, Sym, Value
from tracer.lowering import continuation
from tracer.lowering.program import UNBOUND
from tracer.lowering.steps import Scope, is_our_module
from tracer.machine.frame import Frame, GeneratorFrame
from tracer.machine.interpreter import NO_KEYWORDS, Raised
from tracer.settings import config
from tracer.space import callees, rulebook
from tracer.space.folding import Folder, NotStatic
from tracer.space.rulebook import DECLINED, Rule

_C_FUNCTIONS = {types.BuiltinFunctionType, types.ClassMethodDescriptorType, *kinds.METHOD_DESCRIPTORS}


class Space(Heap):
    def __init__(self, variation: Variation, *, fullgraph: bool, backend_traces: bool) -> None:
        super().__init__(variation)
        self.fullgraph = fullgraph
        self._outer_exception = sys.exception()
        self.graph = Recorder(self, backend_traces)
        self.frames: list[Frame] = []
        self.last_step = config.max_steps
        self.planned_break: Unsupported | None = None  # what happens at `last_step`
        self.max_depth = sys.getrecursionlimit()
        self.attempt: object = None  # if this is under way when a step is unsupported, capture again without it
        self.deviates = False  # whether it has done what plain Python would refuse to
        self.generators: list[Obj] = []
        self.polyfill_calls: set[int] = set()  # the steps at which a polyfill was inlined
        self.folded: dict[Any, None] = {}
        self.inlined: dict[Any, None] = {}
        self.notes: dict[object, Any] = {}  # what rules need to remember, each under its own key
        self.before_commit: list[Callable[[], None]] = []
        self._handlers: dict[int, tuple[list[Rule], object]] = {}
        self._scopes: dict[int, Scope] = {}
        self._globals: dict[int, tuple[Obj, Obj]] = {}

    # Calls

    def call(self, function: Value, args: Sequence[Value], kwargs: dict[str, Value] = NO_KEYWORDS) -> Value:
        """The result of a call, or a frame that will return it."""
        while (found := self._handlers.get(id(function))) is None:
            if type(function) is Bound:
                function, args = function.function, (function.owner, *args)
            elif type(function) is Input:
                function = self.force(function)
            else:
                self._handlers[id(function)] = (self._find_handlers(function), function)
        try:
            for handler in found[0]:
                result = handler(self, *args, **kwargs) if kwargs else handler(self, *args)
                if result is not DECLINED:
                    return result
        except TypeError as error:
            if not _is_bad_call(error):
                raise
            raise Unsupported(f"`{self.name_of(function)}` is called with unexpected arguments") from None
        raise self._no_polyfill(function)

    def _find_handlers(self, function: Value) -> list[Rule]:
        """The ways to work out a call of `function`, in the order to try them."""
        handlers: list[Rule] = []
        is_object = isinstance(function, Obj)
        real = (function.source and function.source.real) if is_object else function
        substitution = polyfills.lookup(real)
        if substitution is not None:
            handlers.append(functools.partial(callees.call_polyfill, substitution))
        if id(real) in rulebook.RULES:
            is_users = substitution is not None and not is_our_module(substitution.traceable.__module__)
            handlers.insert(is_users, rulebook.RULES[id(real)][1])
        if real is not None and not (is_object and kinds.native_base(function.cls) is object):
            handlers += filter(None, [finder(real) for finder in rulebook.FAMILY_RULES])
        if is_object and handlers:
            self.expect_identity(function.source)
        cls = self.type_of(function)
        if cls is types.FunctionType:
            callee = callees.PythonFunction(self, self.as_object(function))
            special = rulebook.FUNCTION_RULES.get((callee.module, callee.program.code.co_qualname))
            if special is not None:
                handlers.append(lambda space, /, *a, **k: special(space, function, *a, **k))
            handlers.append(callee.enter)
        elif cls not in _C_FUNCTIONS:
            handlers.append(functools.partial(callees.call_object, function))
        return handlers

    def name_of(self, function: Value) -> str:
        if isinstance(function, Obj):
            real = function.source and function.source.real
            return getattr(real, "__qualname__", None) or function.cls.__qualname__
        return name_of(function)

    def _no_polyfill(self, function: Value) -> Unsupported:
        name, parameters = self.name_of(function), "(*args, **kwargs)"
        if not isinstance(function, Obj):
            with contextlib.suppress(TypeError, ValueError):
                parameters = str(inspect.signature(function))
        return Unsupported(
            f"`{name}` is written in C and has no polyfill for this call",
            "If it can be written in Python that has no effects outside the program:\n"
            f"    @polyfills.substitute_in_graph({name})\n"
            f"    def {name.rpartition('.')[2].strip('_')}{parameters}:\n"
            "        ...",
        )

    @staticmethod
    def is_frame(result: Value) -> bool:
        return type(result) is Frame or type(result) is GeneratorFrame

    def then(self, result: Value, function: Value, *args: Value) -> Value:
        """Call `function(*args, result)`, once there is a result if `result` is still a frame."""
        if not isinstance(result, Frame):
            return self.call(function, (*args, result))
        program = continuation(len(args) + 2)
        frame = Frame(program, _OUR_SCOPE, [UNBOUND] * len(program.slot_names), self.step)
        frame.stack = [function, *args]
        result.below = (frame, *result.below)
        return result

    def call_special(self, owner: Value, name: str, *args: Value, kwargs: dict[str, Value] = NO_KEYWORDS) -> Value:
        """Call a method of the class of `owner`, as an operator does. MISSING if it has none."""
        found = self.lookup(self.type_of(owner), name)
        if found is MISSING or found is None:
            return MISSING
        return self.call_unbound(found, owner, args, kwargs)

    def call_unbound(
        self, attribute: Value, owner: Value, args: Sequence[Value], kwargs: dict[str, Value] = NO_KEYWORDS
    ) -> Value:
        """Call a class attribute as a method of `owner`."""
        kind = self.type_of(attribute)
        if kind is types.FunctionType or kind in kinds.METHOD_DESCRIPTORS:
            return self.call(attribute, (owner, *args), kwargs)
        if kind is kinds.InstanceMethod:
            return self.call(self.member(self.force(attribute), "__func__"), (owner, *args), kwargs)
        getter = self.lookup(kind, "__get__")
        if getter is MISSING:
            return self.call(attribute, args, kwargs)
        return self.call(_bind_then_call, (getter, attribute, owner, *args), kwargs)

    def real_object(self, value: Value) -> Any:
        """The real object behind a value that existed before the capture, guarded by identity."""
        value = self.force(value)
        self.check_can_leave(value)
        if type(value) is tuple:
            return tuple(map(self.real_object, value))
        if type(value) is Obj and value.cls is list and value.source is None:
            return [*map(self.real_object, value.data)]
        if isinstance(value, Obj) and value.source is not None and value.journal is None:
            self.expect_identity(value.source)
            return value.source.real
        try:
            return Folder(self).to_real(value) if isinstance(value, (Obj, Sym, Bound)) else value
        except NotStatic:
            raise Unsupported(f"a new {self.type_name(value)} is needed for real") from None

    def scope_of(self, function: Any) -> Scope:
        key = id(function.__globals__)
        if key not in self._scopes:
            self._scopes[key] = Scope(function)
        return self._scopes[key]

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

    def native(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a real function. What it raises becomes the traced program's exception."""
        try:
            return function(*args, **kwargs)
        except (Unsupported, Raised):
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
        cls = self.visible_type(value)
        is_qualified = kinds.is_immutable(cls) and cls.__module__ != "builtins"
        return f"{cls.__module__}.{cls.__name__}" if is_qualified else cls.__name__

    def adopt_error(self, error: Exception) -> Exception:
        try:
            args = Folder(self).from_real(error.args)
        except NotStatic:
            return Unsupported(f"a {type(error).__name__} holds objects that cannot be rebuilt")
        if isinstance(error, (MemoryError, RecursionError)) or vars(error):
            return Unsupported(f"{type(error).__name__}: {error}")
        return self.error(type(error), *args)

    def outer_exception(self) -> Input:
        """What the caller of the compiled function is handling."""
        return self.gate.derive(self._outer_exception, f"{self.gate.constant(sys.exception)}()")

    def set_context(self, error: Value, context: Value) -> None:
        error, context = self.force(error), self.force(context)
        if context is None:
            if error.source is None and "__context__" not in (error.members or ()):
                self.store_member(error, "__context__", self.outer_exception())
        elif error is not context:
            if context.members and context.members.get("__context__") is error:
                self.store_member(context, "__context__", None)  # CPython leaves no cycle
            self.store_member(error, "__context__", context)

    def add_to_traceback(self, frame: Frame, error: Value) -> None:
        """The `data` of a new traceback is a frame, its position, and the traceback below."""
        error = self.force(error)
        below = self.member(error, "__traceback__")
        if type(below) is not Obj or below.source is not None or below.data[0] is not frame:
            entry = self.new(types.TracebackType, (frame, frame.pc, None if below is MISSING else below))
            self.store_member(error, "__traceback__", entry)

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

    def globals_of(self, scope: Scope) -> Obj:
        return self._namespaces_of(scope)[0]

    def _namespaces_of(self, scope: Scope) -> tuple[Obj, Obj]:
        found = self._globals.get(id(scope.globals))
        if found is None:
            label, pin = f"vars({scope.globals.get('__name__')})", self.gate.constant_input
            found = self._globals[id(scope.globals)] = (
                self.force(pin(scope.globals, label)),
                self.force(pin(scope.builtins, "vars(builtins)")),
            )
        return found

    def load_global(self, scope: Scope, name: str) -> Value:
        if scope.is_ours:
            real = scope.globals.get(name, MISSING)
            return self.pinned(scope.builtins[name] if real is MISSING else real)
        namespace, builtins = self._globals.get(id(scope.globals)) or self._namespaces_of(scope)
        found = self.get_key(namespace, name)
        if found is MISSING:
            found = self.get_key(builtins, name)
        return UNBOUND if found is MISSING else found

    def load_cell(self, cell: Value) -> Value:
        contents = self.member(self.force(cell), "cell_contents")
        return UNBOUND if contents is MISSING else contents


def _bind_then_call(getter: Any, attribute: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getter(attribute, owner, type(owner))(*args, **kwargs)


_OUR_SCOPE = Scope(cast(types.FunctionType, _bind_then_call))


def _is_bad_call(error: TypeError) -> bool:
    """Whether a rule refused its arguments, as opposed to failing after it had started."""
    entry = error.__traceback__
    while entry is not None and entry.tb_next is not None:
        entry = entry.tb_next
    return entry is not None and entry.tb_frame.f_code.co_name in ("call", "call_method", "<lambda>")
