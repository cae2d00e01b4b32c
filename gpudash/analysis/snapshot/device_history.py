"""One device of a snapshot, replayed: its lifetimes, curves, timeline and events."""

import functools
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from gpudash.analysis.packing import Ints
from gpudash.analysis.snapshot import categories, replay
from gpudash.analysis.snapshot.tables import ABSENT, NO_STACK, Action, Entries, Tables
from gpudash.model.units import format_bytes

MICROSECONDS = 1_000_000
NO_HISTORY = "no allocation was made while history was being recorded, as by gpudash.record_allocations()"
_CHANGES = [action for action in Action if action not in (Action.SNAPSHOT, Action.ANNOTATE)]


class TimelineEvent(NamedTuple):
    """An OOM or an annotation in a device's history."""

    kind: str
    start: int
    """In ticks, as is the end."""
    end: int
    text: str
    stack: int = NO_STACK
    moment: int = 0
    """Of an OOM. Many entries can share its tick."""


class DeviceHistory:
    """One device's trace, replayed into lifetimes and curves."""

    def __init__(self, tables: Tables, device: int) -> None:
        self.tables, self.device = tables, device
        self.recorded = self.entries = tables.traces[device]
        self.why_no_history: str | None = None
        self.contradiction: str | None = None
        try:
            self._replay(self.recorded)
        except replay.ContradictionError as error:
            self.why_no_history = "its trace contradicts its segments"
            self.contradiction = f"{self.why_no_history}: {error}. It may be cut, or recorded with skip_actions"
        if self.contradiction or not np.isin(self.recorded.action, _CHANGES).any():
            self.why_no_history = self.why_no_history or NO_HISTORY
            self._replay(self.recorded[np.arange(0)])

    def _replay(self, entries: Entries) -> None:
        segments, blocks = self.tables.segments, self.tables.blocks
        blocks = blocks[segments.device[blocks.segment] == self.device]
        self.entries, self.last_moment = entries, len(entries)
        self.allocations = replay.allocations(entries, blocks, segments.stream[blocks.segment])
        self.extents = replay.extents(entries, segments[segments.device == self.device], self.tables.settings_json)
        self.requested = self.allocations.curve(self.last_moment)
        self.reserved = self.extents.curve(self.last_moment)

    @functools.cached_property
    def peak_moment(self) -> int:
        return int(self.requested.argmax())

    @functools.cached_property
    def start_us(self) -> int | None:
        """The time of the first entry, or `None` if the entries have no times or all have the same one."""
        times = self.entries.time_us[self.entries.time_us > 0]
        return int(times[0]) if len(times) and times.max() > times[0] else None

    @functools.cached_property
    def ticks(self) -> Ints:
        """The time at which each moment began: in microseconds, or in entries where there are no times."""
        if self.start_us is None:
            return np.arange(self.last_moment + 1)
        return np.maximum.accumulate(np.append(0, self.entries.time_us - self.start_us))

    @property
    def ticks_per_unit(self) -> int:
        return 1 if self.start_us is None else MICROSECONDS

    def place_of(self, moment: int) -> float:
        return int(self.ticks[moment]) / self.ticks_per_unit

    def moment_at(self, place: float) -> int:
        """Finds the moment at a point on the time axis.

        Where several share it, the peak wins, then the start, then the last.
        """
        tick = round(place * self.ticks_per_unit)
        if tick == self.ticks[self.peak_moment]:
            return self.peak_moment
        return tick and int(np.searchsorted(self.ticks, tick, "right")) - 1

    @functools.cached_property
    def uses(self) -> Ints:
        """What each allocation is for."""
        starts = [each.start for each in self.events if each.text.startswith("Optimizer.")]
        borders = np.append(np.searchsorted(self.ticks, starts, "right"), self.last_moment + 1)
        return categories.infer(self.allocations, categories.uses_of_stacks(self.tables), borders)

    @functools.cached_property
    def events(self) -> list[TimelineEvent]:
        return sorted([*self._ooms(), *self._notes(), *self._annotations()], key=lambda each: each.start)

    def _ooms(self) -> list[TimelineEvent]:
        rows = np.flatnonzero(self.entries.action == Action.OOM)
        ooms, found = self.entries[rows], []
        for moment, size, free, stack in np.column_stack([rows + 1, ooms.size, ooms.address, ooms.stack]).tolist():
            with_free = "" if free == ABSENT else f", with {format_bytes(free)} free on the device"
            tick, text = int(self.ticks[moment]), f"Out of memory asking for {format_bytes(size)}{with_free}"
            found.append(TimelineEvent("oom", tick, tick, text, stack, moment))
        return found

    def _notes(self) -> list[TimelineEvent]:
        """Each run of entries under one text of `_set_memory_metadata`, and what `_annotate_tensor` left."""
        rows = np.flatnonzero(np.isin(self.entries.action, [Action.ALLOC, Action.ANNOTATE]))
        texts, ticks = self.entries.user_metadata[rows], self.ticks[rows + 1]
        firsts = np.flatnonzero(np.diff(texts, prepend=ABSENT - 1))
        lasts = np.append(firsts[1:], len(rows))[: len(firsts)] - 1
        return [
            TimelineEvent("annotation", start, end, self.tables.texts[text])
            for text, start, end in np.column_stack([texts[firsts], ticks[firsts], ticks[lasts]]).tolist()
            if text != ABSENT and self.tables.texts[text]
        ]

    def _annotations(self) -> list[TimelineEvent]:
        if self.start_us is None:
            return []
        spans, started, last = [], defaultdict[str, list[int]](list), int(self.ticks[-1])
        for name, stage, device, time_us in self.tables.annotations:
            tick = time_us - self.start_us
            if device == self.device and stage == "START":
                started[name].append(tick)
            elif device == self.device:
                spans.append((started[name].pop() if started[name] else tick, tick, name))
        spans += [(tick, tick, name) for name, ticks in started.items() for tick in ticks]
        # Annotations have a ring of their own, which reaches further back than the entries'.
        return [
            TimelineEvent("annotation", max(start, 0), min(end, last), name)
            for start, end, name in spans
            if end >= 0 and start <= last
        ]
