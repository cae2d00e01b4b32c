"""Publishes what is slowing the program on gpudash's account, and ends what a page started once nobody is watching."""

from collections.abc import Callable

from gpudash.histories.store import HistoryStore
from gpudash.model import clock
from gpudash.model.updates import UNVIEWED_SECONDS, Notice


class CostCollector:
    """Fills the part `costs`. `stoppers` has a function for each thing that a page can leave running.

    Each of those stops it and gives `True`, or gives `False` if it was not running.
    """

    def __init__(self, history: HistoryStore) -> None:
        self._history = history
        self._viewed_at = clock.now()
        self.stoppers: dict[Callable[[], bool], str] = {}

    def note_viewer(self) -> None:
        self._viewed_at = clock.now()

    def note_start(self) -> None:
        """Notes that a page has just started something."""
        self.note_viewer()
        self._history.put("unviewed_notice", None)

    def poll(self) -> None:
        is_unviewed = clock.now() - self._viewed_at > UNVIEWED_SECONDS
        if is_unviewed and (stopped := [name for stop, name in list(self.stoppers.items()) if stop()]):
            text = f"No page was open for {UNVIEWED_SECONDS // 60} minutes, so gpudash stopped {' and '.join(stopped)}."
            self._history.put("unviewed_notice", Notice(level="info", text=text))
        parts = self._history.parts()
        is_on = {
            "recording history": getattr(parts.get("allocation_history"), "state", "off") == "gpudash",
            "capturing kernels": getattr(parts.get("kernel_capture"), "state", "idle") == "capturing",
            "running the demo": parts.get("demo", {}).get("state") in ("starting", "running"),
        }
        self._history.put("costs", tuple(name for name, on in is_on.items() if on))
