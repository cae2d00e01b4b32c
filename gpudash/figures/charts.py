"""Each chart's traces and layout, as plotly JSON without data.

A trace's `meta` names the series that fills it, and what to divide that by. `figures.history` fills them in
Python, and `widgets/static/chart.js` in the browser.
"""

from typing import Any

from gpudash.figures.palette import COLORS, translucent
from gpudash.model.units import GIB

Spec = dict[str, Any]

_UNITS = {"bytes": (GIB, "%{y:.2f} GiB"), "percent": (1, "%{y:.0f}%"), "watts": (1, "%{y:.0f} W")}


def _line(series: str, name: str, meaning: str, *, fill: float = 0.0, dash: str = "solid", **more: Any) -> Spec:
    divisor, hover = _UNITS[series.rpartition("_")[2]]
    return {
        "type": "scatter",
        "mode": "lines",
        "name": name,
        "meta": {"series": series, "divisor": divisor},
        "line": {"color": COLORS[meaning], "width": 1.4 if dash == "solid" else 1, "dash": dash},
        "hovertemplate": hover,
        **({"fill": "tozeroy", "fillcolor": translucent(meaning, fill)} if fill else {}),
        **more,
    }


def _marks(kind: str, name: str, color: str, symbol: str) -> Spec:
    """Drawn along the top edge, on an axis of their own that runs from 0 to 1."""
    return {
        "type": "scatter",
        "mode": "markers",
        "name": name,
        "meta": {"marks": kind},
        "yaxis": "y9",
        "cliponaxis": False,
        "marker": {"color": color, "symbol": symbol, "size": 9},
        "hovertemplate": "%{text}<extra></extra>",
    }


def _value_axis(title: str, suffix: str, **more: Any) -> Spec:
    axis = {"rangemode": "tozero", "fixedrange": True, "zeroline": False, "nticks": 5}
    return {"title": {"text": title, "standoff": 6}, "ticksuffix": suffix, **axis, **more}


def _layout(height: int, time_axis: Spec | None = None, **more: Any) -> Spec:
    spike = {"spikethickness": 1, "spikedash": "dot", "spikecolor": COLORS["driver"]}
    return {
        "height": height,
        "margin": {"l": 76, "r": 12, "t": 34, "b": 36},
        "hovermode": "x unified",
        "legend": {"orientation": "h", "x": 0, "y": 1.015, "yanchor": "bottom"},
        "xaxis": {"type": "date", "hoverformat": "%H:%M:%S.%L", **spike, **(time_axis or {})},
        **more,
    }


_MARK_AXIS = {"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True}
_MARKS = [
    _marks("oom", "Out of memory", COLORS["trouble"], "x"),
    _marks("setting", "Setting changed", COLORS["driver"], "diamond"),
]

OVERVIEW: Spec = {
    "data": [
        _line("utilization_percent", "Utilization", "busy", fill=0.15),
        _line("used_bytes", "Used, all processes", "driver", fill=0.15, yaxis="y2"),
        _line("reserved_bytes", "Reserved here", "reserved", yaxis="y2"),
        _line("power_watts", "Power", "power", fill=0.15, yaxis="y3"),
        _line("power_limit_watts", "Power limit", "power", dash="dash", yaxis="y3", showlegend=False),
        *_MARKS,
    ],
    "layout": _layout(
        420,
        {"anchor": "y3"},
        yaxis=_value_axis("Utilization", "%", domain=[0.7, 1], range=[0, 108], dtick=50),
        yaxis2=_value_axis("Memory", " GiB", domain=[0.35, 0.65]),
        yaxis3=_value_axis("Power", " W", domain=[0, 0.3]),
        yaxis9=_MARK_AXIS,
    ),
}

MEMORY: Spec = {
    "data": [
        _line("total_bytes", "Capacity", "driver", dash="dash"),
        _line("used_bytes", "Driver, all processes", "driver", fill=0.1),
        _line("reserved_bytes", "Reserved", "reserved", fill=0.15),
        _line("peak_allocated_bytes", "Peak allocated", "allocated", dash="dot"),
        _line("allocated_bytes", "Allocated", "allocated", fill=0.3),
        *_MARKS,
    ],
    "layout": _layout(380, yaxis=_value_axis("Memory", " GiB", nticks=8), yaxis9=_MARK_AXIS),
}

STREAMS: Spec = {
    "data": [
        {
            "type": "heatmap",
            "meta": {"lanes": "busy_share"},
            "zmin": 0,
            "zmax": 1,
            "colorscale": [[0, translucent("busy", 0.08)], [1, COLORS["busy"]]],
            "showscale": False,
            "ygap": 3,
            "hoverongaps": False,
            "hovertemplate": "%{y}: busy in %{z:.0%} of samples<br>%{x}<extra></extra>",
        }
    ],
    "layout": _layout(
        200,
        {"showgrid": False},
        hovermode="closest",
        margin={"l": 76, "r": 12, "t": 8, "b": 36},
        yaxis={"type": "category", "autorange": "reversed", "fixedrange": True, "showgrid": False, "automargin": True},
    ),
}

CHARTS = {"overview": OVERVIEW, "memory": MEMORY, "streams": STREAMS}
