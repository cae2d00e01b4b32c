"""Lays a fleet out for the page."""

import hashlib
import itertools
import statistics
from collections.abc import Sequence

from gpudash.model.fleet import FleetRank
from gpudash.model.rank_listing import ListedRank, ListedRun, ListedTable, RankListing
from gpudash.model.units import counted, format_duration, format_time
from gpudash.remote.fleet.reading import NO_RANKS, FleetReading, trouble_of
from gpudash.remote.fleet.sightings import RankId

_COLUMNS = {"reserved_bytes": "Memory", "step_seconds": "Step time", "utilization_percent": "Utilization"}
_OTHER_HEADINGS = ("Host", "GPU", "Name", "Busy", "Memory used", "Pod")


def key_of(rank: RankId) -> str:
    """Gives a short name for a rank, which a served page keeps in its address."""
    return hashlib.sha256(ascii(rank).encode()).hexdigest()[:12]


def _summary(ranks: Sequence[FleetRank]) -> str:
    words = [f"{counted(len(ranks), 'rank')} on {counted(len({rank.host for rank in ranks}), 'host')}"]
    if times := [rank.step_seconds for rank in ranks if rank.step_seconds is not None]:
        words.append(f"{format_duration(statistics.median(times))} a step")
    if shares := [rank.reserved_bytes / rank.total_bytes for rank in ranks if rank.reserved_bytes and rank.total_bytes]:
        words.append(f"the fullest at {max(shares):.0%}")
    if not any(rank.is_answering for rank in ranks):
        words.append(f"no report since {format_time(max(rank.last_report_time for rank in ranks))}")
    return ", ".join(filter(None, [ranks[0].command, *words]))


def _listed(rank: FleetRank, labels: RankId) -> ListedRank:
    return ListedRank(
        key=key_of(labels),
        rank=rank.rank,
        label=f"Rank {labels.rank}",
        place=rank.host,
        figures={name: getattr(rank, name) for name in _COLUMNS},
        oddities=rank.oddities,
        is_silent=not rank.is_answering,
    )


def _run(name: str, members: Sequence[tuple[FleetRank, RankId]]) -> ListedRun:
    ranks = [rank for rank, _ in members]
    return ListedRun(
        name=name,
        summary=_summary(ranks),
        trouble=trouble_of(ranks),
        columns=_COLUMNS,
        ranks=[_listed(*each) for each in members],
        is_by_place=True,
    )


def of(reading: FleetReading) -> RankListing:
    """The runs that still report come first."""
    by_run = itertools.groupby(zip(reading.fleet, reading.seen, strict=True), lambda each: each[0].run)
    runs = [_run(name, list(members)) for name, members in by_run]
    others = reading.fleet.other_gpus
    return RankListing(
        runs=sorted(runs, key=lambda run: all(rank.is_silent for rank in run.ranks)),
        tables=[ListedTable.of("GPUs that run none of these ranks", _OTHER_HEADINGS, others)] if others else [],
        note=None if runs else NO_RANKS,
    )
