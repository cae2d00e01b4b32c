"""Samples what the loop's thread is doing, together with whether the GPU has work."""

import gc
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from gpudash.analysis.steps import outliers
from gpudash.analysis.steps.activities import STARTING_WORKERS, WORKERS, ActivityReader
from gpudash.backend.python import ipython_access, stacks
from gpudash.backend.torch import data_loaders, dynamo
from gpudash.backend.torch.step_ends import step_ends
from gpudash.model import clock
from gpudash.model.steps import Activity

_MOST_WAITING = 6000  # ten minutes, for a step with a long pause
_COUNTED = (outliers.COMPILE, "an allocator retry", "a garbage collection")


class TimedSample(NamedTuple):
    """A stack sample whose step has not been published yet. Its time is that of `clock.now()`."""

    time: float
    activity: Activity
    is_gpu_busy: bool | None
    allocated_bytes: int | None


class Delay(NamedTuple):
    """Something that can make a step slow, and the two moments between which it happened."""

    since: float
    until: float
    cause: str


class StackSampler:
    """Takes the samples, and keeps them until their steps are published."""

    def __init__(self, open_regions: Callable[[int], tuple[str, ...]], is_gpu_busy: Callable[[], bool | None]) -> None:
        self._open_regions, self._is_gpu_busy = open_regions, is_gpu_busy
        self._reader = ActivityReader(ipython_access.cell_names)
        self._counted: tuple[float, tuple[int, ...]] | None = None
        self.samples: deque[TimedSample] = deque(maxlen=_MOST_WAITING)
        self.delays: deque[Delay] = deque(maxlen=_MOST_WAITING)

    def sample(self, thread_id: int, allocated_bytes: int | None) -> bool:
        """Gives `False` if the thread has ended."""
        # The loop moves on as soon as the query lets go of the GIL, so all else is read before it.
        now, stack, regions = clock.now(), stacks.of_thread(thread_id), self._open_regions(thread_id)
        if not stack:
            return False
        is_busy = self._is_gpu_busy()
        activity = self._reader.read(stack, step_ends.loop, regions)
        if activity.detail == WORKERS and data_loaders.waits_for_new_workers(thread_id):
            activity = activity._replace(detail=STARTING_WORKERS)
        self.samples.append(TimedSample(now, activity, is_busy, allocated_bytes))
        return True

    def count_delays(self, retry_count: int) -> None:
        now, counts = clock.now(), (dynamo.compile_count(), retry_count, gc.get_stats()[-1]["collections"])
        if self._counted and counts != self._counted[1]:
            since, earlier = self._counted
            causes = (cause for cause, old, new in zip(_COUNTED, earlier, counts, strict=True) if new > old)
            self.delays.extend(Delay(since, now, cause) for cause in causes)
        self._counted = (now, counts)
