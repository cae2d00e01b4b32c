"""A step's memory by module, as a plotly figure."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gpudash.figures.charts import Spec, escape, figure
from gpudash.figures.palette import COLORS, USE_COLORS
from gpudash.model.module_memory import SIZES, TreeLine
from gpudash.model.units import MIB, format_bytes

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_LINE_PIXELS = 22


def plot(tree: Sequence[TreeLine]) -> "Figure":
    labels = [line.shown_fields()["module"] for line in tree]
    traces: list[Spec] = []
    for name, words in SIZES.items():
        sizes = [getattr(line.each, name) * line.copies for line in tree]
        traces.append(
            {
                "type": "bar",
                "orientation": "h",
                "name": words,
                "y": list(range(len(tree))),
                "x": [size / MIB for size in sizes],
                "hovertext": [
                    f"{escape(line.each.name or line.label)}: {format_bytes(size)}"
                    for line, size in zip(tree, sizes, strict=True)
                ],
                "hoverinfo": "text+name",
                "marker": {"color": COLORS[USE_COLORS[words]]},
            }
        )
    # An axis aligns its labels to the right, so they are padded to one length to keep the tree's indentation.
    ticks = [escape(label.ljust(max(map(len, labels)), "\N{NO-BREAK SPACE}")) for label in labels]
    return figure(
        traces,
        {
            "barmode": "stack",
            "height": 120 + _LINE_PIXELS * len(tree),
            "margin": {"t": 40, "b": 50},
            "legend": {"orientation": "h", "y": 1, "yanchor": "bottom", "traceorder": "normal"},
            "xaxis": {"title": {"text": "MiB"}},
            "yaxis": {
                "range": [len(tree) - 0.5, -0.5],
                "automargin": True,
                "tickvals": list(range(len(tree))),
                "ticktext": ticks,
                "tickfont": {"family": "monospace"},
            },
        },
    )
