"""A step's predicted memory against its size, as a plotly figure."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from gpudash.figures.charts import Spec, figure
from gpudash.figures.palette import COLORS, translucent
from gpudash.figures.snapshot import unit_for
from gpudash.model.largest_batch import BatchEstimate

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


def plot(found: BatchEstimate, peak_by_size: Mapping[int, int]) -> "Figure":
    available, ends = found.available_bytes or 0, [0, max(peak_by_size)]
    divisor, suffix = unit_for(available)

    def trace(name: str, sizes: list[int], values: list[int], mode: str = "lines") -> Spec:
        points = {"x": sizes, "y": [value / divisor for value in values]}
        return {"type": "scatter", "mode": mode, "name": name, "hovertemplate": f"%{{y:.2f}}{suffix}", **points}

    runs = [run for run in found.runs if run.size <= ends[1]]
    fitted, failed = [run for run in runs if run.fits], [run.size for run in runs if not run.fits]
    answer = f"{found.size:,}, {'confirmed' if found.is_confirmed else 'predicted'}"
    traces = [
        trace("Fixed at the peak", ends, [found.fixed_bytes or 0] * 2)
        | {"fill": "tozeroy", "fillcolor": translucent("driver", 0.25), "line": {"width": 0}},
        trace("Predicted peak", list(peak_by_size), list(peak_by_size.values()))
        | {"line": {"color": COLORS["allocated"]}},
        trace("Available", ends, [available] * 2) | {"line": {"color": COLORS["reserved"], "dash": "dash"}},
        trace("Measured", [run.size for run in fitted], [run.peak_bytes or 0 for run in fitted], "markers")
        | {"marker": {"color": COLORS["allocated"], "size": 9}},
        trace("Out of memory", failed, [available] * len(failed), "markers")
        | {"marker": {"color": COLORS["trouble"], "symbol": "x", "size": 10}},
        trace("Largest", [found.size], [found.peak_bytes or 0], "markers+text")
        | {"text": [answer], "textposition": "bottom right", "showlegend": False}
        | {"marker": {"color": COLORS["busy"], "symbol": "diamond-open", "size": 15, "line": {"width": 2}}},
    ]
    layout = {
        "height": 400,
        "margin": {"t": 40, "b": 50},
        "legend": {"orientation": "h", "y": 1.02, "yanchor": "bottom"},
        "xaxis": {"title": {"text": "Size"}, "range": ends},
        "yaxis": {"ticksuffix": suffix, "rangemode": "tozero"},
    }
    return figure(traces, layout)
