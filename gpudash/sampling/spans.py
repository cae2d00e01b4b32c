"""Measures cells and the user's own regions: how long each took, and what it did to each GPU's memory."""

import threading
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpudash.backend import devices
from gpudash.backend.torch import memory, torch_access
from gpudash.backend.torch.custom_pools import custom_pools
from gpudash.histories.parts import RunningSpan
from gpudash.histories.store import HistoryStore
from gpudash.model.updates import Span
from gpudash.sampling import allocator

_MOST_OF_A_NAME_AT_ONCE = 3  # more than this between two publications are merged, so that a hot loop stays cheap
_MOST_NAMES_AT_ONCE = 20
_LOOK_BACK_SECONDS = 5.0
_NO_GPU = "no GPU was in use"


class _Counters(NamedTuple):
    """The allocator's counters at one end of a span."""

    allocated: int = 0
    peak: int = 0
    ever_allocated: int | None = 0


def _counters() -> dict[str, _Counters]:
    found = {}
    for index in torch_access.used_devices():
        device = devices.resolve_for_cuda(index)
        if isinstance(stats := memory.read_stats(device), dict):
            level = stats["allocated_bytes"]["all"]
            found[device.key] = _Counters(
                level["current"], level["peak"], None if memory.why_not_native() else level["allocated"]
            )
    return found


@dataclass(eq=False)
class OpenSpan:
    """A cell or a region that is being measured."""

    kind: str
    text: str
    start: float
    before: dict[str, _Counters]
    thread_id: int = field(default_factory=threading.get_ident)
    sampled: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))


def _merged(earlier: Span, later: Span) -> Span:
    highest = max(earlier, later, key=lambda span: span.peak_bytes or 0)
    return replace(
        later,
        text=later.text if later.text == earlier.text else "several regions",
        start_time=earlier.start_time,
        duration_seconds=round(earlier.duration_seconds + later.duration_seconds, 3),
        change_bytes=None if later.change_bytes is None else later.change_bytes + (earlier.change_bytes or 0),
        peak_bytes=highest.peak_bytes,
        peak_is_lower_bound=earlier.peak_is_lower_bound or later.peak_is_lower_bound,
        count=earlier.count + later.count,
    )


class SpanCollector:
    """Measures cells and regions, and adds each to the history as a mark."""

    def __init__(self, history: HistoryStore) -> None:
        self._history = history
        self._lock = threading.Lock()
        self._open: list[OpenSpan] = []
        self._ended: dict[tuple[str, str | None, str | None], list[Span]] = {}

    def begin(self, kind: str, text: str) -> OpenSpan:
        span = OpenSpan(kind, text, self._history.clock(), _counters())
        with self._lock:
            self._open.append(span)
        return span

    def open_regions(self, thread_id: int) -> tuple[str, ...]:
        """Gives the labels of the regions that a thread is in, outermost first."""
        return tuple(each.text for each in list(self._open) if each.kind == "region" and each.thread_id == thread_id)

    def end(self, span: OpenSpan, *, keep: bool = True) -> list[Span]:
        """One for each GPU in use."""
        now, after = self._history.clock(), _counters()
        self._note_samples(span, list(after), now)
        timed = Span(
            time=now,
            kind=span.kind,
            text=span.text,
            start_time=span.start,
            duration_seconds=round(now - span.start, 3),
            missing=dict.fromkeys(("change_bytes", "peak_bytes"), custom_pools.why_unsafe() or _NO_GPU),
        )
        ended = [self._measured(timed, span, key, counters) for key, counters in after.items()] or [timed]
        with self._lock:
            self._open.remove(span)
            for each in ended if keep else ():
                text = each.text if len(self._ended) < _MOST_NAMES_AT_ONCE or each.kind == "cell" else None
                alike = self._ended.setdefault((each.kind, text, each.device_key), [])
                alike.append(_merged(alike.pop(), each) if len(alike) >= _MOST_OF_A_NAME_AT_ONCE else each)
        return ended

    @staticmethod
    def _measured(timed: Span, span: OpenSpan, key: str, after: _Counters) -> Span:
        """Adds what a span did to one GPU's memory.

        Torch's peak counter is never reset for this. It tells the span's peak only if the span raised it.
        """
        before = span.before.get(key, _Counters())
        peak = max(before.allocated, after.allocated, int(span.sampled[key]), after.peak * (after.peak != before.peak))
        is_still = after.ever_allocated is not None and after.ever_allocated == before.ever_allocated
        is_exact = is_still or peak == after.peak >= before.peak
        change = after.allocated - before.allocated
        return replace(
            timed, device_key=key, change_bytes=change, peak_bytes=peak, peak_is_lower_bound=not is_exact, missing={}
        )

    def _note_samples(self, span: OpenSpan, keys: list[str], now: float) -> None:
        # Not those of its first moments: a peak between two samples is put halfway, and may be from before it.
        seconds = min(_LOOK_BACK_SECONDS, now - span.start - allocator.period_seconds(len(keys)))
        for key in keys:
            recent = self._history.recent(f"{key}/allocated_bytes", seconds)
            span.sampled[key] = max(span.sampled[key], *recent, 0)

    def publish(self, used_keys: list[str]) -> None:
        with self._lock:
            running, ended, self._ended = list(self._open), self._ended, {}
        for span in sorted((span for alike in ended.values() for span in alike), key=lambda span: span.time):
            self._history.mark(span)
        now = self._history.clock()
        for each in running:
            self._note_samples(each, used_keys, now)
        self._history.put(
            "open_spans", [RunningSpan(kind=each.kind, text=each.text, start_time=each.start) for each in running]
        )
