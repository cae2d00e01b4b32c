"""What a replay would have reserved, drawn over what the recorded run did."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gpudash.analysis.allocator.curves import thinned
from gpudash.analysis.allocator.prediction import Predictor
from gpudash.analysis.packing import Ints
from gpudash.figures.charts import Spec, escape, figure
from gpudash.figures.palette import COLORS, SITE_COLORS, translucent
from gpudash.figures.snapshot import unit_for
from gpudash.model.units import format_bytes

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_FARTHEST_LIMIT = 2  # times the peak: a limit that is higher would flatten the curves


class WhatIfChart:
    """The traces and the layout for the replays of one history, which share a unit."""

    def __init__(self, first: Predictor) -> None:
        self._first, self._history = first, first.history
        self._divisor, self._suffix = unit_for(self._history.reserved.max())

    def _steps(self, name: str, by_moment: Ints, **line: object) -> Spec:
        places, sizes = thinned(self._history, by_moment)
        return {
            "type": "scatter",
            "mode": "lines",
            "name": name,
            "x": places,
            "y": [size / self._divisor for size in sizes],
            "line": {"shape": "hv", "simplify": False, **line},
            "hovertemplate": f"%{{y:.2f}}{self._suffix}",
        }

    def recorded(self) -> list[Spec]:
        history, available = self._history, self._first.available()
        shade = {"fill": "tozeroy", "fillcolor": translucent("allocated", 0.2)}
        traces = [
            self._steps("Requested", history.requested, color=COLORS["allocated"], width=1) | shade,
            self._steps("Reserved, as recorded", history.reserved, color=COLORS["reserved"], width=2.5),
        ]
        if available is not None and available <= _FARTHEST_LIMIT * history.reserved.max():
            limit = {"x": [0, history.place_of(history.last_moment)], "y": [available / self._divisor] * 2}
            line = {"color": COLORS["driver"], "width": 1, "dash": "dash"}
            name = f"Available: {format_bytes(available)}"
            traces.append({"type": "scatter", "mode": "lines", "name": name, "line": line, "hoverinfo": "skip"} | limit)
        return traces

    def replayed(self, predictor: Predictor, color: str = COLORS["busy"]) -> list[Spec]:
        prediction = predictor.prediction
        if prediction.peak_reserved_bytes is None:
            return []
        reserved = predictor.reserved()
        traces = [self._steps(f"Replayed, {escape(prediction.label)}", reserved, color=color, width=1.5)]
        if (at := prediction.failed_at) is not None:
            marker = {"color": COLORS["trouble"], "symbol": "x", "size": 10}
            point = {
                "x": [at],
                "y": [int(reserved[min(self._history.moment_at(at), len(reserved) - 1)]) / self._divisor],
            }
            traces.append(
                {"type": "scatter", "mode": "markers", "name": "Out of memory", "marker": marker, "hoverinfo": "skip"}
                | point
            )
        return traces

    def layout(self) -> Spec:
        return {
            "height": 340,
            "margin": {"l": 76, "r": 12, "t": 36, "b": 42},
            "hovermode": "x unified",
            "hoverlabel": {"namelength": -1},
            "legend": {"orientation": "h", "y": 1.02, "yanchor": "bottom"},
            "xaxis": {"title": {"text": "Entries" if self._history.start_us is None else "Seconds", "standoff": 4}},
            "yaxis": {"ticksuffix": self._suffix, "rangemode": "tozero"},
        }


def plot(predictors: Sequence[Predictor]) -> "Figure":
    """The first is drawn. The others are in the legend, where a click shows them."""
    chart, (first, *others) = WhatIfChart(predictors[0]), predictors
    traces = [*chart.recorded(), *chart.replayed(first)]
    for predictor, color in zip(others, SITE_COLORS, strict=False):
        traces += [trace | {"visible": "legendonly"} for trace in chart.replayed(predictor, color)[:1]]
    return figure(traces, chart.layout() | {"height": 420})
