"""Gives a page a trace's results, and as many bars as it can draw. `static/streams/trace/types.d.ts` mirrors it."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpudash.analysis import packing
from gpudash.analysis.packing import Ints
from gpudash.analysis.trace.naming import short_name
from gpudash.analysis.trace.tables import NONE, Kind
from gpudash.analysis.trace.trace_analysis import TraceAnalysis

COLUMNS = 4096
_MOST_UNMERGED = 20_000
_MOST_THREADS, _MOST_TABLE_ROWS, _MOST_GAPS = 8, 200, 45


@dataclass
class Bars:
    """The bars of a timeline, as columns.

    By lane and then by start. One that stands for `count` short ones was busy for only `busy` of its length.
    """

    lane: Ints
    start: Ints
    length: Ints
    kind: Ints
    name: Ints
    operator: Ints
    size: Ints
    count: Ints
    busy: Ints

    def take(self, rows: Any) -> "Bars":
        return Bars(*(column[rows] for column in vars(self).values()))

    def merged(self, resolution: int) -> "Bars":
        """Merges the bars that are shorter than `resolution` into one for each lane, kind and column."""
        column = np.where(self.length < resolution, self.start // resolution, -1 - np.arange(len(self.start)))
        order = np.lexsort((column, self.kind, self.lane))
        bars, keys = self.take(order), np.stack([self.lane[order], self.kind[order], column[order]])
        firsts = np.flatnonzero(np.append(True, (keys[:, 1:] != keys[:, :-1]).any(axis=0)))
        found = bars.take(firsts)
        found.length = np.maximum.reduceat(bars.start + bars.length, firsts) - found.start
        found.count, found.busy = np.add.reduceat(bars.count, firsts), np.add.reduceat(bars.busy, firsts)
        found.name, found.operator, found.size = (
            np.where(found.count > 1, NONE, each) for each in (found.name, found.operator, found.size)
        )
        return found.take(np.lexsort((found.start, found.lane)))


class TracePageData:
    """Turns a trace's analysis into the lanes, bars and tables that a page draws."""

    def __init__(self, analysis: TraceAnalysis) -> None:
        self.analysis, self._tables = analysis, analysis.tables

    @functools.cached_property
    def _host_rows(self) -> Ints:
        """Waits and outermost operators, of the busiest threads."""
        host = self._tables.host
        rows = np.flatnonzero(self.analysis.host.is_outermost_operator | (host.kind == Kind.WAIT))
        threads, counts = np.unique(host.lane[rows], return_counts=True)
        return rows[np.isin(host.lane[rows], threads[np.argsort(-counts)[:_MOST_THREADS]])]

    def _hidden_threads(self) -> list[str]:
        host = self._tables.host
        count = len(np.unique(host.lane[self.analysis.host.is_outermost_operator | (host.kind == Kind.WAIT)]))
        return [f"The timeline has the {_MOST_THREADS} busiest of {count:,} threads."] if count > _MOST_THREADS else []

    @functools.cached_property
    def lanes(self) -> list[str]:
        threads = np.unique(self._tables.host.lane[self._host_rows])
        streams = (f"cuda:{device} stream {stream}" for device, stream in self._tables.streams)
        return [*streams, *(f"thread {self._tables.threads[thread]}" for thread in threads)]

    @functools.cached_property
    def _bars(self) -> Bars:
        gpu, host, rows = self._tables.gpu, self._tables.host, self._host_rows
        thread = np.unique(host.lane[rows], return_inverse=True)[1] + len(self._tables.streams)
        waiter = np.where(host.kind[rows] == Kind.WAIT, self.analysis.host.outer_operator(rows), NONE)
        on_gpu = (gpu.lane, gpu.start, gpu.end - gpu.start, gpu.kind, gpu.name, self.analysis.operators, gpu.size)
        on_host = (
            thread,
            host.start[rows],
            (host.end - host.start)[rows],
            host.kind[rows],
            host.name[rows],
            waiter,
            np.full(len(rows), NONE),
        )
        lane, start, length, kind, name, operator, size = map(np.concatenate, zip(on_gpu, on_host, strict=True))
        return Bars(lane, start, length, kind, name, operator, size, np.ones_like(lane), length)

    def bars(self, start: int, end: int, columns: int, most: int) -> tuple[Bars, int]:
        """Gives the bars between two times, and the resolution that they were merged to, which is 0 unless there are
        over `most`.
        """
        every = self._bars
        found = every.take((every.start <= end) & (every.start + every.length >= start))
        resolution = 0 if len(found.start) <= most else max(1, (end - start) // columns)
        return found.merged(resolution) if resolution else found, resolution

    def _window(self, start: int, end: int, most: int = _MOST_UNMERGED) -> dict[str, Any]:
        bars, resolution = self.bars(start, end, COLUMNS, most)
        used, renumbered = np.unique(np.concatenate([[NONE], bars.name, bars.operator]), return_inverse=True)
        bars.name, bars.operator = np.split(renumbered[1:] - 1, 2)
        bars.busy = bars.length - bars.busy  # as idle time it is nearly all zeros, which pack to nothing
        names = [self._tables.names[number] for number in used[1:]]
        columns = {"idle" if name == "busy" else name: column for name, column in vars(bars).items()}
        shown = {"names": names, "shortNames": list(map(short_name, names)), "bars": columns}
        return shown | {"start": start, "end": end, "resolution": resolution}

    def pack_window(self, start: int, end: int) -> bytes:
        return packing.pack(self._window(start, end))

    def pack(self, *, whole: bool) -> bytes:
        """Packs the trace's results and bars for a page. `whole` is for a page that has no kernel to ask for more."""
        analysis, duration = self.analysis, self._tables.duration
        lists = {
            "streams": analysis.streams(None),
            "kernels": analysis.kernels(None),
            "gaps": analysis.gaps(None, _MOST_GAPS),
            "syncs": analysis.syncs(),
            "copies": analysis.pageable_copies(None),
        }
        tables = {name: list(rows) for name, rows in lists.items()}
        return packing.pack(
            {
                "name": analysis.name,
                "notes": [*analysis.warnings, *self._hidden_threads()],
                "duration": duration,
                "lanes": self.lanes,
                "gpus": analysis.steady_gpus,
                **{name: rows[:_MOST_TABLE_ROWS] for name, rows in tables.items()},
                "totals": {name: len(rows) for name, rows in tables.items()} | {"gaps": analysis.gap_count(None)},
                "window": self._window(0, duration, len(self._bars.start) if whole else _MOST_UNMERGED),
            }
        )
