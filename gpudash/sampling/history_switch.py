"""Tells pages whether torch is recording allocations, and what that would cost."""

import contextlib

from gpudash.backend import limits
from gpudash.backend.python import garbage_collection
from gpudash.backend.torch import allocator
from gpudash.backend.torch.allocation_history import DEFAULT_ENTRIES, allocation_history, cost_of
from gpudash.histories.store import HistoryStore
from gpudash.model.errors import GpudashError

_BOUNDS_ON_OFFER = (10_000, DEFAULT_ENTRIES, 1_000_000)


def packed_snapshot() -> bytes:
    from gpudash.analysis.snapshot.parse import parse  # noqa: PLC0415 - watching alone needs no numpy

    with garbage_collection.paused():
        snapshot = allocator.take_snapshot(with_history=True)
        limits.add_to(snapshot, limits.of_traced_devices(snapshot))
        return parse(snapshot).pack()


class HistorySwitch:
    """The "Record history" switch that all pages share. While it is on, it is one of the recording's owners."""

    def __init__(self, history: HistoryStore) -> None:
        self._history = history
        self.kept: bytes | None = None
        """The snapshot that `turn_off` took, as packed tables."""
        history.put("allocation_history_costs", [(entries, cost_of(entries)) for entries in _BOUNDS_ON_OFFER])

    def publish(self) -> None:
        self._history.put("allocation_history", allocation_history.status(switch=self))

    def turn_off(self) -> bool:
        """Gives whether it was on. Torch erases the history, so a snapshot of it is kept for the next viewer."""
        if was_on := allocation_history.is_held_by(self):
            with contextlib.suppress(GpudashError):  # such as when CUDA has not started
                self.kept = packed_snapshot()
                self._history.put("kept_history_time", self._history.clock())
            allocation_history.release(self)
            self.publish()
        return was_on

    def close(self) -> None:
        allocation_history.release(self)
