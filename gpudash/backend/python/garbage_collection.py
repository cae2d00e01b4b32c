"""Pauses Python's garbage collector.

A snapshot's many short-lived dicts would set off a full collection, which holds the GIL ten times as long as they do.
It goes by the threshold, so that a `gc.disable()` on another thread meanwhile is not undone.
"""

import contextlib
import gc
import threading
from collections.abc import Iterator

from gpudash.model import forks

_lock = threading.RLock()
_pauses: dict[object, int] = {}
"""Each with the threshold that the first of them found."""


def _restore(threshold: int) -> None:
    if gc.get_threshold()[0] == 0:  # otherwise the program has set its own
        gc.set_threshold(threshold)


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Keeps the garbage collector from running by itself inside the block.

    As a decorator it lasts until the function's locals are freed.
    """
    pause = object()
    try:
        with _lock:
            _pauses[pause] = next(iter(_pauses.values()), gc.get_threshold()[0])
            gc.set_threshold(0)
        yield
    finally:
        with _lock:
            if list(_pauses) == [pause]:
                _restore(_pauses[pause])
            _pauses.pop(pause, None)


@forks.in_child
def _resume_in_child() -> None:
    global _lock  # noqa: PLW0603
    _lock = threading.RLock()
    while _pauses:
        _restore(_pauses.popitem()[1])
