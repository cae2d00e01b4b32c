"""The files that the ranks of one run wrote."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from gpudash.model.result import Result
from gpudash.model.snapshot import Growth
from gpudash.model.units import format_duration, format_field

FileKind = Literal["recording", "snapshot", "trace"]

COLUMNS: dict[str, dict[str, str]] = {
    "recording": {"peak_bytes": "Peak allocated", "peak_reserved_bytes": "Peak reserved", "step_seconds": "Step time"},
    "snapshot": {"peak_bytes": "Peak requested", "peak_reserved_bytes": "Peak reserved", "end_bytes": "At the end"},
    "trace": {"communication_seconds": "In collectives", "compute_seconds": "Computing", "busy_share": "Busy"},
}
"""The figures that each kind of file has, with their headings."""


@dataclass(frozen=True, kw_only=True, repr=False)
class RankFile(Result):
    """One rank's file, summed up. Of a process on several GPUs, the figures are those of the fullest or busiest.

    Attributes:
        name: Its path from the folder that all the files are in.
        kind: "recording", "snapshot" or "trace", or `None` if the file cannot be read.
        rank: From the file's contents, or else from its name.
        peak_bytes: The most that was allocated, or in a snapshot requested.
        end_bytes: What a snapshot's live allocations requested.
        first_oom_time: In Unix seconds, by its own machine's clock.
        ending: How a recorded process ended, if it failed.
        cut_off_time: When a recording stops without having been closed, as when its process is killed.
        communication_seconds: The time in which a trace had a collective running, waiting included.
        oddities: How this rank stands out from the others.
    """

    path: str
    name: str = ""
    kind: FileKind | None
    rank: int | None
    peak_bytes: int | None = None
    peak_reserved_bytes: int | None = None
    end_bytes: int | None = None
    oom_count: int | None = None
    first_oom_time: float | None = None
    ending: str | None = None
    cut_off_time: float | None = None
    step_seconds: float | None = None
    busy_share: float | None = None
    compute_seconds: float | None = None
    communication_seconds: float | None = None
    oddities: tuple[str, ...] = ()

    def shown_fields(self) -> dict[str, str]:
        def shown(name: str) -> str:
            value = getattr(self, name)
            return format_duration(value) if value is not None and "seconds" in name else format_field(name, value)

        figures = {name: shown(name) for name in COLUMNS.get(self.kind or "", ())}
        return {"rank": shown("rank"), "file": self.name, **figures, "oddities": "; ".join(self.oddities)}


def are_one_run(files: Sequence[RankFile]) -> bool:
    """Gives whether files of one kind can be the ranks of one run, which has only one of each rank."""
    ranks = [each.rank for each in files if each.rank is not None]
    return len(set(ranks)) == len(ranks)


def labels_of(files: Sequence[RankFile]) -> dict[str, str]:
    """Gives what each of these files is called, by its path."""
    is_by_rank = are_one_run(files)
    return {each.path: f"Rank {each.rank}" if is_by_rank and each.rank is not None else each.name for each in files}


@dataclass(frozen=True, kw_only=True)
class RankComparison:
    """All that is said of the files of many ranks, as plain data.

    Attributes:
        findings: Which rank ran out of memory first, which peaked highest, and which the others waited for.
        call_sites: Where the highest peak differs from a usual rank's. `before_bytes` is the usual rank's.
    """

    files: list[RankFile]
    findings: dict[str, list[str]]
    call_sites: list[Growth]
    call_sites_title: str
    notes: list[str]
