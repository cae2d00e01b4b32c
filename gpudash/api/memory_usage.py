"""Says where a GPU's memory went and why it ran out, and gets it back."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpudash.api.connecting import connect, connect_or_open
from gpudash.api.paths import PathLike
from gpudash.backend import devices
from gpudash.commands.table import (
    FindHolders,
    GetBreakdown,
    GetLastOom,
    GetOomSnapshot,
    Release,
)
from gpudash.histories import parts
from gpudash.model.memory_usage import Breakdown, Finding, Holder, OomDiagnosis
from gpudash.model.result import Results

if TYPE_CHECKING:
    from gpudash.api.snapshot import Snapshot


@dataclass(frozen=True, kw_only=True, repr=False)
class OomReport(OomDiagnosis):
    __slots__ = ("_source",)  # outside `vars`, and so no field

    def snapshot(self) -> "Snapshot":
        from gpudash.api.snapshot import from_packed  # noqa: PLC0415 - watching alone needs no numpy

        with connect_or_open(self._source) as client:  # type: ignore[attr-defined]
            return from_packed(client.send(GetOomSnapshot(time=self.time)), "At the OOM")


def breakdown(device: object = None, *, source: int | None = None) -> Breakdown:
    with connect(source) as client:
        return client.send(GetBreakdown(device=devices.sendable(device))).breakdown


def holders(device: object = None, *, source: int | None = None) -> Results[Holder]:
    with connect(source) as client:
        return client.send(FindHolders(device=devices.sendable(device)))


def release_tracebacks(*, source: int | None = None) -> int:
    with connect(source) as client:
        return client.send(Release(what="tracebacks"))


def release_outputs(*, source: int | None = None) -> int:
    with connect(source) as client:
        return client.send(Release(what="outputs"))


def release_cublas_workspaces(*, source: int | None = None) -> int:
    with connect(source) as client:
        return client.send(Release(what="cublas_workspaces"))


def last_oom(*, source: PathLike | int | None = None) -> OomReport | None:
    with connect_or_open(source) as client:
        found = client.send(GetLastOom())
    if found is None:
        return None
    report = OomReport(**vars(found))
    object.__setattr__(report, "_source", source)
    return report


def findings(*, source: PathLike | int | None = None) -> Results[Finding]:
    with connect_or_open(source) as client:
        found = parts.get(client.parts(), "findings") or []
    return Results(found, None if found else "Nothing looks wrong. A finding takes at least 8 s of watching.")
