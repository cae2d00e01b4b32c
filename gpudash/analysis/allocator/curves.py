"""Thins the curves of a replay for a chart."""

import numpy as np

from gpudash.analysis.packing import Ints
from gpudash.analysis.snapshot.device_history import DeviceHistory

_COLUMNS = 600

Points = tuple[list[float], list[int]]
"""Places in a history, and the bytes from each on."""


def thinned(history: DeviceHistory, by_moment: Ints) -> Points:
    """Keeps the two ends, and the lowest and the highest point of each column of the chart."""
    moments = np.flatnonzero(np.diff(by_moment, prepend=-1))
    columns = history.ticks[moments] * _COLUMNS // max(1, int(history.ticks[-1]))
    order = np.lexsort((by_moment[moments], columns))
    firsts = np.flatnonzero(np.diff(columns, prepend=-1))
    lasts = np.append(firsts[1:], len(moments)) - 1
    kept = np.unique([0, *moments[order[firsts]], *moments[order[lasts]], *moments[lasts], len(by_moment) - 1])
    return (history.ticks[kept] / history.ticks_per_unit).tolist(), by_moment[kept].tolist()
