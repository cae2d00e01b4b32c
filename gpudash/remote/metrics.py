"""Prometheus metrics. A scrape reads what the sampler last saw, so it touches neither torch nor NVML."""

import collections
import os
import socket
import statistics
from collections.abc import Iterable, Iterator
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector as Registered

from gpudash.backend import identity
from gpudash.histories.store import HistoryStore
from gpudash.model.gpu import Device, Stream
from gpudash.model.units import printable
from gpudash.remote import metric_names
from gpudash.remote.metric_names import MetricSpec

_OF_A_SLICE = ("used_bytes", "total_bytes")
_LOAD_SECONDS = 60
_LABELS = ["gpu_uuid", "rank"]


def _named(streams: list[Stream]) -> list[tuple[str, Stream]]:
    """Prometheus refuses two series with the same labels, so streams that share a name also get their handles."""
    counts = collections.Counter(each.name for each in streams)
    return [(each.name + f" ({each.handle:#x})" * (counts[each.name] > 1), each) for each in streams]


def _family(spec: MetricSpec, labels: list[str], results: list[tuple[list[str], Any]]) -> Metric:
    """A figure that cannot be had has no sample."""
    kind = CounterMetricFamily if spec.name.endswith("_total") else GaugeMetricFamily
    family = kind(spec.full_name, spec.help, labels=labels)
    for values, result in results:
        if (value := getattr(result, spec.field, None)) is not None:
            family.add_metric(values, round(value * spec.scale, 6))
    return family


def _ones(name: str, help_text: str, labels: list[str], rows: Iterable[list[str]]) -> Metric:
    """Gives a metric that says all that it has to say in its labels."""
    family = GaugeMetricFamily(name, help_text, labels=labels)
    for values in rows:
        family.add_metric([printable(value) for value in values], 1)
    return family


def _info(gpus: list[Device], rank: str) -> Iterator[Metric]:
    models = ([str(gpu.uuid), rank, gpu.name or ""] for gpu in gpus)
    yield _ones(metric_names.GPU_INFO, "The GPU's model.", [*_LABELS, "model"], models)
    places = (
        ["" if each is None else str(each) for each in (gpu.uuid, rank, gpu.index, gpu.nvml_index, gpu.mig_parent_uuid)]
        for gpu in gpus
    )
    labels = [*_LABELS, "cuda_index", "nvml_index", "card_uuid"]
    yield _ones(metric_names.DEVICE_INFO, "The GPU's indices, and a MIG slice's card.", labels, places)
    about = {"rank": rank, "run": identity.run_name(), "world_size": str(identity.world_size() or "")}
    about |= {"host": socket.gethostname(), "pid": str(os.getpid()), "script": identity.script() or ""}
    yield _ones(metric_names.RANK_INFO, "The rank's run and process.", list(about), [list(about.values())])


class Collector(Registered):
    """Turns a history's latest parts into Prometheus metrics."""

    def __init__(self, history: HistoryStore) -> None:
        self._history = history

    def collect(self) -> Iterator[Metric]:
        parts, rank = self._history.parts(), str(identity.rank() or 0)
        gpus: list[Device] = [gpu for gpu in parts["devices"] if gpu.index is not None and gpu.uuid]

        def of(prefix: str) -> list[tuple[list[str], Any]]:
            return [([str(gpu.uuid), rank], part) for gpu in gpus if (part := parts.get(f"{prefix}/{gpu.key}"))]

        streams = [([*labels, name], each) for labels, part in of("streams") for name, each in _named(part["items"])]
        # A MIG slice reports its card's sensors, so they go under the card's UUID, once.
        cards = {gpu.uuid: gpu.mig_parent_uuid for gpu in gpus}
        sensors = {cards[uuid] or uuid: reading for (uuid, _), reading in of("telemetry")}
        by_card = [([uuid, rank], reading) for uuid, reading in sensors.items()]
        yield from (_family(spec, _LABELS, of("memory")) for spec in metric_names.ALLOCATOR)
        yield from (
            _family(spec, _LABELS, of("telemetry") if spec.field in _OF_A_SLICE else by_card)
            for spec in metric_names.GPU
        )
        yield from (_family(spec, [*_LABELS, "stream"], streams) for spec in metric_names.STREAM)
        shares = getattr(parts.get("time_breakdown"), "phases", {})
        phases = [([rank, name], each) for name, each in shares.items() if not each.is_region]
        yield from (_family(spec, ["rank"], [([rank], parts.get("steps"))]) for spec in metric_names.STEPS)
        yield from (_family(spec, ["rank", "phase"], phases) for spec in metric_names.PHASES)
        yield from (_family(spec, ["rank"], [([rank], parts.get("time_breakdown"))]) for spec in metric_names.WINDOW)
        yield _family(metric_names.FLOOR, ["rank"], [([rank], each) for each in self._history.step_batches()[-1:]])
        yield from self._derived(parts, gpus, rank)
        reasons = [[*labels, reason] for labels, reading in by_card for reason in reading.throttle_reasons or ()]
        yield _ones(metric_names.THROTTLED, "1 while it slows the GPU.", [*_LABELS, "reason"], reasons)
        yield from _info(gpus, rank)

    def _derived(self, parts: dict[str, Any], gpus: list[Device], rank: str) -> Iterator[Metric]:
        """Gives the metrics that are no part's field."""
        age = GaugeMetricFamily(metric_names.STEP_AGE, "How long ago the last step ended.", labels=["rank"])
        raised = CounterMetricFamily(metric_names.RAISED_OOMS, "OOMs that reached Python.", labels=_LABELS)
        load = GaugeMetricFamily(metric_names.MEAN_LOAD, "The mean utilization of the last minute.", labels=_LABELS)
        if status := parts.get("steps"):
            age.add_metric([rank], round(self._history.clock() - status.end_time, 3))
        for gpu in gpus:
            if getattr(parts.get(f"memory/{gpu.key}"), "oom_count", None) is not None:
                raised.add_metric([str(gpu.uuid), rank], parts.get(f"ooms/{gpu.key}", 0))
            if loads := self._history.recent(f"{gpu.key}/utilization_percent", _LOAD_SECONDS):
                load.add_metric([str(gpu.uuid), rank], round(statistics.fmean(loads) / 100, 3))
        yield from (age, raised, load)
