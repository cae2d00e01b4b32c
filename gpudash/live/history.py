"""Everything a source knows, numbered by revision so that a reader can ask for what it has not seen."""

import secrets
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

from gpudash.live.series import Series
from gpudash.model.feed import Cursor, Mark, Update

_MARKS_PER_KIND = 1000


def steady_clock() -> Callable[[], float]:
    """Unix time in whole milliseconds that never steps back when the system clock is set."""
    offset = time.time() - time.monotonic()
    return lambda: int((time.monotonic() + offset) * 1000) / 1000


class History:
    """Series over time, marks, and parts: the present value of things like the device list."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        self._timeline = secrets.token_hex(4)
        self._lock = threading.Lock()
        self._revision = 0
        self._series: defaultdict[str, Series] = defaultdict(Series)
        self._parts: dict[str, tuple[int, Any]] = {}
        # By kind, so that a flood of one cannot push out an OOM.
        self._marks: defaultdict[str, deque[tuple[int, Mark]]] = defaultdict(lambda: deque(maxlen=_MARKS_PER_KIND))

    def add(self, name: str, when: float, value: float | None) -> None:
        with self._lock:
            self._revision += 1
            self._series[name].append(self._revision, when, value)

    def put(self, name: str, value: Any) -> None:
        with self._lock:
            if name not in self._parts or self._parts[name][1] != value:
                self._revision += 1
                self._parts[name] = (self._revision, value)

    def mark(self, mark: Mark) -> None:
        with self._lock:
            self._revision += 1
            self._marks[mark.kind].append((self._revision, mark))

    def update_since(self, cursor: Cursor | None) -> Update:
        with self._lock:
            after = cursor.revision if cursor and cursor.timeline == self._timeline else 0
            samples, buckets = {}, {}
            for name, series in self._series.items():
                if rows := series.samples.rows_after(after):
                    samples[name] = rows
                    tiers = {width: new for width, table in series.buckets.items() if (new := table.rows_after(after))}
                    if tiers:
                        buckets[name] = tiers
            marks = [
                mark
                for kept in self._marks.values()
                if kept[-1][0] > after
                for revision, mark in kept
                if revision > after
            ]
            return Update(
                timeline=self._timeline,
                after=after,
                upto=self._revision,
                now=self.clock(),
                parts={name: value for name, (revision, value) in self._parts.items() if revision > after},
                samples=samples,
                buckets=buckets,
                marks=sorted(marks, key=lambda mark: mark.time),
            )
