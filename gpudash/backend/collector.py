"""Holds off Python's garbage collector.

A snapshot's many short-lived dicts would set off a full collection, which holds the GIL ten times as long as they do.
"""

import contextlib
import gc
import os
import threading
from collections.abc import Iterator

_lock = threading.RLock()
_pauses: set[object] = set()
"""Empty if the program itself has turned the collector off."""


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """As a decorator it lasts until the function's locals are freed."""
    pause = object()
    try:
        with _lock:
            if _pauses or gc.isenabled():
                _pauses.add(pause)
                gc.disable()
        yield
    finally:
        with _lock:
            if _pauses == {pause}:
                gc.enable()
            _pauses.discard(pause)


def _resume_in_child() -> None:
    global _lock  # noqa: PLW0603
    _lock = threading.RLock()
    if _pauses:
        _pauses.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_in_child)
