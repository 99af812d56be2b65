"""Gives the registry's polyfills to `torch.compile`.

Importing this package imports no torch and changes nothing. The modules that subclass Dynamo's
private classes are imported only after `support` has found that those classes fit.
"""

import contextlib
import threading

from polyfills.dynamo.support import UnsupportedTorchError, require_supported_torch

__all__ = ["Installation", "UnsupportedTorchError", "install_into_dynamo"]

_lock = threading.Lock()
_installations: set[Installation] = set()
_bridge = contextlib.ExitStack()


class Installation(contextlib.AbstractContextManager["Installation"]):
    """One claim on the bridge, which stays in place until every claim is removed."""

    def remove(self) -> None:
        """Give up this claim. The last one puts Dynamo back as it was. Repeats do nothing."""
        with _lock:
            _installations.discard(self)
            if not _installations:
                _bridge.close()

    def __exit__(self, *exc_info: object) -> None:
        self.remove()


def install_into_dynamo() -> Installation:
    """Make `torch.compile` trace optree's polyfills, and those that users register at any time.

    Raises:
        UnsupportedTorchError: This torch's internals do not fit. Nothing has been changed.
    """
    with _lock:
        if not _installations:
            require_supported_torch()
            from polyfills.dynamo.bridge import install

            _bridge.callback(install())
        installation = Installation()
        _installations.add(installation)
        return installation
