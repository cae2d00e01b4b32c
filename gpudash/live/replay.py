"""A recording as a source."""

import threading
import time
from dataclasses import replace
from datetime import UTC, datetime

from gpudash.live.history import History
from gpudash.live.recording import Frame, Recording
from gpudash.model.errors import UnavailableError
from gpudash.model.feed import Command, Cursor, Notice, Origin, Update

_LOOP_HEAD_START_SECONDS = 60.0  # fills the first screen
_LOOP_CATCH_UP_SECONDS = 300.0  # a page that was hidden for hours need not wait for all of them to be played


def recorded_on(recording: Recording) -> str:
    """Such as "NVIDIA H100, torch 2.11.0, 2026-01-31"."""
    parts = {name: value for frame in recording.frames for name, value in frame.parts.items()}
    devices, software = parts.get("devices"), parts.get("software")
    names = (
        [str(device.get("name")) for device in devices if isinstance(device, dict)] if isinstance(devices, list) else []
    )
    versions = (
        [f"{name} {version}" for name, version in software.items() if version] if isinstance(software, dict) else []
    )
    day = datetime.fromtimestamp(recording.frames[0].time, UTC).date().isoformat()
    return ", ".join([*(dict.fromkeys(names) or ["no GPU"]), *versions, day])


def _feed(history: History, frame: Frame, shift: float, skipped_parts: tuple[str, ...]) -> None:
    for name, rows in frame.samples.items():
        for when, value in zip(rows[::2], rows[1::2], strict=True):
            history.add(name, round(when + shift, 3), value)
    for mark in frame.marks:
        history.mark(replace(mark, time=mark.time + shift))
    for name, value in frame.parts.items():
        if not name.startswith(skipped_parts):
            history.put(name, value)


class ReplaySource:
    """A whole recording, as of its last moment."""

    def __init__(self, recording: Recording) -> None:
        end = recording.frames[-1].time
        self._history = History(lambda: end)
        for frame in recording.frames:
            _feed(self._history, frame, 0.0, ())
        description = f"{recording.name}, recorded on {recorded_on(recording)}"
        self._history.put("origin", Origin(state="replay", description=description))
        if recording.flaw:
            text = f"This recording ends at its last whole record, because {recording.flaw}."
            self._history.put("recorder_notice", Notice(level="warning", text=text))

    def update_since(self, cursor: Cursor | None) -> Update:
        return self._history.update_since(cursor)

    def run(self, command: Command) -> None:  # noqa: ARG002
        raise UnavailableError("This is a recording, so nothing in it can be changed.")

    def close(self) -> None:
        pass


class Loop:
    """Plays a recording into a history at its own pace, over and over. It moves only when asked to."""

    def __init__(self, recording: Recording, skipped_parts: tuple[str, ...]) -> None:
        self._frames = recording.frames
        self._skipped_parts = skipped_parts
        self._length = self._frames[-1].time - self._frames[0].time
        self._position = self._frames[0].time + _LOOP_HEAD_START_SECONDS
        self._advanced_at = time.monotonic()
        self._played = 0
        self._lock = threading.Lock()
        self.history = History(lambda: round(self._position, 3))

    def advance(self) -> None:
        with self._lock:
            now = time.monotonic()
            self._position += min(now - self._advanced_at, _LOOP_CATCH_UP_SECONDS)
            self._advanced_at = now
            while True:
                lap, index = divmod(self._played, len(self._frames))
                frame, shift = self._frames[index], lap * self._length
                # One frame ahead, since a frame holds the second before it. The page draws only up to `now`.
                if frame.time + shift > self._position + 1.0:
                    return
                _feed(self.history, frame, shift, self._skipped_parts)
                self._played += 1
