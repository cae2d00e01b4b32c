"""A snapshot's timeline, block map and flame graph as plotly figures."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gpudash.analysis.snapshot import bands
from gpudash.analysis.snapshot.device_analysis import DeviceAnalysis
from gpudash.figures.charts import TIMELINE, Spec, escape, figure
from gpudash.figures.palette import COLORS, SITE_COLORS, translucent
from gpudash.model.snapshot import Block
from gpudash.model.units import GIB, MIB, format_bytes

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_COLUMNS = 600
_MOST_MARKS = 2000
_LEAST_FLAME_SHARE = 0.001
_BLOCK_COLORS = {
    "allocated": COLORS["allocated"],
    "pending free": COLORS["power"],
    "free": translucent("reserved", 0.35),
}


def unit_for(largest: float) -> tuple[int, str]:
    return (GIB, " GiB") if largest >= GIB else (MIB, " MiB")


def timeline(found: DeviceAnalysis, first: int, last: int, search: str) -> "Figure":
    history, leaders = found.history, bands.leading_sites(found)
    moments = bands.telling_moments(found, first, last, _COLUMNS, search)
    places, (divisor, suffix) = history.ticks[moments] / history.ticks_per_unit, unit_for(history.reserved.max())
    band, total, reserved, peak, *marks = TIMELINE["data"]

    def line(spec: Spec, sizes: Any) -> Spec:
        return spec | {"x": places, "y": sizes / divisor, "text": list(map(format_bytes, sizes))}

    names = [*(found.sites.all[site].label for site in leaders), "other call sites"]
    colors = [*SITE_COLORS[: len(leaders)], SITE_COLORS[-1]]
    levels = bands.levels(found, leaders, moments, search)
    layers = zip(levels, names, colors, strict=True)
    traces = [
        line(band, sizes) | {"name": escape(name), "fillcolor": color} for sizes, name, color in layers if sizes.any()
    ]
    traces += [line(reserved, history.reserved[moments]), line(total, sums := levels.sum(axis=0))]
    top = int(sums.argmax())
    side = "top left" if 2 * places[top] > places[0] + places[-1] else "top right"
    label = {"text": [f" {format_bytes(sums[top])} "], "textposition": side}
    traces.append(peak | {"x": [places[top]], "y": [sums[top] / divisor]} | label)
    events = [event for event in found.events() if places[0] <= event.at <= places[-1]]
    for spec in marks:
        shown = [event for event in events if event.kind == spec["meta"]["marks"]]
        shown = shown[:: 1 + len(shown) // _MOST_MARKS]
        if shown:
            x, text = [event.at for event in shown], [escape(event.text) for event in shown]
            traces.append(spec | {"x": x, "y": [1] * len(x), "text": text})
    title = "Entries" if history.start_us is None else "Seconds"
    return figure(traces, TIMELINE["layout"]).update_layout(
        height=520,
        showlegend=True,
        legend={"orientation": "h", "y": -0.18, "traceorder": "normal"},
        xaxis_title=title,
        yaxis_ticksuffix=suffix,
    )


def block_map(blocks: Sequence[Block]) -> "Figure":
    """A row for each stream, pool and size class, with its segments end to end."""
    groups: dict[tuple[int, str, str], list[Block]] = {}
    for block in blocks:
        groups.setdefault((block.stream_handle, block.pool, block.size_class), []).append(block)
    bar = {"type": "bar", "orientation": "h", "hoverinfo": "text"}
    bars: dict[str, Spec] = {
        state: bar
        | {"name": state, "marker": {"color": color, "line_width": 0}, "x": [], "y": [], "base": [], "hovertext": []}
        for state, color in _BLOCK_COLORS.items()
    }
    edges: Spec = {
        "type": "scatter",
        "mode": "markers",
        "name": "a segment starts",
        "hoverinfo": "skip",
        "x": [],
        "y": [],
    }
    edges["marker"] = {"symbol": "line-ns", "size": 36, "line": {"width": 1, "color": "#333"}}
    for (stream, pool, size_class), members in sorted(groups.items()):
        whole, offset = sum(block.size_bytes for block in members), 0
        name = f"stream {stream:#x}" if stream else "default stream"
        row = f"{name}, {pool}<br>{size_class} blocks, {format_bytes(whole)}"
        for block in members:
            text = f"{format_bytes(block.size_bytes)} at {block.address:#x}<br>{escape(block.site or block.state)}"
            for key, value in {
                "x": block.size_bytes / whole,
                "y": row,
                "base": offset / whole,
                "hovertext": text,
            }.items():
                bars[block.state][key].append(value)
            if block.address == block.segment_address:
                edges["x"].append(offset / whole)
                edges["y"].append(row)
            offset += block.size_bytes
    rows = {"categoryorder": "array", "categoryarray": list(dict.fromkeys(edges["y"]))[::-1], "fixedrange": True}
    layout = {"barmode": "overlay", "height": 130 + 52 * len(groups), "margin": {"t": 40, "b": 40}, "yaxis": rows}
    layout |= {
        "xaxis": {"tickformat": ".1~%", "range": [0, 1]},
        "legend": {"orientation": "h", "y": 1, "yanchor": "bottom"},
    }
    return figure([trace for trace in (*bars.values(), edges) if trace["x"]], layout)


def flame(sizes: Counter[tuple[str, ...]]) -> "Figure":
    whole = sum(size for path, size in sizes.items() if len(path) == 1)
    shown = {(): whole} | {path: size for path, size in sizes.items() if size >= _LEAST_FLAME_SHARE * whole}
    ids = {path: str(number) for number, path in enumerate(shown)}
    trace = {
        "type": "icicle",
        "ids": list(ids.values()),
        "parents": [ids[path[:-1]] if path else "" for path in shown],
        "labels": [escape(path[-1]) if path else "all" for path in shown],
        "values": list(shown.values()),
        "text": list(map(format_bytes, shown.values())),
        "hoverinfo": "label+text+percent root",
        "branchvalues": "total",
        "tiling": {"orientation": "v"},
    }
    height = 80 + 44 * (1 + max(map(len, shown)))
    return figure([trace], {"height": height, "margin": dict.fromkeys("lrtb", 24), "iciclecolorway": SITE_COLORS})
