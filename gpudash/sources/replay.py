"""A recording as a source."""

import bisect
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from gpudash.commands.table import Command, GetLastOom, GetOomSnapshot, Seek
from gpudash.files.loader import ReaderProcess
from gpudash.histories import parts as part_types
from gpudash.histories.records import FrameRecord
from gpudash.histories.store import HistoryStore
from gpudash.model.errors import InvalidArgumentError, ReadOnlyError, UnavailableError, briefly
from gpudash.model.updates import DETAIL_SECONDS, TIERS, Cursor, Notice, Origin, Update
from gpudash.recording.recording_file import NOT_CLOSED, Recording


def frames_of(recording: Recording) -> Iterator[FrameRecord]:
    for chapter in recording.chapters:
        yield from chapter.read()[0]


def recorded_on(parts: Mapping[str, Any], when: float) -> str:
    """Says where and when a recording was made, such as "NVIDIA H100, torch 2.11.0, 2026-01-31"."""
    names = [str(gpu.name) for gpu in parts.get("devices", ())]
    versions = [f"{name} {number}" for name, number in parts.get("software", {}).items() if number]
    day = datetime.fromtimestamp(when, timezone.utc).date().isoformat()
    return ", ".join([*(dict.fromkeys(names) or ["no GPU"]), *versions, day])


def _without_expired_tiers(summary: FrameRecord, moment: float) -> FrameRecord:
    """Drops from a summary the tiers that would only be trimmed again."""
    widths = {tier.bucket_seconds for tier in TIERS if summary.time > moment - tier.kept_seconds - DETAIL_SECONDS}
    kept = {name: {width: tiers[width] for width in tiers.keys() & widths} for name, tiers in summary.buckets.items()}
    return replace(summary, buckets=kept)


def history_at(recording: Recording, moment: float) -> HistoryStore:
    """What the sampler's history held then: summaries for the distant past, and frames for the last minutes."""
    history, chapters = HistoryStore(lambda: moment), recording.chapters
    starts = [chapter.summary.time if chapter.summary else 0.0 for chapter in chapters]
    first = max(0, bisect.bisect_right(starts, moment - DETAIL_SECONDS) - 1)
    flaw = recording.flaw
    seen_nearby: dict[str, Any] = {}
    last = bisect.bisect_right(starts, moment)
    # All summaries come first. Frames that begin in mid-bucket would otherwise close it with half its samples.
    for chapter in chapters[:last]:
        if chapter.summary:
            history.absorb(_without_expired_tiers(chapter.summary, moment))
    for chapter in chapters[first:last]:
        frames, damage = chapter.read()
        flaw = flaw or (None if damage == NOT_CLOSED else damage)
        for frame in frames:
            seen_nearby |= frame.parts
            if frame.time <= moment:
                history.absorb(frame)
    if not history.parts().get("devices") and "devices" in seen_nearby:  # the first frame can come before NVML's answer
        history.put("devices", seen_nearby["devices"])
    script, rank = recording.header.get("script"), recording.header.get("rank")
    subject = (f" of {script}" if script else "") + ("" if rank is None else f", rank {rank}")
    description = f"{recording.name}{subject}, recorded on {recorded_on(seen_nearby, recording.start)}"
    history.put(
        "origin",
        Origin(
            state="replay", description=description, commands=("seek", *["oom_snapshot"] * bool(recording.oom_members))
        ),
    )
    history.put("span", {"start": recording.start, "end": recording.end})
    remarks = [f"This recording ends at its last whole record, because {flaw}."] if flaw else []
    if moment - recording.start > TIERS[-1].kept_seconds:
        remarks.append("It is longer than the 24 hours that are shown up to the chosen moment.")
    remarks += filter(None, [part_types.damage_remark(history.parts())])
    history.put("source_notice", Notice(level="warning", text=" ".join(remarks)) if remarks else None)
    return history


class ReplaySource:
    """A recording as of one moment: its last, until the page seeks another."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._history = history_at(recording, recording.end)

    def update_since(self, cursor: Cursor | None) -> Update:
        return self._history.update_since(cursor)

    def run(self, command: Command[Any]) -> Any:
        match command:
            case Seek(time=moment):
                return self._seek(moment)
            case GetLastOom():
                return part_types.get(self._history.parts(), "oom")
            case GetOomSnapshot(time=time):
                return self._oom_snapshot(time)
        raise ReadOnlyError("This is a recording, so nothing in it can be changed.")

    def _seek(self, moment: object) -> None:
        start, end = self._recording.start, self._recording.end
        if not isinstance(moment, int | float) or not start <= moment <= end:
            raise InvalidArgumentError(
                f"The recording runs from Unix time {start} to {end}, so {briefly(moment)} is not in it."
            )
        self._history = history_at(self._recording, moment)

    def _oom_snapshot(self, time: object) -> bytes:
        if not (gzipped := self._recording.oom_snapshot(time)):
            raise UnavailableError("The recording has no snapshot of that OOM.")
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "the OOM's snapshot")).write_bytes(gzipped)
            with ReaderProcess(path) as reader:
                return reader.quiet_result().packed

    def close(self) -> None:
        pass
