"""Finds out which ranks Prometheus has, and when each last reported."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gpudash.remote.fleet.prometheus import Labels, Prometheus, one_of
from gpudash.remote.fleet.rank_parts import values_of
from gpudash.remote.metric_names import GPU_INFO, RANK_INFO

KEPT_SECONDS = 3600
"""How long a rank stays on the list after its last report."""
# A failed scrape ends a series at once. Without one, as behind a federation, its last value lingers for 5 minutes.
_STALE_SECONDS = 150
TARGET_LABELS = ("job", "instance", "rank")
ON_TARGET = f"({','.join(TARGET_LABELS)})"


class RankId(NamedTuple):
    """The labels that tell one process from all others. An exporter of the first release has only the first three."""

    job: str
    instance: str
    rank: str
    run: str
    host: str
    pid: str
    script: str
    world_size: str

    @classmethod
    def of(cls, labels: Labels) -> "RankId":
        return cls._make(labels.get(name, "") for name in cls._fields)

    @property
    def target(self) -> tuple[str, ...]:
        return self[: len(TARGET_LABELS)]

    @property
    def run_name(self) -> str:
        return self.run or self.job

    @property
    def info_metric(self) -> str:
        return RANK_INFO if self.pid else GPU_INFO


class Sighting(NamedTuple):
    """A rank's last report."""

    time: float
    is_current: bool


def _of_each_rank(function: str, window: str = "") -> str:
    newer, older = (f"{function}({name}{window})" for name in (RANK_INFO, GPU_INFO))
    return f"{newer} or on {ON_TARGET} max without (gpu_uuid, model) ({older})"


# Prometheus does not end the series of a target that went down while it was itself stopped, but it does say so in `up`.
_REPORTING = f"({_of_each_rank('timestamp')}) unless on (job,instance) max by (job,instance) (up) == 0"


def _last_reports(server: Prometheus, now: float, window: str, ranks: set[RankId]) -> Iterable[tuple[RankId, float]]:
    """Reads the samples themselves, since no function of PromQL gives the time of a series' last one."""
    for name in {each.info_metric for each in ranks}:
        instances = one_of("instance", {each.instance for each in ranks if each.info_metric == name})
        for series in server.at(now, f"{name}{{{instances}}}{window}"):
            if series.values and (rank := RankId.of(series.metric)) in ranks:
                yield rank, series.values[-1][0]


def _without_replaced(found: dict[RankId, Sighting]) -> dict[RankId, Sighting]:
    """Leaves out the ranks that have been started again, and those of an earlier run of the same name and another size.

    A process that learns its rank late has also left a series behind.
    """
    sizes = {(rank.run_name, rank.world_size) for rank, sighting in found.items() if sighting.is_current}
    running = {name for name, _ in sizes}
    kept: dict[RankId, Sighting] = {}
    later: set[object] = set()
    for rank, sighting in sorted(found.items(), key=lambda item: (item[1].is_current, item[1].time), reverse=True):
        roles, address = {(rank.run_name, rank.rank), (rank.instance, rank.host, rank.pid)}, (*rank.target, rank.host)
        if sighting.is_current:
            is_replaced = address in later  # a restart that no failed scrape has marked
        else:
            is_of_earlier_run = rank.run_name in running and (rank.run_name, rank.world_size) not in sizes
            is_replaced = is_of_earlier_run or not later.isdisjoint(roles)
        if not is_replaced:
            kept[rank] = sighting
        later |= {*roles, address}
    return kept


def sharing_an_address(found: Mapping[RankId, Sighting]) -> set[RankId]:
    """Gives the ranks whose metrics cannot be told from those of a rank on another host."""
    counts = Counter(rank.target for rank, sighting in found.items() if sighting.is_current)
    return {rank for rank, sighting in found.items() if sighting.is_current and counts[rank.target] > 1}


class Sightings:
    """Follows the ranks from one reading to the next, so that only the first has to look back a whole hour."""

    def __init__(self) -> None:
        self._last_reports: dict[RankId, float] = {}
        self._read_at = 0.0

    def read(self, server: Prometheus, now: float) -> dict[RankId, Sighting]:
        window = f"[{round(min(KEPT_SECONDS, abs(now - self._read_at) + _STALE_SECONDS))}s]"
        reports = {RankId.of(labels): time for labels, time in values_of(server.at(now, _REPORTING))}
        seen = {RankId.of(each.metric) for each in server.at(now, _of_each_rank("last_over_time", window))}
        times = self._last_reports | dict(_last_reports(server, now, window, seen - reports.keys())) | reports
        self._last_reports = {rank: time for rank, time in times.items() if now - time < KEPT_SECONDS}
        self._read_at = self._read_at if server.warnings else now  # a partial answer may lack some
        return _without_replaced(
            {
                rank: Sighting(time, rank in reports and now - time < _STALE_SECONDS)
                for rank, time in self._last_reports.items()
            }
        )
