"""Finds what the host was doing at each point of a kernel trace."""

import functools

import numpy as np

from gpudash.analysis.packing import Ints, Mask
from gpudash.analysis.trace.intervals import union
from gpudash.analysis.trace.tables import NONE, Kind, TraceTables

_MOST_JUMPS = 40  # each doubles the depth reached


def _settled(step: Ints) -> Ints:
    """Follows each row's steps to one that stays put."""
    for _ in range(_MOST_JUMPS):
        if np.array_equal(further := step[step], step):
            break
        step = further
    return step


def _with_none(column: Ints) -> Ints:
    """Appends `NONE` to a column, so that `NONE` as an index gives `NONE`."""
    return np.append(column, NONE)


class Host:
    """Finds which operator or call the host was in, for a launch or for a stretch of time."""

    def __init__(self, tables: TraceTables) -> None:
        self._rows, self._names = tables.host, tables.names

    def _nearest(self, is_wanted: Mask) -> Ints:
        return _settled(_with_none(np.where(is_wanted, np.arange(len(is_wanted)), self._rows.parent)))

    @functools.cached_property
    def _inner(self) -> Ints:
        return self._nearest(self._rows.kind == Kind.OPERATOR)

    @functools.cached_property
    def is_outermost_operator(self) -> Mask:
        return (self._rows.kind == Kind.OPERATOR) & (self._inner[self._rows.parent] == NONE)  # type: ignore[no-any-return]

    @functools.cached_property
    def _outer(self) -> Ints:
        return self._nearest(self.is_outermost_operator)

    @functools.cached_property
    def _label(self) -> Ints:
        return self._nearest(self._rows.kind == Kind.ANNOTATION)

    def inner_operator(self, rows: Ints) -> Ints:
        """The name of the operator around each. Failing that it is the call's for a graph, or else the annotation's."""
        name, found = _with_none(self._rows.name), self._inner[rows]
        is_graph = np.isin(name[rows], [number for number, text in enumerate(self._names) if "GraphLaunch" in text])
        return self._without_steps(name[np.where(found != NONE, found, np.where(is_graph, rows, self._label[rows]))])

    def outer_operator(self, rows: Ints) -> Ints:
        """The name of the one that the program called, or else of the annotation around each."""
        found = self._outer[rows]
        return self._without_steps(_with_none(self._rows.name)[np.where(found == NONE, self._label[rows], found)])

    def _without_steps(self, names: Ints) -> Ints:
        """Each step's annotation has a name of its own, which tells nothing."""
        steps = [number for number, text in enumerate(self._names) if text.startswith("ProfilerStep#")]
        return np.where(np.isin(names, steps), NONE, names)

    def launched_by(self, rows: Ints) -> Ints:
        """Gives the time at which each launch was over, or `NONE` for a row that is no launch."""
        is_call = np.isin(self._rows.kind, (Kind.CALL, Kind.WAIT))
        return _with_none(np.where(is_call, self._rows.end, NONE))[rows]

    def activity(self, start: int, end: int, launch: int) -> str:
        """What took most of that time: on the thread that made the next launch, or failing that on another."""
        host = self._rows
        near = np.flatnonzero((host.start < end) & (host.end > start))
        begins, ends = host.start[near].clip(start), host.end[near].clip(max=end)
        covers = 2 * (ends - begins) >= end - start
        is_own = host.lane[near] == host.lane[launch] if launch != NONE else np.ones(len(near), bool)
        is_label = np.isin(host.kind[near], (Kind.ANNOTATION, Kind.FUNCTION))
        for is_on_thread in (is_own, ~is_own):
            if (found := covers & is_on_thread & ~is_label).any():
                return self._chain(int(near[found][-1]))
        labels = near[covers & is_label & is_own] if (covers & is_label & is_own).any() else near[covers & is_label]
        within = f"{self._chain(int(labels[-1]))} > " if len(labels) else ""
        if 2 * union(begins[~is_label], ends[~is_label]).total >= end - start:
            count = int(self.is_outermost_operator[near].sum())
            return within + (f"{count:,} short operators" if count else "short calls to CUDA")
        return f"{within}outside any operator" if len(host.start) else "not recorded"

    def _chain(self, row: int) -> str:
        """The row, after the outermost operator and the annotation that it is in."""
        rows = dict.fromkeys(int(each) for each in (self._label[row], self._outer[row], row) if each != NONE)
        return " > ".join(self._names[self._rows.name[each]][:80] for each in rows)
