"""The latest steps of a history, in bounded memory."""

import itertools
from collections import deque

from gpudash.model.steps import StepBatch

_MOST_ROOM = 66_000  # a little over a minute of 1 ms steps, and about a quarter of an hour of slow ones


def _room_for(batch: StepBatch) -> int:
    """In steps. A stack sample takes about as much memory as three of them, and the batch itself as twenty."""
    return len(batch.microseconds) + 3 * len(batch.samples) + 20


class StepLog:
    """Batches of steps, each with the revision that added it. The oldest make room for new ones."""

    def __init__(self) -> None:
        self._batches: deque[tuple[int, StepBatch]] = deque()
        self._room = 0

    def add(self, revision: int, batch: StepBatch) -> None:
        """Adds a batch, unless it has that one or a later one already."""
        if self._batches and batch.start_time <= self._batches[-1][1].start_time:
            return
        self._batches.append((revision, batch))
        self._room += _room_for(batch)
        while self._room > _MOST_ROOM and len(self._batches) > 1:
            self._room -= _room_for(self._batches.popleft()[1])

    def after(self, revision: int) -> list[StepBatch]:
        newest_first = itertools.takewhile(lambda each: each[0] > revision, reversed(self._batches))
        return [batch for _, batch in newest_first][::-1]
