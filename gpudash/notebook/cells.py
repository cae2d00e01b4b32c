"""Knows whether the kernel is running the user's code, and tells subscribers when that ends."""

import contextlib
import os
import threading
from collections.abc import Callable
from typing import Any

from gpudash.backend.python.ipython_access import cells_run, current_shell
from gpudash.model import failures


def is_served() -> bool:
    """Gives whether this is the kernel of a Voila page, whose user sees no cells and saves no notebook."""
    return os.environ.get("SERVER_SOFTWARE", "").startswith("voila")


class Cells:
    """Follows the running of cells. Its hooks are registered only while it has subscribers."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._subscribers: dict[object, Callable[[], None]] = {}
        self._start_callbacks: dict[object, Callable[[int, str], None]] = {}
        self._events: Any = None
        self._depth = 0  # %run and %%capture run cells inside a cell
        self._executing = True  # also true in a widget's callback, which is no cell
        self._hooks = {
            "pre_execute": self._begin_execution,
            "pre_run_cell": self._begin_cell,
            "post_execute": self._end_execution,
            "post_run_cell": self._end_cell,
        }

    def are_running(self) -> bool:
        """Gives whether the kernel is running the user's code, and `True` when in doubt."""
        return self._executing or self._depth > 0

    def subscribe(
        self,
        subscriber: object,
        on_end: Callable[[], None] = lambda: None,
        on_begin: Callable[[int, str], None] | None = None,
    ) -> None:
        """Has the callbacks called as cells begin and end, on the user's thread.

        `on_begin` gets a cell's number and code, also of one that is running now.
        """
        with self._lock:
            self._subscribers[subscriber] = on_end
            if on_begin:
                self._start_callbacks[subscriber] = on_begin
            shell = current_shell()
            running = shell and shell.displayhook.exec_result
            if self._events is None and shell:
                self._events = shell.events
                self._depth = int(running is not None)  # this cell began without us
                for event, hook in self._hooks.items():
                    self._events.register(event, hook)
        if on_begin and running:
            on_begin(running.execution_count or 0, running.info.raw_cell)

    def unsubscribe(self, subscriber: object) -> None:
        with self._lock:
            self._subscribers.pop(subscriber, None)
            self._start_callbacks.pop(subscriber, None)
            if self._events is not None and not self._subscribers:
                for event, hook in self._hooks.items():
                    with contextlib.suppress(ValueError):  # the user has removed it
                        self._events.unregister(event, hook)
                self._events, self._depth, self._executing = None, 0, True

    def _begin_execution(self) -> None:
        if threading.current_thread() is threading.main_thread():  # a subshell's thread can end one mid-cell
            self._executing = True

    def _end_execution(self) -> None:
        if threading.current_thread() is threading.main_thread():
            self._executing = False
            self._notify()

    def _begin_cell(self, info: Any) -> None:
        self._depth += 1
        for on_begin in list(self._start_callbacks.values()) if self._depth == 1 else ():
            with failures.swallowed("handling the start of a cell"):
                on_begin(cells_run() + 1, info.raw_cell)

    def _end_cell(self, _result: object) -> None:
        self._depth = max(0, self._depth - 1)
        self._notify()

    def _notify(self) -> None:
        if not self.are_running():
            for on_end in list(self._subscribers.values()):
                with failures.swallowed("handling the end of a cell"):  # IPython would print it in the user's cell
                    on_end()


cells = Cells()
