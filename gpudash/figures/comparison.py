"""A comparison of settings as a plotly figure."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gpudash.figures.charts import Spec, escape, figure
from gpudash.figures.palette import COLORS
from gpudash.model.comparison import Trial
from gpudash.model.units import MIB

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_COLOR_BY_VERDICT = {"baseline": "allocated", "faster": "busy", "slower": "trouble", "within noise": "driver"}
_ROW_PIXELS = 22


def _bars(labels: list[str], values: list[float | None], texts: list[str], axis: str, meaning: str) -> Spec:
    return {
        "type": "bar",
        "orientation": "h",
        "y": labels,
        "x": values,
        "text": texts,
        "textposition": "auto",
        "textangle": 0,
        "cliponaxis": False,
        "xaxis": axis,
        "marker": {"color": COLORS[meaning]},
        "hovertemplate": "%{text}<extra></extra>",
    }


def _lines(trial: Trial) -> list[str]:
    return [*filter(None, [trial.name]), *(f"{key} = {value}" for key, value in trial.settings.items())]


def plot(trials: Sequence[Trial]) -> "Figure":
    shown = [trial.shown_fields() for trial in trials]
    labels = [
        "<br>".join([*map(escape, _lines(trial)), f"<b>{row['time']}</b>"])
        for trial, row in zip(trials, shown, strict=True)
    ]
    traces: list[Spec] = [
        {
            "type": "box",
            "name": label,
            "x": [1000 * seconds for seconds in trial.samples_seconds],
            "marker": {"color": COLORS[_COLOR_BY_VERDICT[trial.verdict]], "size": 4},
            "boxpoints": "all",
            "pointpos": 0,
        }
        for trial, label in zip(trials, labels, strict=True)
    ]
    peaks = [None if trial.peak_bytes is None else trial.peak_bytes / MIB for trial in trials]
    differences = [trial.max_difference for trial in trials]
    traces += [
        _bars(labels, peaks, [row["peak"] for row in shown], "x2", "reserved"),
        _bars(labels, differences, ["" if each is None else f"{each:.3g}" for each in differences], "x3", "power"),
    ]
    is_compared = any(each is not None for each in differences)
    return figure(
        traces,
        {
            "height": 110 + _ROW_PIXELS * len(trials) * (len(_lines(trials[0])) + 1),
            "margin": {"t": 20, "b": 60},
            "showlegend": False,
            "yaxis": {"autorange": "reversed", "automargin": True, "type": "category"},
            "xaxis": {"domain": [0, 0.52], "title": {"text": "Time of a call, ms"}, "rangemode": "tozero"},
            "xaxis2": {"domain": [0.58, 0.76], "title": {"text": "Peak, MiB"}, "rangemode": "nonnegative"},
            "xaxis3": {
                "domain": [0.82, 1],
                "title": {"text": "Largest difference" if is_compared else "No difference to give"},
                "range": [0, 1.05 * max(filter(math.isfinite, filter(None, differences)), default=1)],
                "showticklabels": False,
            },
        },
    )
