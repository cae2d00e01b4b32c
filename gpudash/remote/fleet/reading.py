"""Reads a whole fleet at one moment, with a number of queries that does not depend on its size."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from gpudash.analysis import job_figures, ranks
from gpudash.analysis.ranks import RankEvidence
from gpudash.model.fleet import Fleet, FleetRank, OtherGpu, silence_of
from gpudash.model.job import NOT_ANSWERING
from gpudash.model.steps import is_running
from gpudash.model.units import MIB
from gpudash.remote import metric_names as names
from gpudash.remote.fleet.prometheus import Prometheus, one_of
from gpudash.remote.fleet.rank_parts import NOT_EXPORTED, MetricValue, number_in, parts_of, values_of
from gpudash.remote.fleet.sightings import TARGET_LABELS, RankId, Sighting, Sightings

NO_RANKS = (
    "Prometheus has had no gpudash metrics in the last hour. Start the job with `gpudash run --metrics-port`, and "
    "check that its ranks are up on Prometheus's page of targets."
)
_LISTED_FIELDS = ("allocated_bytes", "reserved_bytes", "peak_reserved_bytes", "oom_count", "total_bytes")
_OF_GPUS = [spec.full_name for spec in (*names.ALLOCATOR, *names.GPU) if spec.field in _LISTED_FIELDS]
# A rank reports every GPU that it can see, which is eight times what it uses.
_IF_USED = "and on (job,instance,rank,gpu_uuid) gpudash_allocator_peak_reserved_bytes > 0"
_FIGURES = (
    f"{{{one_of('__name__', [*_OF_GPUS, names.RAISED_OOMS, names.THROTTLED, names.DEVICE_INFO])}}} {_IF_USED}",
    f"{{{one_of('__name__', [spec.full_name for spec in (*names.STEPS, *names.WINDOW)])}}}",
    *(f'{spec.full_name} > 0 or {spec.full_name}{{phase="other"}}' for spec in names.PHASES),
)
# NVML's figure is of the last second or less, so it takes many scrapes to tell a rank that is less busy.
_LOADS = f"avg_over_time(gpudash_gpu_utilization_ratio[5m]) {_IF_USED}"
_DCGM_BUSY, _DCGM_USED = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_FB_USED"
_NOT_IN_DCGM = "dcgm-exporter does not report it for this GPU"


class FleetReading(NamedTuple):
    """A fleet at one moment of the server's clock. `ids` has the labels of each of its ranks, in the same order."""

    time: float
    fleet: Fleet
    ids: list[RankId]


def host_of(rank: RankId) -> str:
    return rank.host or rank.instance.rpartition(":")[0] or rank.instance


def _by_target(values: Sequence[MetricValue]) -> defaultdict[tuple[str, ...], list[MetricValue]]:
    found = defaultdict(list)
    for each in values:
        found[tuple(each.labels.get(name, "") for name in TARGET_LABELS)].append(each)
    return found


def _evidence(rank: RankId, seen: Sighting, parts: dict[str, Any], loads: list[float]) -> RankEvidence[FleetRank]:
    why_absent = None if seen.is_current else "it has stopped reporting"
    fields = job_figures.of_parts(parts, loads, why_absent)
    used, labels = job_figures.used_gpus(parts), rank._asdict()
    is_stepping = bool(parts["steps"]) and is_running(parts["steps"], seen.time)
    fields["total_bytes"] = job_figures.total(parts[f"telemetry/{gpu.key}"].total_bytes for gpu in used)
    fields["step_seconds"] = parts["steps"].step_seconds if is_stepping else None
    fields["pid"] = number_in(labels, "pid")
    reasons = {"pid": NOT_EXPORTED, "total_bytes": why_absent or NOT_EXPORTED}
    reasons["step_seconds"] = why_absent or "it is not running steps"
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


def _saying_since_when(rank: FleetRank) -> FleetRank:
    if NOT_ANSWERING not in rank.oddities:
        return rank
    return replace(rank, oddities=(silence_of(rank.last_report_time),))


def _other_gpus(values: Sequence[MetricValue], in_use: set[str | None]) -> Iterator[OtherGpu]:
    """dcgm-exporter has a series for each MIG slice, and for each pod that shares a GPU, under the card's UUID."""
    cards = defaultdict(list)
    for each in values:
        cards[each.labels.get("UUID", "")].append(each)
    for uuid in cards.keys() - in_use - {""}:
        labels = cards[uuid][0].labels
        busy, used = (
            {each.labels.get("GPU_I_ID"): each.value for each in cards[uuid] if each.labels.get("__name__") == name}
            for name in (_DCGM_BUSY, _DCGM_USED)
        )
        figures = {
            "utilization_percent": round(max(busy.values())) if busy else None,
            "used_bytes": round(sum(used.values()) * MIB) if used else None,
        }
        pod = labels.get("exported_pod") or labels.get("pod", "")
        yield OtherGpu(
            host=labels.get("Hostname") or labels.get("hostname") or labels.get("instance", ""),
            nvml_index=number_in(labels, "gpu"),
            name=labels.get("modelName"),
            uuid=uuid,
            pod=None if "dcgm-exporter" in pod else pod or None,  # an idle GPU has only the exporter's own
            missing={name: _NOT_IN_DCGM for name, value in figures.items() if value is None},
            **figures,
        )


def read(server: Prometheus, sightings: Sightings) -> FleetReading:
    now = server.now()
    seen = sightings.read(server, now)
    figures = _by_target([each for query in _FIGURES for each in values_of(server.at(now, query))])
    loads = _by_target(values_of(server.at(now, _LOADS)))
    dcgm = values_of(server.at(now, f"{{{one_of('__name__', [_DCGM_BUSY, _DCGM_USED])}}}"))
    runs: defaultdict[str, list[RankEvidence[FleetRank]]] = defaultdict(list)
    in_use: set[str | None] = set()
    ids = sorted(seen, key=lambda rank: (rank.run_name, len(rank.rank), rank.rank, rank))
    for rank in ids:
        # The address of a rank that is silent may belong to another process by now.
        parts = parts_of(figures[rank.target] if seen[rank].is_current else ())
        runs[rank.run_name].append(_evidence(rank, seen[rank], parts, [100 * load for _, load in loads[rank.target]]))
        in_use |= {gpu.mig_parent_uuid or gpu.uuid for gpu in job_figures.used_gpus(parts)}
    compared = [_saying_since_when(rank) for run in runs.values() for rank in ranks.compare_run(run)]
    others = sorted(_other_gpus(dcgm, in_use), key=lambda gpu: (gpu.host, gpu.nvml_index or 0))
    notes = [f"Prometheus warns, so this may be incomplete: {text}." for text in server.warnings]
    note = " ".join(notes if compared else [*notes, NO_RANKS]) or None
    return FleetReading(now, Fleet(compared, note, other_gpus=others, warnings=server.warnings), ids)
