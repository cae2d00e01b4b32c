"""Looks for trouble in each GPU's figures every few seconds, and publishes what it finds."""

from collections.abc import Sequence

from gpudash.analysis.findings import FindingDetector, Observation
from gpudash.histories.store import HistoryStore
from gpudash.model.gpu import Device, Memory, Telemetry
from gpudash.sampling.streams import StreamCollector

_NO_MEMORY, _NO_TELEMETRY = Memory(), Telemetry()


class FindingCollector:
    """Gives each GPU's latest figures to its detector, and publishes the findings."""

    def __init__(self, history: HistoryStore, streams: StreamCollector) -> None:
        self._history, self._streams = history, streams
        self._detectors: dict[str, FindingDetector] = {}
        self._read_at = history.clock()

    def examine(self, now: float, chosen: Sequence[Device]) -> None:
        seconds, self._read_at, parts, found = now - self._read_at, now, self._history.parts(), []
        for device in chosen:
            reading = Observation(
                time=now,
                lowest_allocated=min(self._history.recent(f"{device.key}/allocated_bytes", seconds), default=None),
                memory=parts.get(f"memory/{device.key}", _NO_MEMORY),
                telemetry=parts.get(f"telemetry/{device.key}", _NO_TELEMETRY),
                idle_cache=self._streams.idle_cache(device),
            )
            if device.key not in self._detectors:
                self._detectors[device.key] = FindingDetector(device.key)
            found += self._detectors[device.key].examine(reading)
        self._history.put("findings", found)
