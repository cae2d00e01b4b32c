"""Samples what the loop's thread is doing, together with whether the GPU has work."""

import gc
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from gpudash.analysis.steps import outliers
from gpudash.analysis.steps.activities import EVALUATION, STARTING_WORKERS, WORKERS, ActivityReader, Stack
from gpudash.backend.python import ipython_access, stacks
from gpudash.backend.torch import dynamo, running_calls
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


class _RawSample(NamedTuple):
    """The same as it was taken, before its stack has been read."""

    time: float
    stack: Stack
    regions: tuple[str, ...]
    has_new_workers: bool
    is_in_eval_mode: bool


class Delay(NamedTuple):
    """Something that can make a step slow, and the two moments between which it happened."""

    since: float
    until: float
    cause: str


class StackSampler:
    """Takes the samples, and keeps them until their steps are published."""

    def __init__(self, open_regions: Callable[[int], tuple[str, ...]]) -> None:
        self._open_regions = open_regions
        self._reader = ActivityReader(ipython_access.cell_names)
        self._unread: deque[tuple[_RawSample, bool | None, int | None]] = deque()
        self._taken: _RawSample | None = None
        self._counted: tuple[float, tuple[int, ...]] | None = None
        self.samples: deque[TimedSample] = deque(maxlen=_MOST_WAITING)
        self.delays: deque[Delay] = deque(maxlen=_MOST_WAITING)

    def take_stack(self, thread_id: int) -> bool:
        """Begins a sample. It gives `False` if the thread has ended."""
        if frame := stacks.top_frame(thread_id):
            regions = self._open_regions(thread_id)
            self._taken = _RawSample(clock.now(), stacks.calls_of(frame), regions, *running_calls.look_into(frame))
        return frame is not None

    def finish_sample(self, is_gpu_busy: bool | None, allocated_bytes: int | None) -> None:
        if self._taken:
            self._unread.append((self._taken, is_gpu_busy, allocated_bytes))
            self._taken = None

    def catch_up(self, retry_count: int) -> None:
        """Reads the stacks that have been taken, which costs far less for many at once, and looks for delays."""
        while self._unread:
            raw, is_gpu_busy, allocated_bytes = self._unread.popleft()
            activity = self._reader.read(raw.stack, step_ends.loop_code, raw.regions)
            if raw.has_new_workers and activity.detail == WORKERS:
                activity = activity._replace(detail=STARTING_WORKERS)
            elif raw.is_in_eval_mode and not activity.detail:
                activity = activity._replace(detail=EVALUATION)
            self.samples.append(TimedSample(raw.time, activity, is_gpu_busy, allocated_bytes))
        step_ends.look_again()
        now, counts = clock.now(), (dynamo.compile_count(), retry_count, gc.get_stats()[-1]["collections"])
        if self._counted and counts != self._counted[1]:
            since, earlier = self._counted
            causes = (cause for cause, old, new in zip(_COUNTED, earlier, counts, strict=True) if new > old)
            self.delays.extend(Delay(since, now, cause) for cause in causes)
        self._counted = (now, counts)
