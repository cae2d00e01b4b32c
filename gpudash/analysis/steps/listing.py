"""Unpacks batches into steps, and puts a loop's figures into a few lines."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from gpudash.model.steps import Step, StepBatch, TimeBreakdown, TimeShare, title_of
from gpudash.model.units import format_duration

_UNREAD = {"allocated_bytes": "in a loop this fast it is read only after some of the steps"}
_NO_GPU = {"allocated_bytes": "the allocator of no GPU could be read"}
_LEAST_LISTED_SHARE = 0.01


def _step(batch: StepBatch, place: int, microseconds_before: int) -> Step:
    size, why_missing = batch.allocated_bytes[place], _NO_GPU if batch.reserved_bytes is None else _UNREAD
    return Step(
        index=batch.first_index + place,
        start_time=round(batch.start_time + microseconds_before / 1e6, 6),
        duration_seconds=batch.microseconds[place] / 1e6,
        allocated_bytes=size,
        was_skipped=place in batch.skipped,
        cause=batch.causes.get(place),
        missing=why_missing if size is None else {},
    )


def step_at(batch: StepBatch, place: int) -> Step:
    return _step(batch, place, sum(batch.microseconds[:place]))


def steps_of(batch: StepBatch) -> Iterator[Step]:
    starts = itertools.accumulate(batch.microseconds[:-1], initial=0)
    return (_step(batch, place, start) for place, start in enumerate(starts))


def _with_share(name: str, spent: TimeShare) -> str:
    idle = "" if spent.gpu_idle_share is None else f" (GPU idle {spent.gpu_idle_share:.0%})"
    return f"{title_of(name, spent)} {spent.share:.0%}{idle}"


def in_brief(parts: Mapping[str, Any]) -> list[str]:
    """Gives the lines that `gpudash run --summary` and `gpudash inspect` print, if a history's parts have steps."""
    if not (parts.get("steps") and parts.get("time_breakdown")):
        return []
    breakdown: TimeBreakdown = parts["time_breakdown"]
    step_count, effects = parts["steps"].count, parts.get("setting_effects", ())
    pace = format_duration(breakdown.step_seconds or 0)
    lines = [f"{step_count:,} steps. In the last {format_duration(breakdown.seconds)}, the median step took {pace}."]
    largest = sorted(breakdown.phases.items(), key=lambda item: (item[1].is_region, -item[1].share))
    shares = [_with_share(name, each) for name, each in largest if each.share >= _LEAST_LISTED_SHARE]
    lines += [f"Sampled time: {', '.join(shares)}."] * bool(shares)
    lines += filter(None, [breakdown.verdict, breakdown.advice])
    return lines + [f"{each.change}: {each.text}." for each in effects if each.outcome]
