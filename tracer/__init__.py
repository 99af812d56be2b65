"""A bytecode tracer for PyTorch: a fast, exact drop-in for `torch.compile`."""

from tracer.api import Capture, capture, compile, reset
from tracer.errors import BackendError, InternalError, Unsupported
from tracer.reporting.explaining import explain
from tracer.settings import config

__all__ = [
    "BackendError",
    "Capture",
    "InternalError",
    "Unsupported",
    "capture",
    "compile",
    "config",
    "explain",
    "reset",
]
