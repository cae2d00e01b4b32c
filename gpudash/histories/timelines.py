"""Picks one GPU's series out of a whole history, for `gpudash.history()`."""

from collections import Counter

from gpudash.backend import devices
from gpudash.histories import parts
from gpudash.model.gpu import Device
from gpudash.model.timeline import Timeline, curve_of
from gpudash.model.updates import MARKS_PER_KIND, Update


def of_device(update: Update, device: Device) -> Timeline:
    curves, lanes, streams = {}, {}, update.parts.get(f"streams/{device.key}")
    listed = {stream.handle: stream.name for stream in streams["items"]} if streams else {}
    for series in {**update.samples, **update.buckets}:
        match series.split("/"):
            case [device.key, field]:
                curves[field] = curve_of(update, series)
            case [device.key, "busy_share", handle] if handle.isascii() and handle.isdigit():
                lanes[int(handle)] = curve_of(update, series)
    marks = tuple(mark for mark in update.marks if mark.device_key in (None, device.key))
    reason = "this process's allocator was not in use while it was sampled"
    missing = {} if "allocated_bytes" in curves else {"allocated_bytes": reason}
    names = {handle: listed.get(handle, f"stream {handle:#x}") for handle in lanes}
    notice = update.parts.get("source_notice")
    full = [kind for kind, count in Counter(mark.kind for mark in update.marks).items() if count >= MARKS_PER_KIND]
    cuts = (f"Only the last {MARKS_PER_KIND:,} {kind} marks are kept, over all GPUs." for kind in full)
    note = " ".join([*([notice.text] if notice else []), *cuts]) or None
    return Timeline(
        device=device, curves=curves, lanes=lanes, stream_names=names, marks=marks, note=note, missing=missing
    )


def of_recorded_devices(update: Update) -> list[Timeline]:
    return [of_device(update, device) for device in parts.get(update.parts, "devices") or ()]


def pick_device(update: Update, argument: object) -> Device:
    """Finds the GPU that a `device` argument names in a history.

    `None` means the first device that the recorded process allocated on.
    """
    known = parts.get(update.parts, "devices") or []
    used = (device for device in known if any(update.samples.get(f"{device.key}/reserved_bytes", [])[1::2]))
    current = next((device.index for device in used), None) or 0
    return devices.pick(argument, known, lambda: current, "none was seen in that process")
