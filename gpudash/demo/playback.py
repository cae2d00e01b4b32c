"""Plays a recording over and over, as if its process were running now."""

import threading
from dataclasses import replace

from gpudash.histories.records import FrameRecord
from gpudash.histories.store import HistoryStore
from gpudash.model import clock
from gpudash.model.updates import SPAN_KINDS
from gpudash.recording.recording_file import Recording
from gpudash.sources.replay import frames_of, recorded_on

_HEAD_START_SECONDS = 60.0  # fills the first screen
_CATCH_UP_SECONDS = 300.0  # a page that was hidden for hours need not wait for all of them to be played


def _shifted(frame: FrameRecord, shift: float, skipped_parts: tuple[str, ...]) -> FrameRecord:
    parts = {name: value for name, value in frame.parts.items() if not name.startswith(skipped_parts)}
    if "steps" in parts:
        parts["steps"] = replace(parts["steps"], end_time=parts["steps"].end_time + shift)
    if "slow_steps" in parts:
        parts["slow_steps"] = [replace(step, start_time=step.start_time + shift) for step in parts["slow_steps"]]
    return FrameRecord(
        time=frame.time + shift,
        samples={
            name: [cell if index % 2 else round(cell + shift, 3) for index, cell in enumerate(cells)]
            for name, cells in frame.samples.items()
        },
        buckets={},
        marks=[replace(mark, time=mark.time + shift) for mark in frame.marks if mark.kind not in SPAN_KINDS],
        parts=parts,
    )


class LoopedPlayback:
    """Plays a recording into a history at its own pace, over and over. It moves only when asked to."""

    def __init__(self, recording: Recording, skipped_parts: tuple[str, ...]) -> None:
        self._frames = list(frames_of(recording))
        parts = {name: value for frame in self._frames for name, value in frame.parts.items()}
        self.recorded_on = recorded_on(parts, recording.start)
        self._skipped_parts = (*skipped_parts, "devices")  # each lap would begin with none
        self._length = recording.end - recording.start
        self._position = recording.start + _HEAD_START_SECONDS
        self._advanced_at = clock.now()
        self._played = 0
        self._lock = threading.Lock()
        self.history = HistoryStore(lambda: round(self._position, 3))
        self.history.put("devices", parts["devices"])

    def advance(self) -> None:
        with self._lock:
            now = clock.now()
            self._position += min(now - self._advanced_at, _CATCH_UP_SECONDS)
            self._advanced_at = now
            while True:
                lap, index = divmod(self._played, len(self._frames))
                frame, shift = self._frames[index], lap * self._length
                # One frame ahead, since a frame holds the second before it. The page draws only up to `now`.
                if frame.time + shift > self._position + 1.0:
                    return
                self.history.absorb(_shifted(frame, shift, self._skipped_parts))
                self._played += 1
