"""Keeps our CUDA calls away from graph captures: one query of a capturing stream ruins the capture."""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

from gpudash.backend.torch import torch_access
from gpudash.model import forks

_Method = Callable[..., Any]


class CaptureGate:
    """A lock that also knows whether a CUDA graph is being captured.

    Wraps torch's `capture_begin` and `capture_end`. Beginning waits only for a sweep in progress.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        # Weak, so that a capture that was abandoned with its graph does not close the gate for ever.
        self._capturing: weakref.WeakSet[Any] = weakref.WeakSet()
        self._wrapped: list[tuple[Any, str, _Method, _Method]] = []

    def install(self) -> None:
        if self._wrapped:
            return
        for owner in torch_access.graph_classes():
            for name, wrap in (("capture_begin", self._closing), ("capture_end", self._opening)):
                original = getattr(owner, name)
                wrapper = functools.wraps(original)(wrap(original))
                setattr(owner, name, wrapper)
                self._wrapped.append((owner, name, original, wrapper))

    def uninstall(self) -> None:
        for owner, name, original, wrapper in self._wrapped:
            if getattr(owner, name) is wrapper:  # otherwise someone has wrapped ours, and it stays, harmless
                setattr(owner, name, original)
        self._wrapped.clear()
        self._capturing.clear()

    def __enter__(self) -> bool:
        """Gives whether no capture is under way. None can begin until the block ends."""
        self._lock.acquire()
        return not self._capturing

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def enter_if_clear(self) -> bool:
        """Enters the gate unless a graph is being captured, and never waits, as it otherwise would while the cache is
        emptied.

        After `True`, call `leave`.
        """
        if not self._lock.acquire(blocking=False):
            return False
        if self._capturing:
            self._lock.release()
            return False
        return True

    def leave(self) -> None:
        self._lock.release()

    def _closing(self, begin: _Method) -> _Method:
        def capture_begin(graph: Any, *args: Any, **kwargs: Any) -> Any:
            with self._lock:
                self._capturing.add(graph)
            try:
                return begin(graph, *args, **kwargs)
            except BaseException:
                self._capturing.discard(graph)
                raise

        return capture_begin

    def _opening(self, end: _Method) -> _Method:
        def capture_end(graph: Any, *args: Any, **kwargs: Any) -> Any:
            try:
                return end(graph, *args, **kwargs)
            finally:
                self._capturing.discard(graph)

        return capture_end

    def _after_fork(self) -> None:
        self._lock = threading.RLock()


gate = CaptureGate()

forks.in_child(gate._after_fork)
