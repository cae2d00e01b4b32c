"""One rank of a fleet as a source, with its history from range queries."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from gpudash.commands.table import Command
from gpudash.histories.store import HistoryStore
from gpudash.model.errors import ReadOnlyError
from gpudash.model.fleet import silence_of
from gpudash.model.updates import TIERS, Cursor, Mark, Origin, Update
from gpudash.remote import metric_names as names
from gpudash.remote.fleet import rank_parts
from gpudash.remote.fleet.prometheus import Labels, Prometheus, SeriesRows, equal_to, one_of
from gpudash.remote.fleet.reading import host_of
from gpudash.remote.fleet.refreshing import Refresher, report_on
from gpudash.remote.fleet.sightings import ON_TARGET, TARGET_LABELS, RankId, Sighting

_SAMPLING = "From Prometheus, so there is one value for each scrape, and what happened between two is not shown."
_CHARTED_FIELDS = (
    *("allocated_bytes", "reserved_bytes", "peak_allocated_bytes", "busy_share", "step_seconds"),
    *("utilization_percent", "used_bytes", "total_bytes", "power_watts", "power_limit_watts", "temperature_celsius"),
)
_CHARTED = [
    spec.full_name
    for spec in (*names.ALLOCATOR, *names.GPU, names.STREAM[0], *names.STEPS)
    if spec.field in _CHARTED_FIELDS
]


def ranges(after: float, end: float) -> Iterator[tuple[int, int, int]]:
    """Gives the start, end and step of each range query, oldest first.

    They are as fine as a history keeps its buckets, which is far below Prometheus's limit of 11,000 steps.
    """
    finer_starts = [end, *(end - tier.kept_seconds for tier in TIERS)]
    for (step, kept), until in reversed(list(zip(TIERS, finer_starts, strict=False))):
        first, last = math.floor(max(after, end - kept) / step + 1) * step, math.floor(until / step) * step
        if first <= last:
            yield first, last, step


class FleetRankSource:
    """A rank of a fleet. It asks Prometheus for what is new while a page asks it."""

    def __init__(
        self, url: str, rank: RankId, sighting: Callable[[], Sighting], notice: Callable[[], str | None]
    ) -> None:
        """`sighting` gives the rank's last report, and `notice` what is wrong with the fleet's last reading."""
        self._url, self._rank, self._sighting, self._fleet_notice = url, rank, sighting, notice
        self._read_up_to = 0.0
        self._warnings: list[str] = []
        self._last_times: dict[str, float] = {}
        self._oom_counts: dict[str, float] = {}
        self._history = HistoryStore(lambda: self._read_up_to)
        process = f"rank {rank.rank} on {host_of(rank)}"
        self._history.put("origin", Origin(state="live", description=f"{rank.run_name}, {process}", process=process))
        self._history.put("sampling_note", _SAMPLING)
        self._read()
        self._refresher = Refresher(self._read)

    def _series_of(self, labels: Labels, loop_key: str) -> tuple[str, Callable[[float], float]]:
        """Gives the name that a metric has in a history, and what converts its values."""
        spec, key = rank_parts.spec_of(labels), labels.get("gpu_uuid", "")
        assert spec
        if spec.field == "step_seconds":
            return f"{loop_key}/step_milliseconds", lambda seconds: 1000 * seconds
        lane = f"/{rank_parts.lane_of(labels.get('stream', ''))}" if spec.field == "busy_share" else ""
        return f"{key}/{spec.field}{lane}", lambda value: rank_parts.in_field_units(spec, value)

    def _add(self, series: SeriesRows, step: int, loop_key: str) -> None:
        rows = [(time, rank_parts.finite(text)) for time, text in series.values or filter(None, [series.value])]
        if series.metric.get("__name__") == names.RAISED_OOMS:
            self._mark_ooms(series.metric.get("gpu_uuid", ""), rows)
        elif series.metric.get("__name__") in _CHARTED:
            name, convert = self._series_of(series.metric, loop_key)
            for time, value in rows:
                if time - (last := self._last_times.get(name, time)) > TIERS[-1].bucket_seconds + step:
                    self._history.add(name, last + step, None)
                self._history.add(name, time, None if value is None else convert(value))
                self._last_times[name] = time

    def _mark_ooms(self, key: str, rows: list[tuple[float, float | None]]) -> None:
        for time, count in rows:
            if count and count > self._oom_counts.get(key, 0):
                self._oom_counts[key] = count
                text = "Out of memory, at some time since the scrape before"
                self._history.mark(Mark(time=time, kind="oom", text=text, device_key=key))

    def _read(self) -> None:
        if (end := self._sighting().time) <= self._read_up_to:
            return
        server, labels = Prometheus(self._url), self._rank._asdict()
        target = equal_to({name: labels[name] for name in TARGET_LABELS})
        # An earlier process may have had the same address.
        if_this_process = f"and on {ON_TARGET} {self._rank.info_metric}{{{equal_to(labels)}}}"
        charted = f"{{{one_of('__name__', [*_CHARTED, names.RAISED_OOMS])},{target}}} {if_this_process}"
        latest = server.at(end, f'{{__name__=~"gpudash_.+",{target}}}')
        answers = [(server.over(*each, charted), each[2]) for each in ranges(self._read_up_to, end)]
        parts = rank_parts.parts_of(rank_parts.values_of(latest), end)
        keys = [gpu.key for gpu in parts["devices"]]
        loop_key = max(keys, key=lambda key: parts[f"memory/{key}"].reserved_bytes or 0, default="")
        for answer, step in [*answers, (latest, TIERS[0].bucket_seconds)]:
            for series in answer:
                self._add(series, step, loop_key)
        for name, part in parts.items():
            self._history.put(name, part)
        self._read_up_to, self._warnings = end, list(server.warnings)

    def update_since(self, cursor: Cursor | None) -> Update:
        self._refresher.start_if_due()
        seen, failure = self._sighting(), self._refresher.failure or self._fleet_notice()
        silence = None if seen.is_current else f"This rank {silence_of(seen.time)}. These are its last figures."
        warnings = (f"Prometheus warns, so the charts may be incomplete: {text}." for text in self._warnings)
        text = " ".join(filter(None, [failure, silence, *warnings]))
        report_on(self._history, text, is_silent=bool(failure or silence))
        return self._history.update_since(cursor)

    def run(self, _command: Command[Any]) -> Any:
        raise ReadOnlyError("This rank is read through Prometheus, so nothing in it can be changed.")

    def close(self) -> None:
        pass
