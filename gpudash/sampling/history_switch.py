"""Tells pages whether torch is recording allocations, and what that would cost."""

from gpudash.backend.torch.allocation_history import DEFAULT_ENTRIES, allocation_history, cost_of
from gpudash.histories.store import HistoryStore

_BOUNDS_ON_OFFER = (10_000, DEFAULT_ENTRIES, 1_000_000)


class HistorySwitch:
    """The "Record history" switch that all pages share. While it is on, it is one of the recording's owners."""

    def __init__(self, history: HistoryStore) -> None:
        self._history = history
        history.put("allocation_history_costs", [(entries, cost_of(entries)) for entries in _BOUNDS_ON_OFFER])

    def publish(self) -> None:
        self._history.put("allocation_history", allocation_history.status(switch=self))

    def turn_off(self) -> bool:
        """Gives whether it was on."""
        if was_on := allocation_history.is_held_by(self):
            allocation_history.release(self)
            self.publish()
        return was_on

    def close(self) -> None:
        allocation_history.release(self)
