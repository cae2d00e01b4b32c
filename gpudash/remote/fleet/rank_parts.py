"""Turns one rank's metrics back into the parts that they were exported from."""

import dataclasses
import math
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from gpudash.analysis.steps.shares import margin_of
from gpudash.model.gpu import Device, Memory, Stream, Telemetry
from gpudash.model.steps import PHASES, StepStatus, TimeBreakdown, TimeShare
from gpudash.remote import metric_names as names
from gpudash.remote.fleet.prometheus import Labels, SeriesRows
from gpudash.remote.metric_names import MetricSpec

NOT_EXPORTED = "the rank does not export this to Prometheus"
_NO_VERDICT = "For the verdict and the lines of code, run gpudash serve on its machine."
_SPECS = {
    spec.full_name: (table, spec)
    for table in (names.ALLOCATOR, names.GPU, names.STREAM, names.STEPS, names.PHASES, names.WINDOW)
    for spec in table
}
_FRACTIONAL = ("share", "seconds", "_time", "_watts")

Fields = dict[str, Any]


class MetricValue(NamedTuple):
    """The value of one series at one moment."""

    labels: Labels
    value: float


def finite(text: str) -> float | None:
    """Prometheus writes values as text, which can be "NaN" or "+Inf"."""
    try:
        return value if math.isfinite(value := float(text)) else None
    except ValueError:
        return None


def values_of(answer: Iterable[SeriesRows]) -> list[MetricValue]:
    found = ((each.metric, each.value and finite(each.value[1])) for each in answer)
    return [MetricValue(labels, value) for labels, value in found if isinstance(value, float)]


def number_in(labels: Labels, name: str) -> int | None:
    text = labels.get(name, "")
    return int(text) if text.isascii() and text.isdigit() and len(text) < 19 else None


def spec_of(labels: Labels) -> MetricSpec | None:
    return _SPECS.get(labels.get("__name__", ""), (None, None))[1]


def in_field_units(spec: MetricSpec, value: float) -> float:
    return value / spec.scale if spec.field.endswith(_FRACTIONAL) else round(value / spec.scale)


def lane_of(stream_name: str) -> int:
    """A lane is known by its stream's handle, which is not exported. This stands in for it, and is never shown."""
    return zlib.crc32(stream_name.encode(errors="replace"))


def _with_reasons(kind: Any, fields: Fields) -> Any:
    absent = [each.name for each in dataclasses.fields(kind) if each.name not in (*fields, "missing")]
    return kind(**dict.fromkeys(absent) | fields, missing=dict.fromkeys(absent, NOT_EXPORTED))


def _device(uuid: str, labels: Labels) -> Device:
    return Device(
        index=number_in(labels, "cuda_index"),
        nvml_index=number_in(labels, "nvml_index"),
        name=labels.get("model"),
        uuid=uuid,
        mig_parent_uuid=labels.get("card_uuid"),
        key=uuid,
    )


def _stream(name: str, fields: Fields) -> Stream:
    if {"reserved_bytes", "allocated_bytes"} <= fields.keys():
        fields["cached_bytes"] = fields["reserved_bytes"] - fields["allocated_bytes"]
    stream: Stream = _with_reasons(Stream, fields | {"name": name})
    return dataclasses.replace(stream, handle=lane_of(name))


def _step_status(fields: Fields) -> StepStatus | None:
    if not {"count", "step_seconds", "end_time"} <= fields.keys():
        return None
    return StepStatus(**fields, with_pauses_seconds=fields["step_seconds"])


def _breakdown(window: Fields, phases: Mapping[str, Fields]) -> TimeBreakdown | None:
    """A phase that is not among the values took no time."""
    if not (phases and window.get("sample_count", 0) > 0 and window.get("step_count", 0) > 0):
        return None
    knows_gpu = any("gpu_idle_share" in each for each in phases.values())

    def spent(fields: Fields) -> TimeShare:
        share, idle = min(max(fields.get("share", 0.0), 0.0), 1.0), fields.get("gpu_idle_share", 0.0)
        return TimeShare(
            share=share, gpu_idle_share=idle if knows_gpu else None, margin=margin_of(share, window["sample_count"])
        )

    shares: dict[str, TimeShare] = {name: spent(phases.get(name, {})) for name in PHASES}
    return TimeBreakdown(limit=None, verdict=_NO_VERDICT, phases=shares, **window)


def parts_of(values: Iterable[MetricValue], report_time: float) -> dict[str, Any]:
    """Gives the parts of a history that one rank's metrics stand for, as of its report at that time."""
    by_table: defaultdict[object, defaultdict[str, Fields]] = defaultdict(lambda: defaultdict(dict))
    streams: defaultdict[str, defaultdict[str, Fields]] = defaultdict(lambda: defaultdict(dict))
    about: defaultdict[str, dict[str, str]] = defaultdict(dict)
    throttles: defaultdict[str, list[str]] = defaultdict(list)
    parts: dict[str, Any] = {}
    last_end: Fields = {}
    for labels, value in values:
        name, uuid = labels.get("__name__", ""), labels.get("gpu_uuid", "")
        if name in _SPECS:
            table, spec = _SPECS[name]
            subject = labels.get("phase", "") if table is names.PHASES else uuid
            fields = streams[uuid][labels.get("stream", "")] if table is names.STREAM else by_table[id(table)][subject]
            fields[spec.field] = in_field_units(spec, value)
        elif name in (names.GPU_INFO, names.DEVICE_INFO):
            about[uuid] |= labels
        elif name == names.THROTTLED:
            throttles[uuid].append(labels.get("reason", "unknown"))
        elif name == names.STEP_AGE:
            last_end["end_time"] = report_time - value
        elif name == names.RAISED_OOMS:
            parts[f"ooms/{uuid}"] = round(value)
    allocator, sensors, steps, phases, window = (
        by_table[id(each)] for each in (names.ALLOCATOR, names.GPU, names.STEPS, names.PHASES, names.WINDOW)
    )
    devices = [_device(uuid, about[uuid]) for uuid in {**about, **allocator}]
    parts["devices"] = sorted(devices, key=lambda gpu: (gpu.index or 0, gpu.key))
    for gpu in devices:
        card = gpu.mig_parent_uuid or gpu.key
        readings = sensors[card] | sensors[gpu.key] | {"throttle_reasons": tuple(sorted(throttles[card]))}
        parts[f"memory/{gpu.key}"] = _with_reasons(Memory, allocator[gpu.key])
        parts[f"telemetry/{gpu.key}"] = _with_reasons(Telemetry, readings)
        parts[f"streams/{gpu.key}"] = {"items": [_stream(*each) for each in streams[gpu.key].items()], "note": None}
    return parts | {"steps": _step_status(steps[""] | last_end), "time_breakdown": _breakdown(window[""], phases)}
