"""The interpreter: one loop that moves values between frames, and never calls itself."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from tracer.errors import GiveUp, InvalidControlFlow, Unsupported
from tracer.lowering import routine as op
from tracer.lowering.routine import DONE, NO_SELF, NULL, UNBOUND
from tracer.lowering.steps import Scope
from tracer.machine.frame import Frame, GeneratorFrame, Resumer, State, handled_exception

NO_KEYWORDS: dict[str, Any] = {}
_MAX_FRAMES = 20_000  # ours included, which do not count against Python's recursion limit


class Raised(Exception):
    """An exception of the interpreted program, on its way to that program's handlers."""

    def __init__(self, error: Any, needs_context: bool = True) -> None:
        self.error = error
        self.needs_context = needs_context


class Call(NamedTuple):
    function: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]


class Break(Exception):
    """The top frame waits for the result of `call`, which the space could not work out."""

    def __init__(self, cause: Unsupported, call: Call) -> None:
        self.cause = cause
        self.call = call


class HandOver(Exception):
    """The top frame stands where CPython can go on with it."""


class Space(Protocol):
    """What the interpreter needs to know about values."""

    frames: list[Frame]
    step: int
    last_step: int
    max_depth: int

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """The result, or a Frame that will return it."""

    def force(self, value: Any) -> Any:
        """A bool or a tuple, as a real one."""

    def keywords(self, mapping: Any) -> dict[str, Any]: ...
    def load_global(self, scope: Scope, name: str) -> Any: ...
    def load_cell(self, cell: Any) -> Any: ...
    def type_of(self, value: Any) -> type: ...
    def error(self, cls: type[BaseException], *args: Any, cause: Any = None, **fields: Any) -> Raised: ...
    def set_context(self, error: Any, context: Any) -> None: ...
    def add_to_traceback(self, frame: Frame, error: Any) -> None: ...
    def reach_last_step(self) -> None: ...


def run(space: Space, raised: Raised | None = None) -> Any:
    """Run `space.frames` until the first of them returns, after raising `raised` in the last.

    Raises `Raised` if no handler takes an exception, and `Break` at a call that is unsupported.
    """
    while True:
        if raised is not None:
            unwind(space, raised)
        try:
            return _advance(space)
        except Raised as caught:
            raised = caught


def unwind(space: Space, raised: Raised) -> None:
    """Move to the handler of an exception, or raise it again if there is none."""
    frames, error = space.frames, raised.error
    if raised.needs_context:
        space.set_context(error, handled_exception(frames))
    while frames:
        frame = frames[-1]
        if not frame.scope.is_ours:
            space.add_to_traceback(frame, error)
        handler = frame.routine.handlers[frame.pc - 1] if frame.pc else None
        if handler is not None:
            del frame.stack[handler.depth :]
            frame.stack += (0, error) if handler.pushes_offset else (error,)
            frame.pc = handler.target
            return
        frames.pop()
        if isinstance(frame, GeneratorFrame):
            frame.state = State.FINISHED
            if issubclass(space.type_of(error), StopIteration):
                message = "generator raised StopIteration"
                error = space.error(RuntimeError, message, cause=error).error
    raise Raised(error, needs_context=False)


