"""Reads a whole fleet at one moment, with a number of queries that does not depend on its size."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

from gpudash.analysis import job_figures, ranks
from gpudash.analysis.ranks import RankEvidence
from gpudash.model.fleet import Fleet, FleetRank, silence_of
from gpudash.model.job import NOT_ANSWERING
from gpudash.model.steps import is_running
from gpudash.model.units import format_time
from gpudash.remote import metric_names as names
from gpudash.remote.fleet import dcgm
from gpudash.remote.fleet.prometheus import Prometheus, one_of
from gpudash.remote.fleet.rank_parts import NOT_EXPORTED, MetricValue, number_in, parts_of, values_of
from gpudash.remote.fleet.sightings import (
    KEPT_SECONDS,
    ON_TARGET,
    TARGET_LABELS,
    RankId,
    Sighting,
    Sightings,
    sharing_an_address,
)

NO_RANKS = (
    "Prometheus has had no gpudash metrics in the last hour. Start the job with `gpudash run --metrics-port`, and "
    "check that its ranks are up on Prometheus's page of targets."
)
SHARED_ADDRESS = (
    "Ranks on several hosts have the same `instance` label, so their figures cannot be told apart. Relabel it to have "
    "the host's name in it."
)
_HUNG_SECONDS = 120
_MIXED = "a rank on another host has the same instance label"
_LISTED_FIELDS = ("allocated_bytes", "reserved_bytes", "peak_reserved_bytes", "oom_count", "total_bytes")
_OF_GPUS = [spec.full_name for spec in (*names.ALLOCATOR, *names.GPU) if spec.field in _LISTED_FIELDS]
_OF_STEPS = [names.STEP_AGE, *(spec.full_name for spec in (*names.STEPS, *names.WINDOW))]
# A rank reports every GPU that it can see, which is eight times what it uses.
_IF_USED = "and on (job,instance,rank,gpu_uuid) gpudash_allocator_peak_reserved_bytes > 0"
_FIGURES = (
    f"{{{one_of('__name__', [*_OF_GPUS, names.RAISED_OOMS, names.DEVICE_INFO])}}} {_IF_USED}",
    f"{{{one_of('__name__', [*_OF_STEPS, names.THROTTLED])}}}",
    *(f'{spec.full_name} > 0 or {spec.full_name}{{phase="other"}}' for spec in names.PHASES),
)
# One scrape has only the last second's load, so an exporter that gives no mean of its own takes many.
_LOADS = f"({names.MEAN_LOAD} or on {ON_TARGET} avg_over_time(gpudash_gpu_utilization_ratio[5m])) {_IF_USED}"
_QUERIES_AT_ONCE = 3


class FleetReading(NamedTuple):
    """A fleet at one moment of the server's clock. `seen` has the labels of each of its ranks, in the same order."""

    time: float
    fleet: Fleet
    seen: dict[RankId, Sighting]
    caveat: str | None
    """Why its figures may be incomplete."""


def host_of(rank: RankId) -> str:
    return rank.host or rank.instance.rpartition(":")[0] or rank.instance


def _by_target(values: Sequence[MetricValue]) -> defaultdict[tuple[str, ...], list[MetricValue]]:
    found = defaultdict(list)
    for each in values:
        found[tuple(each.labels.get(name, "") for name in TARGET_LABELS)].append(each)
    return found


def _evidence(
    rank: RankId, seen: Sighting, parts: dict[str, Any], loads: list[float], why_absent: str | None
) -> RankEvidence[FleetRank]:
    fields = job_figures.of_parts(parts, loads, why_absent)
    used, labels = job_figures.used_gpus(parts), rank._asdict()
    is_stepping = bool(parts["steps"]) and is_running(parts["steps"], seen.time)
    fields["total_bytes"] = job_figures.total(parts[f"telemetry/{gpu.key}"].total_bytes for gpu in used)
    fields["step_seconds"] = parts["steps"].step_seconds if is_stepping else None
    fields["last_step_time"] = parts["steps"] and parts["steps"].end_time
    fields["pid"] = number_in(labels, "pid")
    reasons = {"pid": NOT_EXPORTED, "total_bytes": why_absent or NOT_EXPORTED}
    reasons["step_seconds"] = why_absent or "it is not running steps"
    reasons["last_step_time"] = why_absent or "it has reported no step"
    fields["missing"] |= {name: reason for name, reason in reasons.items() if fields[name] is None}
    job = FleetRank(
        run=rank.run_name,
        group=rank.run_name,
        host=host_of(rank),
        instance=rank.instance,
        rank=number_in(labels, "rank"),
        command=rank.script,
        read_only=True,
        is_answering=seen.is_current,
        last_report_time=seen.time,
        **fields,
    )
    return RankEvidence(job, breakdown=parts["time_breakdown"] if is_stepping else None)


