"""Runs a scenario once, and describes all that it shows as lines of text."""

import contextlib
import io
import math
import re
import warnings
import zlib

import torch

from tests.fuzz.outcomes import BUGS
from tests.fuzz.snapshots import WORLD_NAME, Walk

_FLOAT = re.compile(r"(-?\d+\.\d+(?:e[-+]\d+)?|-?\d+e[-+]\d+)")


class Watcher(Walk):
    """Remembers tensors and their memory from one sight to the next, and reads their values anew."""

    def __init__(self, script, jit):
        super().__init__()
        self.sights = []  # the lines of each call of `see`, and of the end
        self.error, self.calls_that_raise = None, 0
        self._tensors = {}
        names = {"__name__": WORLD_NAME}
        exec(compile(script, "<scenario>", "exec"), names)
        torch.default_generator.manual_seed(0)
        with contextlib.redirect_stdout(io.StringIO()) as self._printed, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            warnings.filterwarnings("always", "fuzzed")
            self._warned = caught
            try:
                names["scenario"](jit, self._see)
            except Exception as error:
                self.error = error
            self._add_sight({})

    def _see(self, **values):
        for value in values.values():
            if isinstance(value, BUGS):
                raise value
            self.calls_that_raise += isinstance(value, Exception)
        self._add_sight(values)

    def _add_sight(self, values):
        ambient = {
            "printed": self._printed.getvalue(),
            "warned": [(str(each.message), each.lineno) for each in self._warned if "fuzzed" in str(each.message)],
            "random": zlib.crc32(torch.get_rng_state().numpy()),
            "modes": (torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")),
        }
        self.lines, self.seen = [], {}
        for name, value in (values | ambient).items():
            self.visit(f"sight {len(self.sights) + 1}: {name}", value)
        self.sights.append(self.lines)

    def summary(self, path, value):
        """With lengths, so that a missing item is not blamed on what follows its list."""
        return f"of {len(value)}" if type(value) in (list, tuple, dict) else super().summary(path, value)

    def tensor_summary(self, path, tensor):
        """Leaves out the strides that address nothing, and where in its memory a tensor with no alias starts."""
        first, _ = self._tensors.setdefault(id(tensor), (path, tensor))
        summary = f"{tensor.dtype} {tuple(tensor.shape)} {tensor.tolist()} grad={tensor.requires_grad, tensor.is_leaf}"
        if first != path:
            summary += f", is ({first})"
        if tensor.numel():
            offset = tensor.storage_offset()
            owner, start = self.storages.setdefault(tensor.untyped_storage().data_ptr(), (path, offset))
            summary += (
                f", strides {[step for step, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]}"
            )
            if owner != path:
                summary += f", {offset - start} from ({owner})"
        return summary


def are_close(expected, actual, tolerance):
    """Whether two lines differ only in their floats, by no more than rounding in the largest of them explains."""
    expected, actual = _FLOAT.split(expected), _FLOAT.split(actual)
    if expected[::2] != actual[::2]:
        return False
    pairs = [(float(left), float(right)) for left, right in zip(expected[1::2], actual[1::2], strict=True)]
    scale = max([1, *(abs(left) for left, _ in pairs)])
    return all(math.isclose(left, right, rel_tol=0, abs_tol=tolerance * scale) for left, right in pairs)
