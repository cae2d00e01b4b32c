"""Ranks the model's segments. Of two free blocks of one size, the allocator takes that of the lower rank.

Torch used to go by address, and now goes by age. A snapshot does not say which, so `Replayer` tries both.
"""

import itertools
from typing import Protocol

import numpy as np

from gpudash.analysis.snapshot.device_history import DeviceHistory
from gpudash.analysis.snapshot.tables import Action

_SERIAL_BITS = 32
_TOP_ADDRESS = 1 << 64
RANK_BITS = _TOP_ADDRESS.bit_length() + 1 + _SERIAL_BITS


class SegmentOrder(Protocol):
    """Gives out the ranks of one replay. No two are the same."""

    def __init__(self, history: DeviceHistory) -> None: ...

    def of_existing(self, address: int) -> int:
        """Ranks a segment that is older than the history. Ask in order of address, from the top."""

    def of_new(self, moment: int) -> int:
        """Ranks a segment that is made for the request of this moment."""


class ByAge:
    """The oldest segment comes first. Drivers hand out addresses from the top down, which tells the age of old ones."""

    def __init__(self, history: DeviceHistory) -> None:  # noqa: ARG002
        self._serials = itertools.count(1)

    def of_existing(self, address: int) -> int:  # noqa: ARG002
        return next(self._serials)

    def of_new(self, moment: int) -> int:  # noqa: ARG002
        return next(self._serials)


class ByAddress:
    """The lowest address comes first. A segment that the recorded run did not make is taken to be the lowest so far."""

    def __init__(self, history: DeviceHistory) -> None:
        rows = np.flatnonzero(history.entries.action == Action.SEGMENT_ALLOC)
        # The entry of a request follows that of its segment.
        self._recorded = dict(zip((rows + 2).tolist(), history.entries.address[rows].tolist(), strict=True))
        self._serials, self._lowest = itertools.count(1), _TOP_ADDRESS

    def of_existing(self, address: int) -> int:
        self._lowest = min(self._lowest, address)
        return (_TOP_ADDRESS + address) << _SERIAL_BITS | next(self._serials)

    def of_new(self, moment: int) -> int:
        if moment not in self._recorded:  # from here on, the driver would have given other addresses
            self._recorded.clear()
        return self.of_existing(self._recorded.pop(moment, self._lowest - 1))
