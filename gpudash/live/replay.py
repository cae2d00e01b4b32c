"""A recording as a source."""

import bisect
import tempfile
import threading
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from gpudash.files.loader import Reading
from gpudash.live.history import History
from gpudash.live.recording import NOT_CLOSED, Recording
from gpudash.live.records import Frame
from gpudash.model import clock
from gpudash.model.errors import InvalidArgumentError, ReadOnlyError, UnavailableError, briefly
from gpudash.model.feed import DETAIL_SECONDS, SPAN_KINDS, TIERS, Command, Cursor, Notice, Origin, Update

_LOOP_HEAD_START_SECONDS = 60.0  # fills the first screen
_LOOP_CATCH_UP_SECONDS = 300.0  # a page that was hidden for hours need not wait for all of them to be played


def frames_of(recording: Recording) -> Iterator[Frame]:
    for chapter in recording.chapters:
        yield from chapter.read()[0]


def recorded_on(parts: Mapping[str, Any], when: float) -> str:
    """Such as "NVIDIA H100, torch 2.11.0, 2026-01-31"."""
    devices, software = parts.get("devices"), parts.get("software")
    names = [str(gpu.get("name")) for gpu in devices if isinstance(gpu, dict)] if isinstance(devices, list) else []
    versions = [f"{name} {number}" for name, number in software.items() if number] if isinstance(software, dict) else []
    day = datetime.fromtimestamp(when, timezone.utc).date().isoformat()
    return ", ".join([*(dict.fromkeys(names) or ["no GPU"]), *versions, day])


def _still_kept(summary: Frame, moment: float) -> Frame:
    """Without the tiers that would only be trimmed again."""
    widths = {tier.bucket_seconds for tier in TIERS if summary.time > moment - tier.kept_seconds - DETAIL_SECONDS}
    kept = {name: {width: tiers[width] for width in tiers.keys() & widths} for name, tiers in summary.buckets.items()}
    return replace(summary, buckets=kept)


def history_at(recording: Recording, moment: float) -> History:
    """What the sampler's history held then: summaries for the distant past, and frames for the last minutes."""
    history, chapters = History(lambda: moment), recording.chapters
    starts = [chapter.summary.time if chapter.summary else 0.0 for chapter in chapters]
    first = max(0, bisect.bisect_right(starts, moment - DETAIL_SECONDS) - 1)
    flaw = recording.flaw
    seen_nearby: dict[str, Any] = {}
    last = bisect.bisect_right(starts, moment)
    # All summaries come first. Frames that begin in mid-bucket would otherwise close it with half its samples.
    for chapter in chapters[:last]:
        if chapter.summary:
            history.absorb(_still_kept(chapter.summary, moment))
    for chapter in chapters[first:last]:
        frames, damage = chapter.read()
        flaw = flaw or (None if damage == NOT_CLOSED else damage)
        for frame in frames:
            seen_nearby |= frame.parts
            if frame.time <= moment:
                history.absorb(frame)
    if not history.parts().get("devices"):  # the first frame is written before NVML has answered
        history.put("devices", seen_nearby.get("devices", []))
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
    history.put("source_notice", Notice(level="warning", text=" ".join(remarks)) if remarks else None)
    return history


class ReplaySource:
    """A recording as of one moment: its last, until the page seeks another."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._history = history_at(recording, recording.end)

    def update_since(self, cursor: Cursor | None) -> Update:
        return self._history.update_since(cursor)

    def run(self, command: Command) -> bytes | None:
        if command.get("do") == "oom_snapshot":
            return self._oom_snapshot(command.get("time"))
        if command.get("do") != "seek":
            raise ReadOnlyError("This is a recording, so nothing in it can be changed.")
        moment, start, end = command.get("time"), self._recording.start, self._recording.end
        if not isinstance(moment, int | float) or not start <= moment <= end:
            raise InvalidArgumentError(
                f"The recording runs from Unix time {start} to {end}, so {briefly(moment)} is not in it."
            )
        self._history = history_at(self._recording, moment)
        return None

    def _oom_snapshot(self, time: object) -> bytes:
        if not (gzipped := self._recording.oom_snapshot(time)):
            raise UnavailableError("The recording has no snapshot of that OOM.")
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "the OOM's snapshot")).write_bytes(gzipped)
            with Reading(path) as reading:
                return reading.quiet_result().packed

    def close(self) -> None:
        pass


def _shifted(frame: Frame, shift: float, skipped_parts: tuple[str, ...]) -> Frame:
    return Frame(
        time=frame.time + shift,
        samples={
            name: [cell if index % 2 else round(cell + shift, 3) for index, cell in enumerate(cells)]
            for name, cells in frame.samples.items()
        },
        buckets={},
        marks=[replace(mark, time=mark.time + shift) for mark in frame.marks if mark.kind not in SPAN_KINDS],
        parts={name: value for name, value in frame.parts.items() if not name.startswith(skipped_parts)},
    )


class Loop:
    """Plays a recording into a history at its own pace, over and over. It moves only when asked to."""

    def __init__(self, recording: Recording, skipped_parts: tuple[str, ...]) -> None:
        self._frames = list(frames_of(recording))
        parts = {name: value for frame in self._frames for name, value in frame.parts.items()}
        self.recorded_on = recorded_on(parts, recording.start)
        self._skipped_parts = (*skipped_parts, "devices")  # each lap would begin with none
        self._length = recording.end - recording.start
        self._position = recording.start + _LOOP_HEAD_START_SECONDS
        self._advanced_at = clock.now()
        self._played = 0
        self._lock = threading.Lock()
        self.history = History(lambda: round(self._position, 3))
        self.history.put("devices", parts["devices"])

    def advance(self) -> None:
        with self._lock:
            now = clock.now()
            self._position += min(now - self._advanced_at, _LOOP_CATCH_UP_SECONDS)
            self._advanced_at = now
            while True:
                lap, index = divmod(self._played, len(self._frames))
                frame, shift = self._frames[index], lap * self._length
                # One frame ahead, since a frame holds the second before it. The page draws only up to `now`.
                if frame.time + shift > self._position + 1.0:
                    return
                self.history.absorb(_shifted(frame, shift, self._skipped_parts))
                self._played += 1
