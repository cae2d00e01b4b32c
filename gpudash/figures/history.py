"""Fills the dashboard's charts with a timeline, as plotly figures."""

import bisect
import itertools
from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING

from gpudash.figures import band
from gpudash.figures.band import Point
from gpudash.figures.charts import CHARTS, Spec, escape
from gpudash.model.timeline import Curve, Timeline
from gpudash.model.units import format_field
from gpudash.model.updates import Span

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


def _local(time: float) -> datetime:
    return datetime.fromtimestamp(time)  # noqa: DTZ006 - plotly has no time zones


def _grounded(points: list[Point]) -> Iterator[Point]:
    """Drops to zero on both sides of each gap."""
    for is_gap, group in itertools.groupby(points, lambda point: point[1] is None):
        if not is_gap:
            stretch = list(group)
            yield from [(stretch[0][0], 0), *stretch, (stretch[-1][0], 0)]


def _points(curve: Curve | None) -> list[Point]:
    """A bucket is drawn through its minimum and its maximum."""
    rows = zip(curve.times, curve.minimum, curve.maximum, strict=True) if curve else ()
    return [(time, value) for time, low, high in rows for value in dict.fromkeys((low, high))]


def _line(timeline: Timeline, meta: Spec) -> Spec:
    points, floors = (_points(timeline.curves.get(meta.get(each, ""))) for each in ("series", "floor"))
    points = list(band.outlines(points, floors)) if meta.get("is_band") else band.with_floors(points, floors)
    if meta.get("is_shade"):
        points = list(_grounded(points))
    return {
        "x": [_local(time) for time, _ in points],
        "y": [None if value is None else value / meta["divisor"] for _, value in points],
        "text": None if meta.get("is_shade") else [format_field(meta["series"], value) for _, value in points],
    }


def _marks(timeline: Timeline, kind: str) -> Spec:
    marks = [mark for mark in timeline.marks if mark.kind == kind]
    return {"x": [_local(mark.time) for mark in marks], "y": [1] * len(marks), "text": [escape(m.text) for m in marks]}


def _spans(timeline: Timeline, meta: Spec) -> Spec:
    spans = [mark for mark in timeline.marks if isinstance(mark, Span) and mark.kind == meta["spans"]]
    return {
        "x": [time for span in spans for time in (_local(span.start_time), _local(span.time), None)],
        "y": [meta["level"], meta["level"], None] * len(spans),
        "text": [text for span in spans for text in (escape(span.text.partition(" ")[0]), "", "")],
        "hovertext": [escape(span.text) for span in spans for _ in range(3)],
    }


def _lanes(timeline: Timeline) -> Spec:
    times = sorted({time for curve in timeline.lanes.values() for time in curve.times})

    def share_at(curve: Curve, time: float) -> float | None:
        row = bisect.bisect_left(curve.times, time)
        return curve.mean[row] if 0 < row < len(curve.times) else None

    return {
        "x": [_local(time) for time in times],
        "y": [escape(timeline.stream_names[handle]) for handle in timeline.lanes],
        "z": [[share_at(curve, time) for time in times[1:]] for curve in timeline.lanes.values()],  # x has the edges
    }


def _filled(trace: Spec, timeline: Timeline) -> Spec:
    meta = trace["meta"]
    if "series" in meta:
        return trace | _line(timeline, meta)
    if "spans" in meta:
        return trace | _spans(timeline, meta)
    return trace | (_marks(timeline, meta["marks"]) if "marks" in meta else _lanes(timeline))


def figure(chart: str, timeline: Timeline) -> "Figure":
    from plotly.graph_objects import Figure  # noqa: PLC0415 - a script that only samples needs no plotly

    spec = CHARTS[chart]
    traces = [trace for trace in (_filled(trace, timeline) for trace in spec["data"]) if trace["x"]]
    title = {"text": escape(f"{timeline.device.name or timeline.device.key}, sampled"), "y": 0.98, "yanchor": "top"}
    layout = {"template": "plotly_white", "title": title, "margin": {"t": 76}, "height": spec["layout"]["height"] + 60}
    return Figure(traces, spec["layout"]).update_layout(layout)
