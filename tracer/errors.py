"""What the tracer raises. A user's own exception is never wrapped in one of these."""

from typing import NamedTuple

DEFAULT_HINT = "Move this step out of the compiled function."
SKIP_HINT = "Move it out of the compiled function, or skip it when torch.compiler.is_compiling()."


class Location(NamedTuple):
    """A line of the user's code."""

    filename: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.filename}:{self.line} in {self.function}"


class Unsupported(RuntimeError):
    """A step that cannot be captured: a graph break, or under `fullgraph=True` an error."""

    def __init__(self, reason: str, hint: str = DEFAULT_HINT) -> None:
        super().__init__(reason, hint)
        self.reason = reason
        self.hint = hint
        self.stack: tuple[Location, ...] = ()

    @property
    def location(self) -> Location | None:
        """The innermost line of `stack`."""
        return self.stack[-1] if self.stack else None

    def __str__(self) -> str:
        places = [f"  at {place}" for place in reversed(self.stack[-8:])]
        return "\n".join([self.reason, *places, f"  hint: {self.hint}"])


class GiveUp(Unsupported):
    """No break would help, as when a limit is reached. The rest of the call is plain Python."""


class NotYet(GiveUp):
    """This call sets something up, once. It runs as plain Python even under `fullgraph=True`."""


class AroundForward(Unsupported):
    """A hook that shards a module. Outside the compiled module's `forward`, even `fullgraph=True` allows the break."""


class InvalidControlFlow(Unsupported):
    """The functions given to `cond` or `while_loop` do not fit together. No mode can run them."""


class BackendError(RuntimeError):
    """A backend failed to compile a graph. The backend's own exception is the cause."""


class InternalError(RuntimeError):
    """A bug in polytrace. The original exception is the cause."""


class InternalWarning(RuntimeWarning):
    """A bug in polytrace, for which a call runs as plain Python."""


class OperationFails(Exception):
    """The operation raises `error` on tensors with this metadata. If that is not certain, it is very likely."""

    def __init__(self, error: Exception, is_certain: bool) -> None:
        self.error = error
        self.is_certain = is_certain


class BreakEarlier(Exception):
    """What an earlier step made cannot cross the end of this capture, so the graph must break at that step."""

    def __init__(self, step: int, cause: Unsupported) -> None:
        self.step = step
        self.cause = cause


class Retry(Exception):
    """The capture has learned something that it needed from the start, and must begin again."""
