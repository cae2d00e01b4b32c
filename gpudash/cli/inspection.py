"""`gpudash inspect`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpudash.api.snapshot import Snapshot
from gpudash.api.snapshots import from_packed, load_snapshot, read_packed
from gpudash.live import recording
from gpudash.model.errors import InvalidArgumentError, file_error
from gpudash.model.result import Results, to_plain
from gpudash.model.units import printable
from gpudash.widgets import wire

_ROWS = 10

Sections = dict[str, Results[Any]]


def _sections(snapshot: Snapshot, device: int, since: Snapshot | None) -> Sections:
    summary = snapshot.summary(device)
    sections: Sections = {"pools": snapshot.pools(device), "call_sites_at_end": snapshot.call_sites(device)}
    if summary.peak_at is not None:
        ooms = [event for event in snapshot.events(device) if event.kind == "oom"]
        sections["call_sites_at_peak"] = snapshot.call_sites(device, at="peak")
        sections["categories_at_peak"] = snapshot.categories(device, at="peak")
        sections["leak_suspects"] = snapshot.leak_suspects(device)
        sections |= {"out_of_memory": Results(ooms)} if ooms else {}
    return sections | ({"growth": snapshot.diff(since, device)} if since else {})


def _first_rows(results: Results[Any]) -> Results[Any]:
    more = f"… and {len(results) - _ROWS:,} more. " * (len(results) > _ROWS)
    return Results(results[:_ROWS], (more + (results.note or "")).strip() or None)


def snapshot_text(snapshot: Snapshot, since: Snapshot | None) -> Iterator[str]:
    if not snapshot.devices:
        yield f"{printable(snapshot.name)} has no segments and no history."
    for device in snapshot.devices:
        yield f"cuda:{device} in {printable(snapshot.name)}\n{snapshot.summary(device)!r}"
        for name, rows in _sections(snapshot, device, since).items():
            yield f"{name.replace('_', ' ').capitalize()}\n{_first_rows(rows)!r}"


def snapshot_json(snapshot: Snapshot, since: Snapshot | None) -> dict[str, Any]:
    report = {"kind": "snapshot", **snapshot.to_dict()}
    for device in snapshot.devices:
        report["devices"][str(device)] |= to_plain(_sections(snapshot, device, since))
    return report


def open_snapshots(
    file: Path, since: Path | None, html: Path | None, *, overwrite: bool
) -> tuple[Snapshot, Snapshot | None]:
    """Writes the page too. What can be refused is refused before the long part."""
    if html and html.is_file():
        if any(each and each.exists() and html.samefile(each) for each in (file, since)):
            raise InvalidArgumentError(f"{html} is the snapshot itself. Choose another name.")
        if not overwrite:
            raise file_error("write", html, FileExistsError())
    snapshot = from_packed(read_packed(file, meanwhile=wire.assets if html else lambda: None), file.name)
    earlier = load_snapshot(since) if since else None
    if html:
        snapshot.to_html(html, since=earlier, overwrite=overwrite)
    return snapshot, earlier


def recording_report(file: Path) -> tuple[str, dict[str, Any]]:
    """As text, and for JSON."""
    from gpudash.live import timelines  # noqa: PLC0415 - a snapshot has no use for NVML's bindings
    from gpudash.live.replay import ReplaySource  # noqa: PLC0415

    recorded = recording.read(file)
    update = ReplaySource(recorded).update_since(None)
    found = timelines.of_recorded_devices(update)
    description = update.parts["origin"].description
    devices = {
        each.device.key: {
            "device": each.device.to_dict(),
            "maximum": {
                name: max((high for high in curve.maximum if high is not None), default=None)
                for name, curve in each.curves.items()
            },
        }
        for each in found
    }
    report = {"kind": "recording", "description": description, "start": recorded.start, "end": recorded.end}
    report |= {"devices": devices, "marks": to_plain(update.marks), "flaw": recorded.flaw}
    heading = f"{printable(description)}, {recorded.end - recorded.start:,.0f} s long"
    return "\n\n".join([heading, *map(repr, found)]), report
