"""A trace's timeline as a plotly figure."""

import textwrap
from typing import TYPE_CHECKING

from gpudash.analysis.trace.naming import short_name
from gpudash.analysis.trace.page_data import Bars, TracePageData
from gpudash.analysis.trace.tables import NONE, PER_SECOND
from gpudash.figures.charts import Spec, escape, figure
from gpudash.figures.palette import COLORS, TRACE_KINDS
from gpudash.model.units import format_duration

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_COLUMNS, _MOST_UNMERGED = 500, 3000
_PER_MILLISECOND = 1e6


def _hover(names: list[str], name: int, operator: int, count: int, busy: int) -> str:
    lasts = format_duration(busy / PER_SECOND)
    if name == NONE:
        return f"{count:,} short ones, {lasts} in all"
    lines = [f"{short_name(names[name])}, {lasts}", *([f"from {names[operator]}"] if operator != NONE else [])]
    return "<br>".join(map(escape, lines + textwrap.wrap(names[name], 100, max_lines=4)))


def _trace(page_data: TracePageData, bars: Bars, resolution: int, label: str) -> Spec:
    lengths = bars.length.clip(max(1, resolution))
    names = page_data.analysis.tables.names
    return {
        "type": "bar",
        "orientation": "h",
        "name": label,
        "y": [escape(page_data.lanes[lane]) for lane in bars.lane],
        "base": bars.start / _PER_MILLISECOND,
        "x": lengths / _PER_MILLISECOND,
        "hovertext": [
            _hover(names, *each) for each in zip(bars.name, bars.operator, bars.count, bars.busy, strict=True)
        ],
        "hoverinfo": "text",
        "marker": {
            "color": COLORS[TRACE_KINDS[label]],
            "opacity": 0.3 + 0.7 * (bars.busy / lengths).clip(0, 1),
            "line": {"width": 0},
        },
    }


def timeline(page_data: TracePageData, start: int, end: int) -> "Figure":
    bars, resolution = page_data.bars(start, end, _COLUMNS, _MOST_UNMERGED)
    kinds = [(label, bars.take(bars.kind == kind)) for kind, label in enumerate(TRACE_KINDS)]
    lanes = {"type": "category", "categoryarray": list(map(escape, page_data.lanes)), "autorange": "reversed"}
    return figure(
        [_trace(page_data, each, resolution, label) for label, each in kinds if len(each.start)],
        {
            "barmode": "overlay",
            "height": 130 + 30 * len(page_data.lanes),
            "margin": {"t": 30, "b": 50},
            "legend": {"orientation": "h", "y": 1, "yanchor": "bottom"},
            "xaxis": {"title": {"text": "Milliseconds"}, "range": [start / _PER_MILLISECOND, end / _PER_MILLISECOND]},
            "yaxis": lanes | {"automargin": True, "fixedrange": True},
        },
    )