def _advance(space: Space) -> Any:
    frames, call = space.frames, space.call
    function: Any
    args: Sequence[Any]
    while True:
        frame = frames[-1]
        ops, stack, slots, pc = frame.routine.ops, frame.stack, frame.slots, frame.pc
        while True:
            kind, a, b = ops[pc]
            pc += 1
            if kind < op.APPLY:
                if kind == op.LOAD_LOCAL:
                    if (value := slots[a]) is UNBOUND:
                        frame.pc = pc
                        raise _unbound(space, frame, a)
                    stack.append(value)
                elif kind == op.CONST:
                    stack.append(a)
                elif kind == op.BRANCH:
                    value = stack.pop()
                    if value is b or (value is not (not b) and space.force(value) is b):
                        pc = a
                elif kind == op.STORE_LOCAL:
                    slots[a] = stack.pop()
                elif kind == op.LOAD_GLOBAL:
                    frame.pc = pc
                    if (value := space.load_global(frame.scope, a)) is UNBOUND:
                        raise space.error(NameError, f"name {a!r} is not defined", name=a)
                    stack.append(value)
                elif kind == op.POP:
                    stack.pop()
                elif kind == op.LOOP_EXIT:
                    if stack[-1] is DONE:
                        stack.pop()
                        pc = a
                elif kind == op.RETURN:
                    value = stack.pop()
                    frames.pop()
                    if not frames:
                        return value
                    if type(frame) is GeneratorFrame:
                        value = finish_generator(space, frame, value)
                    frames[-1].stack.append(value)
                    break
                elif kind == op.JUMP:
                    frame.pc = pc
                    space.step += 1
                    if space.step > space.last_step:
                        space.reach_last_step()
                    pc = a
                else:
                    frame.pc = pc
                    _execute_rare(space, frame, kind, a)
                    if kind == op.YIELD:
                        break
                    pc = frame.pc
                continue

            kwargs = NO_KEYWORDS
            if kind == op.APPLY:
                function, args = a, b[0](stack)
                if b[1]:
                    del stack[-b[1] :]
            elif kind == op.LOAD_ATTRIBUTE:
                function, args = getattr, (stack.pop(), a)
            elif kind == op.TRUTH:
                if stack[-1] is True or stack[-1] is False:
                    continue
                function, args = a, (stack.pop(),)
            elif kind == op.CALL:
                function, *args = stack[-a:]
                del stack[-a:]
                if args[0] is NO_SELF or args[0] is NULL:
                    del args[0]
                if b:
                    kwargs = dict(zip(b, args[-len(b) :], strict=True))
                    del args[-len(b) :]
            else:
                function, _, packed, mapping = stack[-4:]
                del stack[-4:]
                frame.pc = pc
                args = space.force(packed)
                if mapping is not NULL:
                    kwargs = space.keywords(mapping)

            frame.pc = pc
            space.step += 1
            try:
                if space.step >= space.last_step:
                    space.reach_last_step()
                result = call(function, args, kwargs)
            except GiveUp, InvalidControlFlow:
                raise
            except Unsupported as cause:
                raise Break(cause, Call(function, args, kwargs)) from None
            if type(result) is Frame or type(result) is GeneratorFrame:
                result.depth = frame.depth + (not result.scope.is_ours)
                if result.depth > space.max_depth or len(frames) > _MAX_FRAMES:
                    raise GiveUp(
                        f"calls nest deeper than the recursion limit of {sys.getrecursionlimit()}",
                        "Look for a recursion that never ends, or use sys.setrecursionlimit.",
                    )
                if result.below:
                    for below in result.below:
                        below.depth = frame.depth
                    frames += result.below
                    result.below = ()
                frames.append(result)
                break
            stack.append(result)


def _execute_rare(space: Space, frame: Frame, kind: int, a: Any) -> None:
    stack = frame.stack
    if kind == op.LOAD_CELL:
        if (value := space.load_cell(frame.slots[a])) is UNBOUND:
            raise _unbound(space, frame, a)
        stack.append(value)
    elif kind == op.PACK:
        stack[len(stack) - a :] = (tuple(stack[len(stack) - a :]),)
    elif kind == op.SPREAD:
        stack += space.force(stack.pop())[::-1]
    elif kind == op.LOAD_SLOT:
        stack.append(frame.slots[a])
    elif kind == op.SWAP:
        stack[-1], stack[-a] = stack[-a], stack[-1]
    elif kind == op.COPY:
        stack.append(stack[-a])
    elif kind == op.YIELD:
        assert isinstance(frame, GeneratorFrame)
        frame.state = State.SUSPENDED
        space.frames.pop()
        value = stack.pop()
        space.frames[-1].stack.append((False, value) if frame.resumer is Resumer.DELEGATE else value)
    elif kind == op.DELEGATE_EXIT:
        finished, value = stack.pop()
        if finished:
            del stack[-2:]
            frame.pc = a
        stack.append(value)
    elif kind == op.LOAD_SCOPE:
        stack.append(frame.scope)
    elif kind == op.BEGIN_HANDLER:
        stack.insert(-1, frame.handling)
        frame.handling = stack[-1]
    elif kind == op.END_HANDLER:
        frame.handling = space.force(stack.pop())
    elif kind == op.LOAD_HANDLED:
        stack.append(handled_exception(space.frames))
    elif kind == op.HAND_OVER:
        frame.routine, frame.pc = a, frame.pc - 1
        raise HandOver
    else:
        assert kind == op.RAISE
        raise Raised(stack.pop(), needs_context=a)


def finish_generator(space: Space, frame: GeneratorFrame, value: Any) -> Any:
    """What the resumer of a generator gets when that returns `value`."""
    frame.state = State.FINISHED
    if frame.resumer is Resumer.DELEGATE:
        return True, value
    if frame.resumer is Resumer.SEND:
        raise space.error(StopIteration, *(() if value is None else (value,)))
    return frame.resumer


def _unbound(space: Space, frame: Frame, slot: int) -> Raised:
    assert not frame.scope.is_ours, frame.location
    problem = f"variable {frame.routine.slot_names[slot]!r} where it is not associated with a value"
    if slot < frame.routine.first_free:
        return space.error(UnboundLocalError, f"cannot access local {problem}")
    return space.error(NameError, f"cannot access free {problem} in enclosing scope")
