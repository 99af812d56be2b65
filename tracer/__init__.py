"""A bytecode tracer for PyTorch: a fast, exact drop-in for `torch.compile`."""

from tracer.api import Capture, capture, compile, compile_in_place, reset
from tracer.errors import BackendError, InternalError, InternalWarning, Unsupported
from tracer.reporting.explaining import explain
from tracer.settings import config

__all__ = [
    "BackendError",
    "Capture",
    "InternalError",
    "InternalWarning",
    "Unsupported",
    "capture",
    "compile",
    "compile_in_place",
    "config",
    "explain",
    "reset",
]
