"""Compares two snapshots by call site, at their peaks and at their ends."""

import json

from gpudash.analysis.runs.changes import change, differences, new_ooms
from gpudash.analysis.snapshot import growth
from gpudash.analysis.snapshot.contents import Contents
from gpudash.analysis.snapshot.device_history import NO_HISTORY
from gpudash.model.errors import UnavailableError
from gpudash.model.run_diff import RunChanges
from gpudash.model.settings import Value

_FIGURES = (
    ("peak requested", "peak_requested_bytes", True),
    ("requested at the end", "requested_bytes", True),
    ("peak reserved", "peak_reserved_bytes", False),
    ("reserved at the end", "reserved_bytes", False),
)


def _allocator_settings(contents: Contents) -> dict[str, Value]:
    stated = json.loads(contents.tables.settings_json)
    items = stated.items() if isinstance(stated, dict) else ()
    return {name: value for name, value in items if isinstance(value, Value) and not name.isupper()}


def compare(old: Contents, new: Contents) -> RunChanges:
    """Takes the fullest GPU of each, since two runs need not get the same one."""
    for each in (old, new):
        if not each.devices:
            raise UnavailableError(f"{each.name} has no segments and no history, so there is nothing to compare.")
    devices = old.main_device, new.main_device
    before, after = old.devices[devices[0]].summary(), new.devices[devices[1]].summary()
    why = (before.missing | after.missing).get("peak_requested_bytes", NO_HISTORY)  # type: ignore[operator]
    has_peaks = None not in (before.peak_requested_bytes, after.peak_requested_bytes)
    moved = growth.moves_between(old, new, devices)
    which = [f"Of each, the fullest GPU is compared: cuda:{devices[0]} and cuda:{devices[1]}."]
    return RunChanges(
        kind="snapshot",
        figures=[
            change(name, "bytes", getattr(before, field), getattr(after, field), why_unknown=why, is_checked=is_checked)
            for name, field, is_checked in _FIGURES
        ],
        failures=new_ooms(before.ooms, after.ooms),
        settings=differences(_allocator_settings(old), _allocator_settings(new)),
        call_sites_at_peak=growth.of_snapshots(old, new, devices, "peak", moved) if has_peaks else None,
        call_sites_at_end=growth.of_snapshots(old, new, devices, "end", moved),
        notes=[*old.warnings, *new.warnings, *(which if len(old.devices) + len(new.devices) > 2 else ())],
    )
