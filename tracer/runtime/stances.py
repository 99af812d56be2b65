"""The switches with which a program, or its environment, tells torch.compile not to compile."""

import os
from typing import Any

from tracer import internals

_VARIABLES = ("POLYTRACE_DISABLE", "TORCH_COMPILE_DISABLE", "TORCHDYNAMO_DISABLE")


def is_disabled() -> bool:
    return any(os.environ.get(name) == "1" for name in _VARIABLES)


def current() -> Any:
    """What `torch.compiler.set_stance` has set, or None if that is nothing."""
    stance = internals.stance()
    return None if stance is None or (stance.stance == "default" and stance.backend is None) else stance


def name() -> str:
    return str(getattr(current(), "stance", "default"))


def default_backend() -> Any:
    return internals.backend_registry.get_default_backend() if internals.is_dynamo_loaded() else "inductor"
