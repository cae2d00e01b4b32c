"""A recording as a source."""

import tempfile
from collections.abc import Iterator, Mapping
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from gpudash.commands.table import Command, GetLastOom, GetOomSnapshot, Seek
from gpudash.files.inputs import InputFile
from gpudash.files.loader import ReaderProcess
from gpudash.histories import parts as part_types
from gpudash.histories.records import FrameRecord
from gpudash.histories.store import HistoryStore
from gpudash.model.errors import InvalidArgumentError, ReadOnlyError, UnavailableError, briefly
from gpudash.model.updates import DETAIL_SECONDS, TIERS, Cursor, Notice, Origin, Update
from gpudash.recording.recording_file import NOT_CLOSED, Recording


def frames_of(recording: Recording) -> Iterator[FrameRecord]:
    for chapter in range(recording.chapter_count):
        yield from recording.frames(chapter)[0]


def recorded_on(parts: Mapping[str, Any], when: float) -> str:
    """Says where and when a recording was made, such as "NVIDIA H100, torch 2.11.0, 2026-01-31"."""
    names = [str(gpu.name) for gpu in parts.get("devices", ())]
    versions = [f"{name} {number}" for name, number in parts.get("software", {}).items() if number]
    day = datetime.fromtimestamp(when, timezone.utc).date().isoformat()
    return ", ".join([*(dict.fromkeys(names) or ["no GPU"]), *versions, day])


def _absorb_summaries(history: HistoryStore, recording: Recording, moment: float) -> str | None:
    """Adds the buckets that a live history would still have had, and all earlier marks. Gives any damage."""
    damage = None
    for chapter in range(1, recording.chapter_at(moment) + 1):
        time = recording.time_of(chapter)
        widths = frozenset(tier.bucket_seconds for tier in TIERS if time > moment - tier.kept_seconds - DETAIL_SECONDS)
        if not widths:
            history.absorb(FrameRecord(time, {}, {}, recording.marks(chapter), {}))
        elif isinstance(summary := recording.summary(chapter, widths), str):
            damage = summary
        else:
            history.absorb(summary)
    return damage


def _absorb_last_steps(history: HistoryStore, recording: Recording, end: float, moment: float) -> None:
    """Adds the steps of a loop that ended before the frames in view, as a live history would still have had them."""
    for chapter in range(recording.chapter_at(end - DETAIL_SECONDS), recording.chapter_at(min(moment, end + 5)) + 1):
        for frame in recording.frames(chapter)[0]:
            for batch in frame.steps if frame.time <= moment else ():
                history.add_steps(batch)


def history_at(recording: Recording, moment: float, source_id: str | None = None) -> HistoryStore:
    """What the sampler's history held then: summaries for the distant past, and frames for the last minutes."""
    history = HistoryStore(lambda: moment, source_id)
    seen_nearby: dict[str, Any] = {}
    # All summaries come first. Frames that begin in mid-bucket would otherwise close it with half its samples.
    damage = _absorb_summaries(history, recording, moment)
    for chapter in range(recording.chapter_at(moment - DETAIL_SECONDS), recording.chapter_at(moment) + 1):
        frames, flaw = recording.frames(chapter)
        damage = damage or (None if flaw == NOT_CLOSED else flaw)
        for frame in frames:
            seen_nearby |= frame.parts
            if frame.time <= moment:
                history.absorb(frame)
    if (status := history.part("steps")) and not history.step_batches():
        _absorb_last_steps(history, recording, status.end_time, moment)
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
    remarks = [f"This recording ends at its last whole record, because {recording.flaw}."] if recording.flaw else []
    if damage and damage != recording.flaw:
        remarks.append(f"Some of it is left out, because {damage}.")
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
        self._history = history_at(self._recording, moment, self._history.source_id)

    def _oom_snapshot(self, time: float | None) -> bytes:
        if not (gzipped := self._recording.oom_snapshot(time)):
            raise UnavailableError("The recording has no snapshot of that OOM.")
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "the OOM's snapshot")).write_bytes(gzipped)
            with ReaderProcess(InputFile(path)) as reader:
                return reader.quiet_result().packed

    def close(self) -> None:
        pass
