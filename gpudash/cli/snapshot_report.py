"""What `gpudash inspect` prints of a snapshot."""

from collections.abc import Iterator
from typing import Any

from gpudash.api.snapshot import Snapshot
from gpudash.api.what_if import SettingsRanking
from gpudash.model.report import first_rows
from gpudash.model.result import Results, to_plain
from gpudash.model.units import printable

Sections = dict[str, Results[Any]]


def _sections(snapshot: Snapshot, device: int, since: Snapshot | None) -> Sections:
    summary = snapshot.summary(device)
    sections: Sections = {"pools": snapshot.pools(device), "call_sites_at_end": snapshot.call_sites(device)}
    if summary.peak_at is not None:
        sections["call_sites_at_peak"] = snapshot.call_sites(device, at="peak")
        sections["categories_at_peak"] = snapshot.categories(device, at="peak")
        sections["leak_suspects"] = snapshot.leak_suspects(device)
    if since:
        sections["growth"] = snapshot.diff(since, device)
        if summary.peak_at is not None and device in since.devices and since.summary(device).peak_at is not None:
            sections["growth_from_peak_to_peak"] = snapshot.diff(since, device, at="peak")
    return sections


def rankings(snapshot: Snapshot, total_bytes: int | None) -> dict[int, SettingsRanking]:
    """Ranks the settings for each GPU that has a history. If none has, the error says why."""
    with_history = [device for device in snapshot.devices if snapshot.summary(device).peak_at is not None]
    devices = with_history or snapshot.devices or [0]
    return {device: snapshot.best_settings(total_bytes=total_bytes, device=device) for device in devices}


def paragraphs(snapshot: Snapshot, since: Snapshot | None, ranked: dict[int, SettingsRanking]) -> Iterator[str]:
    if not snapshot.devices:
        yield f"{printable(snapshot.name)} has no segments and no history."
    for device in snapshot.devices:
        yield f"cuda:{device} in {printable(snapshot.name)}\n{snapshot.summary(device)!r}"
        for name, rows in _sections(snapshot, device, since).items():
            yield f"{name.replace('_', ' ').capitalize()}\n{first_rows(rows)!r}"
        yield from map(repr, snapshot.ooms(device)[-1:])
        if device in ranked:
            yield f"What if\n{ranked[device]!r}"


def as_dict(snapshot: Snapshot, since: Snapshot | None, ranked: dict[int, SettingsRanking]) -> dict[str, Any]:
    report = {"kind": "snapshot", **snapshot.to_dict()}
    for device in snapshot.devices:
        report["devices"][str(device)] |= to_plain(
            _sections(snapshot, device, since) | {"oom_reports": snapshot.ooms(device)}
        )
    for device, ranking in ranked.items():
        report["devices"][str(device)]["what_if"] = ranking.to_dict()
    return report
