"""A snapshot's timeline, block map and flame graph as plotly figures."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gpudash.analysis.snapshot import bands
from gpudash.analysis.snapshot.answers import Answers
from gpudash.figures.charts import TIMELINE, Spec, escape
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


def _figure(traces: list[Spec], layout: Spec) -> "Figure":
    from plotly.graph_objects import Figure  # noqa: PLC0415 - tables need no plotly

    return Figure(traces, {"template": "plotly_white", **layout})


def _unit(largest: float) -> tuple[int, str]:
    return (GIB, " GiB") if largest >= GIB else (MIB, " MiB")


def timeline(found: Answers, first: int, last: int, search: str) -> "Figure":
    past, leaders = found.past, bands.leading_sites(found)
    moments = bands.telling_moments(found, first, last, _COLUMNS)
    places, (divisor, suffix) = past.ticks[moments] / past.ticks_per_unit, _unit(past.reserved.max())
    band, reserved, *marks = TIMELINE["data"]

    def line(spec: Spec, sizes: Any) -> Spec:
        return spec | {"x": places, "y": sizes / divisor, "text": list(map(format_bytes, sizes))}

    names = [*(found.sites.all[site].label for site in leaders), "other call sites"]
    colors = [*SITE_COLORS[: len(leaders)], SITE_COLORS[-1]]
    layers = zip(bands.levels(found, leaders, moments, search), names, colors, strict=True)
    traces = [
        line(band, sizes) | {"name": escape(name), "fillcolor": color} for sizes, name, color in layers if sizes.any()
    ]
    traces.append(line(reserved, past.reserved[moments]))
    events = [event for event in found.events() if places[0] <= event.at <= places[-1]]
    for spec in marks:
        shown = [event for event in events if event.kind == spec["meta"]["marks"]]
        shown = shown[:: 1 + len(shown) // _MOST_MARKS]
        if shown:
            x, text = [event.at for event in shown], [escape(event.text) for event in shown]
            traces.append(spec | {"x": x, "y": [1] * len(x), "text": text})
    title = "Entries" if past.start_us is None else "Seconds"
    return _figure(traces, TIMELINE["layout"]).update_layout(
        height=460, showlegend=True, legend_traceorder="reversed", xaxis_title=title, yaxis_ticksuffix=suffix
    )


def block_map(blocks: Sequence[Block]) -> "Figure":
    """A row for each segment."""
    ordered = sorted(blocks, key=lambda block: (block.stream_handle, block.pool, block.size_class, block.address))
    divisor, suffix = _unit(
        max((block.address - block.segment_address + block.size_bytes for block in blocks), default=0)
    )

    def row(block: Block) -> tuple[str, str]:
        return f"stream {block.stream_handle:#x}<br>{block.pool}", f"{block.segment_address:#x}"

    rows = {key: number for number, key in enumerate(dict.fromkeys(map(row, ordered)))}
    groups = {group: number for (group, _), number in reversed(rows.items())}
    traces = []
    for state, color in _BLOCK_COLORS.items():
        shown = [block for block in ordered if block.state == state]
        traces += [
            {
                "type": "bar",
                "orientation": "h",
                "name": state,
                "y": [rows[row(block)] for block in shown],
                "base": [(block.address - block.segment_address) / divisor for block in shown],
                "x": [block.size_bytes / divisor for block in shown],
                "hovertext": [
                    f"{format_bytes(b.size_bytes)} at {b.address:#x}<br>{escape(b.site or state)}" for b in shown
                ],
                "hoverinfo": "text",
                "marker": {"color": color, "line": {"width": 0.3, "color": "white"}},
            }
        ] * bool(shown)
    segments = {
        "autorange": "reversed",
        "tickvals": list(groups.values()),
        "ticktext": list(groups),
        "title": "Segments",
    }
    layout = {"barmode": "overlay", "height": min(160 + 14 * len(rows), 1600), "yaxis": segments, "margin": {"t": 24}}
    return _figure(traces, layout | {"xaxis": {"title": "Offset in the segment", "ticksuffix": suffix}})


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
    return _figure([trace], {"height": height, "margin": dict.fromkeys("lrtb", 24), "iciclecolorway": SITE_COLORS})
