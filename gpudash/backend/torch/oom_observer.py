"""Hears of an OOM on the thread that allocates, before the stack unwinds, and again if it is raised in Python.

Not every OOM is raised: cuDNN tries one workspace after another, and catches the failures itself.
"""

import sys
from typing import Any, Protocol

from gpudash.backend.torch import dynamo, memory, torch_access
from gpudash.model import forks


class Listener(Protocol):
    """Whoever is told of failed allocations."""

    def allocation_failed(self, index: int, size: int, limit: int, free: int) -> None:
        """Takes the device, the bytes asked for, those allowed, and those that the driver had free."""

    def error_raised(self, error: BaseException) -> None: ...


class _Observer:
    """Passes torch's OOMs on to a listener.

    Torch cannot detach an observer, so there is one for the process, and it is inert without a listener.
    """

    def __init__(self) -> None:
        self.listener: Listener | None = None
        self._is_attached = self._is_queued = False
        self._hooked_class: Any = None

    def arm(self) -> None:
        """Attaches the observer, or has torch do so when CUDA starts.

        Call it again and again until torch is there; it starts no CUDA.
        """
        if self._hooked_class or not self.listener:
            return
        if torch_access.cuda_started():
            self._attach()
        elif not self._is_queued:
            self._is_queued = torch_access.when_cuda_starts(self._attach)

    def disarm(self) -> None:
        hooked, self._hooked_class, self.listener = self._hooked_class, None, None
        if hooked and "__init__" in vars(hooked):
            del hooked.__init__

    def _attach(self) -> None:
        if not self.listener or self._hooked_class or memory.why_not_native():
            return
        self._hooked_class = sys.modules["torch.cuda"].OutOfMemoryError
        self._hooked_class.__init__ = _note_error
        if not self._is_attached:
            self._is_attached = True
            torch_access.attach_oom_observer(self._on_failed_allocation)

    def _on_failed_allocation(self, device: int, size: int, limit: int, free: int) -> None:
        if listener := self.listener:
            dynamo.run_hook("examining an OOM", listener.allocation_failed, device, size, limit, free)


def _note_error(error: RuntimeError, *args: Any) -> None:
    """Stands in for the `__init__` of torch's `OutOfMemoryError`."""
    RuntimeError.__init__(error, *args)
    if listener := observer.listener:
        dynamo.run_hook("counting an OOM", listener.error_raised, error)


observer = _Observer()

forks.in_child(observer.disarm)
