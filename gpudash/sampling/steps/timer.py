"""The part that runs on the loop's own thread, after every step. It has to take only microseconds."""

import threading
from collections import deque
from typing import NamedTuple

from gpudash.backend.torch import memory, torch_access
from gpudash.backend.torch.step_ends import StepEnd

_MOST_UNCOLLECTED = 20_000
# Reading the allocator costs several times as much as all the rest, so a very fast loop has it read only now and then.
_SECONDS_PER_READING, _READINGS_AT_ONCE = 0.01, 200


class TimedStep(NamedTuple):
    """A step as the loop's thread noted it. Its times are those of `clock.now()`."""

    number: int
    start: float
    end: float
    allocated_bytes: int | None
    was_skipped: bool


class StepTimer:
    """Notes the end of each step, with the memory that is allocated then.

    Attributes:
        device_index: The GPU whose memory is read. Until the sampler has chosen one, it is the loop's current GPU.
        thread_id: The thread that ended the last step, while a loop is running.
    """

    def __init__(self) -> None:
        self.uncollected: deque[TimedStep] = deque(maxlen=_MOST_UNCOLLECTED)
        self.count = 0
        self.device_index: int | None = None
        self.thread_id: int | None = None
        self.reserved_bytes: int | None = None
        self._readings_paid_until = 0.0

    def note(self, end: StepEnd) -> None:
        self.count += end.is_new
        self.thread_id = threading.get_ident()
        if end.start is not None:
            is_due = end.is_now and end.time >= self._readings_paid_until - _READINGS_AT_ONCE * _SECONDS_PER_READING
            allocated = self._read_memory(end.time) if is_due else None
            self.uncollected.append(TimedStep(self.count - 1, end.start, end.time, allocated, end.was_skipped))

    def _read_memory(self, now: float) -> int | None:
        self._readings_paid_until = max(self._readings_paid_until, now) + _SECONDS_PER_READING
        if self.device_index is None:
            self.device_index = torch_access.current_device_if_used()
        if self.device_index is None or isinstance(stats := memory.stats_of(self.device_index), str):
            self.reserved_bytes = None
            return None
        self.reserved_bytes = stats["reserved_bytes"]["all"]["current"]
        return int(stats["allocated_bytes"]["all"]["current"])
