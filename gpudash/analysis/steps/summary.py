"""Puts a loop's figures into the few lines that `gpudash run --summary` and `gpudash inspect` print."""

from collections.abc import Mapping
from typing import Any

from gpudash.model.steps import TimeBreakdown, title_of
from gpudash.model.units import format_duration

_LEAST_LISTED_SHARE = 0.01


def _listed(heading: str, breakdown: TimeBreakdown, field: str) -> str | None:
    shares = [
        (each.is_region, getattr(each, field) or 0, title_of(name, each)) for name, each in breakdown.phases.items()
    ]
    largest = sorted(shares, key=lambda each: (each[0], -each[1]))
    listed = ", ".join(f"{title} {share:.0%}" for _, share, title in largest if share >= _LEAST_LISTED_SHARE)
    return f"{heading}: {listed}." if listed else None


def lines_of(parts: Mapping[str, Any]) -> list[str]:
    """Takes a history's parts, and gives no lines if it has no steps."""
    if not (parts.get("steps") and parts.get("time_breakdown")):
        return []
    breakdown: TimeBreakdown = parts["time_breakdown"]
    pace = breakdown.shown_fields().get("step")
    lines = [
        f"{parts['steps'].count:,} steps. In the last {format_duration(breakdown.seconds)}: {pace}.",
        _listed("Share of the time", breakdown, "share"),
        _listed("Share of the time with an idle GPU", breakdown, "gpu_idle_share"),
        breakdown.verdict,
        breakdown.advice,
        *(f"{each.change}: {each.text}." for each in parts.get("setting_effects", ()) if each.outcome),
    ]
    return list(filter(None, lines))
