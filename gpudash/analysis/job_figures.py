"""Sums a history's parts up into the figures that a list of jobs shows."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gpudash.model.gpu import Device, Memory, Telemetry, device_label
from gpudash.model.settings import Value

Parts = Mapping[str, Any]

_OF_THE_PRESENT = ("allocated_bytes", "reserved_bytes", "utilization_percent")


def total(values: Iterable[Any]) -> int | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def memory_on(parts: Parts, gpu: Device) -> Memory:
    """Gives a job's memory on one GPU. It counts only the OOMs that reached Python, where the job tells them apart."""
    memory: Memory = parts.get(f"memory/{gpu.key}") or Memory()
    raised = parts.get(f"ooms/{gpu.key}", memory.oom_count)
    return memory if raised == memory.oom_count else replace(memory, oom_count=raised)


def used_gpus(parts: Parts) -> list[Device]:
    return [gpu for gpu in parts.get("devices", []) if memory_on(parts, gpu).peak_reserved_bytes]


def of_parts(parts: Parts, loads: Sequence[float], why_absent: str | None) -> dict[str, Any]:
    """Gives fields of a `Job`. `loads` are recent utilizations, and `why_absent` says why it has no present figures."""
    used = used_gpus(parts)
    memories = [memory_on(parts, gpu) for gpu in used]
    figures: dict[str, Any] = {
        name: total(getattr(memory, name) for memory in memories)
        for name in ("allocated_bytes", "reserved_bytes", "oom_count")
    }
    figures["utilization_percent"] = round(statistics.fmean(loads)) if loads else None
    figures |= dict.fromkeys(_OF_THE_PRESENT if why_absent else ())
    reason = "the driver or the allocator does not report it" if used else "it has not allocated on a GPU"
    throttles = (parts.get(f"telemetry/{gpu.key}", Telemetry()).throttle_reasons or () for gpu in used)
    indices = (gpu.index if gpu.nvml_index is None else gpu.nvml_index for gpu in used)
    return figures | {
        "gpu_labels": tuple(map(device_label, used)),
        "gpus": tuple(index for index in indices if index is not None),
        "throttle_reasons": () if why_absent else tuple(sorted({each for reasons in throttles for each in reasons})),
        "missing": {name: why_absent or reason for name, value in figures.items() if value is None},
    }


def setting_values(parts: Parts) -> dict[str, Value]:
    return {
        each.key: each.value for name, each in parts.items() if name.startswith("setting/") and each.value is not None
    }


def setting_defaults(parts: Parts) -> dict[str, Value]:
    return {each.key: each.default for name, each in parts.items() if name.startswith("setting/")}
