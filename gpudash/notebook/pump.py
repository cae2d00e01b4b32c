"""The one thread that sends every dashboard its updates and, through the tap, answers its page."""

import contextlib
import functools
import os
import queue
import threading
from typing import Any, Protocol

from gpudash.backend.ipython_access import current_shell
from gpudash.model import clock, threads
from gpudash.model.feed import SLOW_TICK_SECONDS, TICK_SECONDS
from gpudash.notebook.cells import cells
from gpudash.notebook.tap import Job, Receiver, Tap

_LONG_CELL_SECONDS = 10.0
_STOP_SECONDS = 2.0


class Endpoint(Protocol):
    def receive(self, content: Any) -> None:
        """Handles a message from a page."""

    def tick(self, *, deaf: bool) -> None:
        """Sends what is new. While `deaf`, messages from pages are waiting behind a cell."""


class Pace:
    """When the next update is due. The rate halves during a long cell, to leave the CPU to training."""

    def __init__(self) -> None:
        self.due = self._idle_at = clock.now()

    def schedule(self, *, may_slow_down: bool) -> None:
        now = clock.now()
        if not may_slow_down:
            self._idle_at = now
        self.due = now + (SLOW_TICK_SECONDS if now - self._idle_at > _LONG_CELL_SECONDS else TICK_SECONDS)


class Pump:
    """It runs while it has endpoints."""

    def __init__(self) -> None:
        self._tap: Tap | None = None
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._endpoints: dict[str, Endpoint] = {}
        self._inbox: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._thread: threads.Thread | None = None

    @property
    def hears_during_cells(self) -> bool:
        return self._tap is not None and self._tap.is_open

    def attach(self, comm_id: str, endpoint: Endpoint) -> None:
        kernel = getattr(current_shell(), "kernel", None)
        if kernel is None:  # no page can exist
            return
        with self._lock:
            self._endpoints[comm_id] = endpoint
            if self._thread is None:
                self._inbox = queue.SimpleQueue()
                self._thread = threads.Thread(
                    "gpudash-pump", functools.partial(self._loop, self._inbox), is_listed=True
                )
                self._thread.start()
                cells.subscribe(self)
                self._tap = self._tap or Tap(kernel)
                if os.environ.get("GPUDASH_TAP") != "0":
                    self._tap.open(self._receiver_of, self._inbox.put)

    def detach(self, comm_id: str) -> None:
        with self._lock:
            self._endpoints.pop(comm_id, None)
            thread = None if self._endpoints else self._thread
            if thread is None:
                return
            if self._tap:
                self._tap.close()
            cells.unsubscribe(self)
            self._inbox.put(None)
            self._thread = None
        thread.join(_STOP_SECONDS)

    def stop(self) -> None:
        """After one last update. Pages are still answered between cells."""
        self._tick()
        for comm_id in list(self._endpoints):
            self.detach(comm_id)

    def _receiver_of(self, comm_id: str) -> Receiver | None:
        endpoint = self._endpoints.get(comm_id)
        return endpoint.receive if endpoint else None

    def _tick(self) -> None:
        deaf = not self.hears_during_cells and cells.are_running()
        for endpoint in list(self._endpoints.values()):
            with contextlib.suppress(Exception):  # a traceback would land in the user's cell
                endpoint.tick(deaf=deaf)

    def _loop(self, inbox: "queue.SimpleQueue[Job | None]") -> None:
        pace = Pace()
        while True:
            threads.stay_unnoticed()
            if clock.now() >= pace.due:
                # A kernel that cannot hear keeps the full rate, since it has to repeat lost updates.
                pace.schedule(may_slow_down=self.hears_during_cells and cells.are_running())
                self._tick()
            with contextlib.suppress(Exception):  # queue.Empty, or a job's own trouble
                job = inbox.get(timeout=max(0.0, pace.due - clock.now()))
                if job is None:
                    return
                job()


pump = Pump()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pump._reset)