def _with_last_oom_counts(
    server: Prometheus, now: float, evidence: dict[RankId, RankEvidence[FleetRank]]
) -> dict[RankId, RankEvidence[FleetRank]]:
    """Adds the OOMs that silent ranks had reported, where no later process has taken their address."""
    latest = {rank.target: rank for rank in sorted(evidence, key=lambda rank: evidence[rank].job.last_report_time)}
    if not (silent := [rank for rank in latest.values() if not evidence[rank].job.is_answering]):
        return evidence
    counters = f"{names.RAISED_OOMS}{{{one_of('instance', {rank.instance for rank in silent})}}}[{KEPT_SECONDS}s]"
    query = f"sum by {ON_TARGET} (max by (job,instance,rank,gpu_uuid) (last_over_time({counters})))"
    counts, changed = _by_target(values_of(server.at(now, query))), {}
    for rank in silent:
        for _, count in counts[rank.target]:
            job = evidence[rank].job
            missing = {name: reason for name, reason in job.missing.items() if name != "oom_count"}
            changed[rank] = RankEvidence(replace(job, oom_count=round(count), missing=missing))
    return evidence | changed


def _saying_since_when(rank: FleetRank) -> FleetRank:
    if NOT_ANSWERING not in rank.oddities:
        return rank
    silence = silence_of(rank.last_report_time)
    return replace(rank, oddities=tuple(silence if each == NOT_ANSWERING else each for each in rank.oddities))


def trouble_of(run: Sequence[FleetRank]) -> str | None:
    """Says what is wrong with all the ranks of a run, so that none of them is odd."""
    ends = [(rank.last_step_time, rank.last_report_time) for rank in run if rank.last_step_time]
    if ends and not any(rank.step_seconds for rank in run) and all(now - end > _HUNG_SECONDS for end, now in ends):
        return f"has had no step since {format_time(max(ends)[0])}, so it may hang"
    return "has run out of memory on every rank" if all(rank.oom_count for rank in run) else None


def read(server: Prometheus, sightings: Sightings) -> FleetReading:
    now = server.now()
    with ThreadPoolExecutor(_QUERIES_AT_ONCE, "gpudash-query") as pool:
        answers = pool.map(lambda query: values_of(server.at(now, query)), [*_FIGURES, _LOADS, dcgm.QUERY])
        seen = sightings.read(server, now)
        *values, load_values, dcgm_values = answers
    figures, loads = _by_target([each for answer in values for each in answer]), _by_target(load_values)
    in_use: set[str | None] = set()
    seen = {
        rank: seen[rank] for rank in sorted(seen, key=lambda rank: (rank.run_name, len(rank.rank), rank.rank, rank))
    }
    mixed = sharing_an_address(seen)
    evidence = {}
    for rank in seen:
        # The address of a rank that is silent may belong to another process by now.
        why_absent = _MIXED if rank in mixed else None if seen[rank].is_current else "it has stopped reporting"
        parts = parts_of(() if why_absent else figures[rank.target], seen[rank].time)
        evidence[rank] = _evidence(rank, seen[rank], parts, [100 * load for _, load in loads[rank.target]], why_absent)
        in_use |= {gpu.mig_parent_uuid or gpu.uuid for gpu in job_figures.used_gpus(parts)}
    runs = itertools.groupby(_with_last_oom_counts(server, now, evidence).values(), lambda each: each.job.run)
    by_run = {name: [*map(_saying_since_when, ranks.compare_run(list(run)))] for name, run in runs}
    compared = [rank for run in by_run.values() for rank in run]
    others = sorted(dcgm.other_gpus(dcgm_values, in_use), key=lambda gpu: (gpu.host, gpu.nvml_index or 0))
    notes = [f"Prometheus warns, so this may be incomplete: {text}." for text in server.warnings]
    notes += [SHARED_ADDRESS] if mixed else []
    troubles = [f"The run {name} {text}." for name, run in by_run.items() if (text := trouble_of(run))]
    note = " ".join([*notes, *troubles] if compared else [*notes, NO_RANKS]) or None
    return FleetReading(
        now, Fleet(compared, note, other_gpus=others, warnings=server.warnings), seen, " ".join(notes) or None
    )
