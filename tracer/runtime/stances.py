"""The switches with which a program, or its environment, tells torch.compile not to compile."""

import os
import sys
from typing import Any

from tracer import internals

_VARIABLES = ("POLYTRACE_DISABLE", "TORCH_COMPILE_DISABLE", "TORCHDYNAMO_DISABLE")


def is_disabled() -> bool:
    return any(os.environ.get(name) == "1" for name in _VARIABLES)


def current() -> Any:
    """What `torch.compiler.set_stance` has set, or None if that is nothing."""
    stance = getattr(sys.modules.get(internals.LATE_NAMES["_stance"]), "_stance", None)
    return None if stance is None or (stance.stance == "default" and stance.backend is None) else stance


def name() -> str:
    return str(getattr(current(), "stance", "default"))


def default_backend() -> Any:
    is_set = internals.is_loaded("backend_registry")
    return internals.late.backend_registry.get_default_backend() if is_set else "inductor"
