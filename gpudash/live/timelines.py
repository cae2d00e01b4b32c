"""Gathers one device's series from a whole history."""

from typing import Any

from gpudash.backend import devices
from gpudash.model.errors import FileFormatError, briefly
from gpudash.model.feed import Update
from gpudash.model.gpu import Device
from gpudash.model.result import to_plain
from gpudash.model.timeline import Timeline, curve_of


def _dicts(value: Any) -> list[dict[str, Any]]:
    """Parts that come from a file can hold anything."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _stream_names(update: Update, device: Device) -> dict[str, str]:
    part = to_plain(update.parts.get(f"streams/{device.key}"))
    listed = _dicts(part.get("items")) if isinstance(part, dict) else []
    return {str(stream.get("handle")): str(stream.get("name")) for stream in listed}


def of_device(update: Update, device: Device) -> Timeline:
    curves, lanes, listed = {}, {}, _stream_names(update, device)
    for series in {**update.samples, **update.buckets}:
        match series.split("/"):
            case [device.key, field]:
                curves[field] = curve_of(update, series)
            case [device.key, "busy_share", handle] if handle.isascii() and handle.isdigit():
                lanes[int(handle)] = curve_of(update, series)
    marks = tuple(mark for mark in update.marks if mark.device_key in (None, device.key))
    reason = "this process's allocator was not in use while it was sampled"
    missing = {} if "allocated_bytes" in curves else {"allocated_bytes": reason}
    names = {handle: listed.get(str(handle), f"stream {handle:#x}") for handle in lanes}
    notice = to_plain(update.parts.get("source_notice"))
    note = str(notice.get("text")) if isinstance(notice, dict) else None
    return Timeline(
        device=device, curves=curves, lanes=lanes, stream_names=names, marks=marks, note=note, missing=missing
    )


def _recorded_device(fields: dict[str, Any]) -> Device:
    kinds: dict[str, Any] = {"index": int | None, "nvml_index": int | None, "name": str | None, "uuid": str | None}
    kinds |= {"index_provisional": bool, "mig_parent_uuid": str | None, "key": str}
    for name, kind in kinds.items():
        if not isinstance(fields.get(name), kind):
            raise FileFormatError(f"The recording is damaged: a device's {name} is {briefly(fields.get(name))}.")
    missing = fields.get("missing")
    reasons = {name: str(reason) for name, reason in missing.items()} if isinstance(missing, dict) else {}
    return Device(**{name: fields.get(name) for name in kinds}, missing=reasons)  # type: ignore[arg-type]


def of_recorded_devices(update: Update) -> list[Timeline]:
    return [of_device(update, _recorded_device(fields)) for fields in _dicts(update.parts.get("devices"))]


def of_recorded_device(update: Update, argument: object) -> Timeline:
    """`None` means the first device that the recorded process allocated on."""
    known = [_recorded_device(fields) for fields in _dicts(update.parts.get("devices"))]
    used = (device for device in known if any(update.samples.get(f"{device.key}/reserved_bytes", [])[1::2]))
    current = next((device.index for device in used), None) or 0
    return of_device(update, devices.pick(argument, known, lambda: current, "none was seen in that process"))
