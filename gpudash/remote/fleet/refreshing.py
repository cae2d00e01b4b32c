"""Asks Prometheus on a thread of its own, so that a slow server never holds up a page."""

from collections.abc import Callable

from gpudash.histories.store import HistoryStore
from gpudash.model import clock, failures, threads
from gpudash.model.updates import Notice

SHORTEST_SECONDS, _LONGEST_SECONDS = 5, 60
_SHARE_OF_THE_TIME = 0.1


def report_on(history: HistoryStore, warning: str | None, *, is_silent: bool) -> None:
    """Tells a history's readers how current it is. Call it for every update."""
    history.put("is_silent", is_silent)
    history.put("source_notice", Notice(level="warning", text=warning) if warning else None)
    # With a new revision in each update, a page notices one that was lost, and hears from its kernel between readings.
    history.put("asked_at", clock.now())


class Refresher:
    """Repeats a reading for as long as someone keeps asking for it. A slow one is repeated less often.

    Attributes:
        failure: Why the last reading failed, or `None`.
    """

    def __init__(self, read: Callable[[], None]) -> None:
        self._read = read
        self.failure: str | None = None
        self._due = 0.0
        self._thread: threads.Thread | None = None

    def start_if_due(self) -> None:
        if clock.now() >= self._due and not (self._thread and self._thread.is_alive()):
            self._thread = threads.Thread("gpudash-fleet", self.run)
            self._thread.start()

    def run(self) -> None:
        started = clock.now()
        try:
            self._read()
            self.failure, pause = None, (clock.now() - started) / _SHARE_OF_THE_TIME
        except Exception as error:
            self.failure, pause = failures.refusal_for("reading Prometheus", error), 0
        self._due = clock.now() + min(max(pause, SHORTEST_SECONDS), _LONGEST_SECONDS)
