"""Starts and stops the demo workload, and tells the page how it is doing."""

import functools
import threading

from gpudash.backend.torch import torch_access
from gpudash.histories.parts import DemoStatus
from gpudash.histories.store import HistoryStore
from gpudash.model import threads
from gpudash.sampling import lifecycle

_STOP_SECONDS = 10.0


class WorkloadRunner:
    """Runs the demo workload on a thread, and publishes its state."""

    def __init__(self, history: HistoryStore) -> None:
        self._history = history
        self._stop = threading.Event()
        self._thread: threads.Thread | None = None

    def start(self, index: int) -> None:
        if self._thread and self._thread.is_alive():
            return
        self._stop.clear()
        self._report("starting")
        self._thread = threads.Thread("gpudash-demo", functools.partial(self._run, index), is_listed=True)
        costs = lifecycle.hold(self, on_stop=self.close).costs
        costs.note_start()
        costs.stoppers[self.stop] = "the demo"
        self._thread.start()

    def stop(self) -> bool:
        """Gives whether it was running."""
        if was_running := bool(self._thread and self._thread.is_alive() and not self._stop.is_set()):
            self._report("stopping")
            self._stop.set()
        return was_running

    def close(self) -> None:
        self.stop()
        if self._thread:
            self._thread.join(_STOP_SECONDS)
        lifecycle.release(self)

    def _report(self, state: str, error: str | None = None) -> None:
        self._history.put("demo", DemoStatus(state=state, error=error))

    def _run(self, index: int) -> None:
        try:
            torch_access.import_torch()
            from gpudash.demo import workload  # noqa: PLC0415 - imports torch

            if not self._stop.is_set():
                self._report("running")
                workload.run(index, self._stop)
        except Exception as error:  # shown on the page; a traceback would land in a cell
            self._report("stopped", f"The demo failed: {error}")
        else:
            self._report("stopped")
