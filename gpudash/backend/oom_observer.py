"""Hears of an OOM on the thread that allocates, before the stack unwinds."""

import contextlib
import os
from collections.abc import Callable

from gpudash.backend import memory, torch_access

Listener = Callable[[int, int, int, int], None]
"""Takes the device, the bytes asked for, those allowed, and those that the driver had free."""


class _Observer:
    """Torch cannot detach an observer, so there is one for the process, and it is inert without a listener."""

    def __init__(self) -> None:
        self.listener: Listener | None = None
        self._is_attached = self._is_queued = False

    def arm(self) -> None:
        """To be called again and again until torch is there. It starts no CUDA."""
        if self._is_attached or not self.listener:
            return
        if torch_access.cuda_started():
            self._attach()
        elif not self._is_queued:
            self._is_queued = torch_access.when_cuda_starts(self._attach)

    def _attach(self) -> None:
        if self.listener and not self._is_attached and not memory.why_not_native():
            self._is_attached = True
            torch_access.attach_oom_observer(self._hear)

    def _hear(self, device: int, size: int, limit: int, free: int) -> None:
        with contextlib.suppress(Exception):  # it would replace the user's OutOfMemoryError
            if listener := self.listener:
                listener(device, size, limit, free)


observer = _Observer()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(observer, "listener", None))
