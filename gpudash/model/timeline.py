"""The curves of one GPU over time, from which `gpudash.history()` makes its result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpudash.model.gpu import Device
from gpudash.model.result import Result
from gpudash.model.units import format_field
from gpudash.model.updates import Mark, Update

_Row = tuple[float, float | None, float | None, float | None]


@dataclass(frozen=True, kw_only=True, repr=False)
class Curve(Result):
    """One figure over time. Recent rows are samples, whose three values are equal; older rows are buckets.

    Attributes:
        times: Unix time of the sample, or of the bucket's start.
    """

    times: tuple[float, ...]
    minimum: tuple[float | None, ...]
    maximum: tuple[float | None, ...]
    mean: tuple[float | None, ...]

    def summary(self, name: str) -> str:
        """Gives the range of its values as text, in the unit that ends the field `name`."""
        lows, highs = ([value for value in column if value is not None] for column in (self.minimum, self.maximum))
        extent = f"{format_field(name, min(lows))} to {format_field(name, max(highs))}" if lows else "no values"
        return f"{extent} ({len(self.times)} rows)"

    def shown_fields(self) -> dict[str, str]:
        return {"values": self.summary("")}


def _adds_nothing(bucket: _Row, width: int, finer: list[_Row]) -> bool:
    """Whether the finer rows inside a bucket already reach its extremes."""
    start, low, high, _ = bucket
    inside = [row for row in finer if row[0] < start + width]
    return any(row[1] == low for row in inside) and any(row[2] == high for row in inside)


def curve_of(update: Update, series: str) -> Curve:
    """The finest rows that there are for each stretch of time."""
    samples: Sequence[Any] = update.samples.get(series, [])
    rows: list[_Row] = [(time, value, value, value) for time, value in zip(samples[::2], samples[1::2], strict=True)]
    for width, cells in sorted(update.buckets.get(series, {}).items()):
        buckets: list[Any] = list(zip(*(cells[column::4] for column in range(4)), strict=True))
        older = [bucket for bucket in buckets if not rows or bucket[0] < rows[0][0]]
        if len(older) != 1 or not _adds_nothing(older[0], width, rows):  # or a young series would start too early
            rows = older + rows
    times, minimum, maximum, mean = zip(*rows, strict=True)
    return Curve(times=times, minimum=minimum, maximum=maximum, mean=mean)


@dataclass(frozen=True, kw_only=True, repr=False)
class Timeline(Result):
    """All that was sampled of one device."""

    device: Device
    curves: Mapping[str, Curve]
    """By field name, such as `allocated_bytes` or `utilization_percent`."""
    lanes: Mapping[int, Curve]
    """The busy share of each stream, by its handle. A sample covers the time since the one before."""
    stream_names: Mapping[int, str]
    marks: tuple[Mark, ...]
    note: str | None = None
    """Why it may be incomplete."""

    def shown_fields(self) -> dict[str, str]:
        return {
            "device": f"cuda:{self.device.index} " * (self.device.index is not None)
            + (self.device.name or self.device.key),
            **{name: curve.summary(name) for name, curve in self.curves.items()},
            **{
                f"{self.stream_names[handle]} busy": curve.summary("busy_share") for handle, curve in self.lanes.items()
            },
            "marks": str(len(self.marks)),
            **({"note": self.note} if self.note else {}),
        }
