"""The type of each part, so that a part from a socket or a file is the same as one that the sampler made here."""

from collections.abc import Mapping
from typing import Any, TypedDict

import msgspec

from gpudash.model.errors import FileFormatError
from gpudash.model.gpu import Device, Memory, Stream, Telemetry
from gpudash.model.memory_usage import Finding
from gpudash.model.oom import OomDiagnosis
from gpudash.model.settings import Setting, SettingChange
from gpudash.model.snapshot import HistoryStatus
from gpudash.model.steps import SettingEffect, Step, StepStatus, TimeBreakdown
from gpudash.model.trace import CaptureProgress
from gpudash.model.updates import Notice, Origin

_DAMAGED = "damaged/"


class StreamList(TypedDict):
    """The streams of one GPU, and why their figures may be old."""

    items: list[Stream]
    note: str | None


class BlockMapStatus(TypedDict):
    """Which block map is the latest, and how soon a page may ask for the next."""

    id: int | None
    taken_at: float | None
    period_seconds: int
    why_not: str | None
    can_refresh: bool


class RunningSpan(TypedDict):
    """A cell or a marked region that has not ended."""

    kind: str
    text: str
    start_time: float


class SettingActions(TypedDict):
    """The presets on offer, and what an undo would take back."""

    presets: list[str]
    last_changes: tuple[SettingChange, ...]


class DemoStatus(TypedDict):
    """Whether the demo workload runs, and why it failed."""

    state: str
    error: str | None


TYPES: dict[str, Any] = {
    "allocation_history": HistoryStatus,
    "allocation_history_costs": list[tuple[int, str]],
    "block_map": BlockMapStatus,
    "costs": tuple[str, ...],
    "crash_notice": Notice,
    "demo": DemoStatus,
    "devices": list[Device],
    "findings": list[Finding],
    "idle_finding": Finding | None,
    "kept_history_time": float,
    "kernel_capture": CaptureProgress,
    "memory": Memory,
    "notices": list[Notice],
    "oom": OomDiagnosis,
    "ooms": int,
    "open_spans": list[RunningSpan],
    "origin": Origin,
    "recorder_notice": Notice,
    "setting": Setting,
    "setting_actions": SettingActions,
    "setting_effects": list[SettingEffect],
    "slow_steps": list[Step],
    "software": dict[str, str | None],
    "source_notice": Notice | None,
    "steps": StepStatus,
    "steps_note": str | None,
    "stream_sampling": bool,
    "streams": StreamList,
    "telemetry": Telemetry,
    "time_breakdown": TimeBreakdown,
    "torch_import_error": str,
    "unviewed_notice": Notice | None,
}
"""By the part's name up to its first slash, as in `memory/<device key>`."""


def from_json(plain: Mapping[str, Any]) -> dict[str, Any]:
    """Gives each part its type. A part that this version does not know stays as it is.

    One that does not fit its type is left out and noted, so that it does not cost the others.
    """
    parts = {}
    for name, value in plain.items():
        try:
            parts[name] = msgspec.convert(value, TYPES.get(name.partition("/")[0], Any))
        except (msgspec.ValidationError, UnicodeError) as error:
            parts[_DAMAGED + name] = str(error)
    return parts


def superseded_by(name: str) -> str:
    """Gives the name that a new part removes: a value and the note that it was damaged replace each other."""
    return name.removeprefix(_DAMAGED) if name.startswith(_DAMAGED) else _DAMAGED + name


def settings(parts: Mapping[str, Any]) -> list[Setting]:
    """Gives every setting. Raises `FileFormatError` if one was damaged."""
    names = (name.removeprefix(_DAMAGED) for name in parts)
    return [get(parts, name) for name in names if name.startswith("setting/")]


def get(parts: Mapping[str, Any], name: str) -> Any:
    """Gives the part, or `None` if there is none. Raises `FileFormatError` if it was damaged."""
    if cause := parts.get(_DAMAGED + name):
        raise FileFormatError(f"The source's {name!r} is damaged: {cause}.")
    return parts.get(name)


def damage_remark(parts: Mapping[str, Any]) -> str | None:
    names = [name.removeprefix(_DAMAGED) for name in parts if name.startswith(_DAMAGED)]
    return f"Some values were left out, as damaged or from a later gpudash: {', '.join(names):.200}." if names else None
