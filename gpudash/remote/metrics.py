"""Prometheus metrics. A scrape reads what the sampler last saw, so it touches neither torch nor NVML."""

import collections
from collections.abc import Iterator
from typing import Any, NamedTuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector as Registered

from gpudash.backend import identity
from gpudash.histories.store import HistoryStore
from gpudash.model.gpu import Device, Stream


class _Metric(NamedTuple):
    """One metric, and the field that it comes from."""

    name: str
    field: str
    help: str
    scale: float = 1


_ALLOCATOR = (
    _Metric("allocator_allocated_bytes", "allocated_bytes", "Memory in blocks that tensors hold."),
    _Metric("allocator_requested_bytes", "requested_bytes", "Memory that tensors asked for, before rounding."),
    _Metric("allocator_active_bytes", "active_bytes", "Allocated memory, and freed memory that a stream still uses."),
    _Metric("allocator_reserved_bytes", "reserved_bytes", "Memory that the allocator holds, cached or in use."),
    _Metric("allocator_peak_allocated_bytes", "peak_allocated_bytes", "The most allocated since torch's last reset."),
    _Metric("allocator_peak_reserved_bytes", "peak_reserved_bytes", "The most reserved since torch's last reset."),
    _Metric("allocator_ooms_total", "oom_count", "Out-of-memory errors, caught ones included."),
    _Metric("allocator_retries_total", "retry_count", "Allocations that had to free the cache and try again."),
    _Metric("allocator_cuda_mallocs_total", "cuda_malloc_count", "Times that memory was taken from the driver."),
    _Metric("allocator_cuda_frees_total", "cuda_free_count", "Times that memory was given back to the driver."),
)
_GPU = (
    _Metric("gpu_utilization_ratio", "utilization_percent", "The share of time in which a kernel was running.", 0.01),
    _Metric("gpu_memory_used_bytes", "used_bytes", "Memory in use by all processes."),
    _Metric("gpu_memory_capacity_bytes", "total_bytes", "The GPU's memory."),
    _Metric("gpu_power_watts", "power_watts", "Power draw."),
    _Metric("gpu_power_limit_watts", "power_limit_watts", "The enforced power limit."),
    _Metric("gpu_temperature_celsius", "temperature_celsius", "The GPU's temperature."),
    _Metric("gpu_sm_clock_hertz", "sm_clock_mhz", "The clock of the multiprocessors.", 1e6),
    _Metric("gpu_memory_clock_hertz", "memory_clock_mhz", "The clock of the memory.", 1e6),
)
_STREAM = (
    _Metric("stream_busy_ratio", "busy_share", "The share of samples in the last 5 s that found work queued."),
    _Metric("stream_allocated_bytes", "allocated_bytes", "Allocated memory that the stream owns."),
    _Metric("stream_reserved_bytes", "reserved_bytes", "Reserved memory that the stream owns."),
)
_STEPS = (
    _Metric("steps_total", "count", "Steps that have ended."),
    _Metric("step_duration_seconds", "step_seconds", "The mean time of the latest steps, without pauses."),
    _Metric("step_last_end_timestamp_seconds", "end_time", "When the last step ended."),
)
_PHASES = (
    _Metric("step_phase_ratio", "share", "The share of the last minute of steps that went to a phase."),
    _Metric("step_phase_gpu_idle_ratio", "gpu_idle_share", "The share of that minute spent there with an idle GPU."),
)
_OF_A_SLICE = ("used_bytes", "total_bytes")
_LABELS = ["gpu_uuid", "rank"]


def _named(streams: list[Stream]) -> list[tuple[str, Stream]]:
    """Prometheus refuses two series with the same labels, so streams that share a name also get their handles."""
    counts = collections.Counter(each.name for each in streams)
    return [(each.name + f" ({each.handle:#x})" * (counts[each.name] > 1), each) for each in streams]


def _family(spec: _Metric, labels: list[str], results: list[tuple[list[str], Any]]) -> Metric:
    """A figure that cannot be had has no sample."""
    kind = CounterMetricFamily if spec.name.endswith("_total") else GaugeMetricFamily
    family = kind(f"gpudash_{spec.name}", spec.help, labels=labels)
    for values, result in results:
        if (value := getattr(result, spec.field, None)) is not None:
            family.add_metric(values, round(value * spec.scale, 6))
    return family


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
        yield from (_family(spec, _LABELS, of("memory")) for spec in _ALLOCATOR)
        yield from (_family(spec, _LABELS, of("telemetry") if spec.field in _OF_A_SLICE else by_card) for spec in _GPU)
        yield from (_family(spec, [*_LABELS, "stream"], streams) for spec in _STREAM)
        shares = getattr(parts.get("time_breakdown"), "phases", {})
        phases = [([rank, name], each) for name, each in shares.items() if not each.is_region]
        yield from (_family(spec, ["rank"], [([rank], parts.get("steps"))]) for spec in _STEPS)
        yield from (_family(spec, ["rank", "phase"], phases) for spec in _PHASES)

        throttled = GaugeMetricFamily("gpudash_gpu_throttled", "1 while it slows the GPU.", labels=[*_LABELS, "reason"])
        for labels, reading in by_card:
            for reason in reading.throttle_reasons or ():
                throttled.add_metric([*labels, reason], 1)
        yield throttled
        info = GaugeMetricFamily("gpudash_gpu_info", "The GPU's model.", labels=[*_LABELS, "model"])
        for gpu in gpus:
            info.add_metric([str(gpu.uuid), rank, gpu.name or ""], 1)
        yield info
