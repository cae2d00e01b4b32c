"""Feeds each device's readings to an examiner, and publishes what it finds."""

from collections.abc import Sequence

from gpudash.analysis.findings import Examiner, Reading
from gpudash.live.history import History
from gpudash.live.stream_watch import StreamWatch
from gpudash.model.gpu import Device, Memory, Telemetry

_NO_MEMORY, _NO_TELEMETRY = Memory(), Telemetry()


class FindingWatch:
    def __init__(self, history: History, streams: StreamWatch) -> None:
        self._history, self._streams = history, streams
        self._examiners: dict[str, Examiner] = {}
        self._read_at = history.clock()

    def examine(self, now: float, chosen: Sequence[Device]) -> None:
        seconds, self._read_at, parts, found = now - self._read_at, now, self._history.parts(), []
        for device in chosen:
            reading = Reading(
                time=now,
                lowest_allocated=min(self._history.recent(f"{device.key}/allocated_bytes", seconds), default=None),
                memory=parts.get(f"memory/{device.key}", _NO_MEMORY),
                telemetry=parts.get(f"telemetry/{device.key}", _NO_TELEMETRY),
                idle_cache=self._streams.idle_cache(device),
            )
            if device.key not in self._examiners:
                self._examiners[device.key] = Examiner(device.key)
            found += self._examiners[device.key].examine(reading)
        self._history.put("findings", found)
