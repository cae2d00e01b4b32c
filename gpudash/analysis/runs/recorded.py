"""Sums up a recording, from its history at its end."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gpudash.analysis import job_figures
from gpudash.model.gpu import Device
from gpudash.model.timeline import curve_of
from gpudash.model.updates import TIERS, Update

_LONGEST_ENDING = 160


@dataclass(frozen=True, kw_only=True)
class RecordedRun:
    """The figures of a recording, for the GPU on which it peaked highest.

    Attributes:
        is_peak_sampled: Whether the process had peaked higher before the recording began, so that torch's counter
            could not catch a spike between two samples.
        usual_bytes: The median of what was allocated in the recording's second half.
        ending: How the process ended, if it failed.
        cut_off_time: When the recording stops, if it was not closed or is damaged.
        parts: The present values at its end.
    """

    peak_bytes: int | None
    peak_reserved_bytes: int | None
    is_peak_sampled: bool
    usual_bytes: int | None
    oom_times: list[float]
    ending: str | None
    cut_off_time: float | None
    parts: Mapping[str, Any]


def in_brief(ending: str) -> str:
    return ending if len(ending) <= _LONGEST_ENDING else f"{ending[:_LONGEST_ENDING]}…"


def _column(update: Update, series: str, column: str, since: float) -> list[float]:
    if series not in update.samples and series not in update.buckets:
        return []
    curve = curve_of(update, series)
    rows = zip(curve.times, getattr(curve, column), strict=True)
    return [value for time, value in rows if time >= since and value is not None]


def summarize(update: Update, start: float, *, is_whole: bool) -> RecordedRun:
    """A recording begins with what the sampler had seen before it. That is left out, as is an earlier peak."""

    def counter(gpu: Device, level: str) -> int:
        return getattr(job_figures.memory_on(update.parts, gpu), f"peak_{level}") or 0

    def peak(gpu: Device, level: str) -> int:
        """The series has every rise of torch's counter, as far back as a history reaches."""
        earlier = counter(gpu, level) if update.now - start > TIERS[-1].kept_seconds else 0
        return round(max([earlier, *_column(update, f"{gpu.key}/{level}", "maximum", start)]))

    peaks = {gpu: peak(gpu, "allocated_bytes") for gpu in job_figures.used_gpus(update.parts)}
    gpu = max(peaks, key=peaks.__getitem__, default=None)
    later = _column(update, f"{gpu.key}/allocated_bytes", "mean", (start + update.now) / 2) if gpu else []
    marks = [mark for mark in update.marks if mark.time >= start]
    return RecordedRun(
        peak_bytes=peaks[gpu] if gpu else None,
        peak_reserved_bytes=peak(gpu, "reserved_bytes") if gpu else None,
        is_peak_sampled=bool(gpu and peaks[gpu] < counter(gpu, "allocated_bytes")),
        usual_bytes=round(statistics.median(later)) if later else None,
        oom_times=[mark.time for mark in marks if mark.kind == "oom"],
        ending=next((mark.text for mark in marks if mark.kind == "crash"), None),
        cut_off_time=None if is_whole else update.now,
        parts=update.parts,
    )
