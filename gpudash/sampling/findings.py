"""Looks for trouble in each GPU's figures every few seconds, and publishes what it finds."""

from collections.abc import Sequence

from gpudash.analysis.findings import FindingDetector, Observation, StepFloor, idle_gpu
from gpudash.histories.store import HistoryStore
from gpudash.model.gpu import Device, Memory, Telemetry
from gpudash.model.steps import DEFAULT_WINDOW_SECONDS
from gpudash.sampling.steps.collector import StepCollector
from gpudash.sampling.streams import StreamCollector

_PEAK_SECONDS = 10
_NO_MEMORY, _NO_TELEMETRY = Memory(), Telemetry()


class FindingCollector:
    """Gives each GPU's latest figures to its detector, and publishes the findings."""

    def __init__(self, history: HistoryStore, streams: StreamCollector, steps: StepCollector) -> None:
        self._history, self._streams, self._steps = history, streams, steps
        self._floor: StepFloor | None = None
        self._detectors: dict[str, FindingDetector] = {}
        self._read_at = history.clock()

    def examine(self, now: float, chosen: Sequence[Device]) -> None:
        seconds, self._read_at, parts, found = now - self._read_at, now, self._history.parts(), []
        earlier, self._floor = self._floor, self._steps.floor
        floor = None if self._floor is earlier else self._floor
        for device in chosen:
            reading = Observation(
                time=now,
                lowest_allocated=min(self._history.recent(f"{device.key}/allocated_bytes", seconds), default=None),
                memory=parts.get(f"memory/{device.key}", _NO_MEMORY),
                telemetry=parts.get(f"telemetry/{device.key}", _NO_TELEMETRY),
                idle_cache=self._streams.idle_cache(device),
                floor=floor if floor and floor.device_key == device.key else None,
                highest_allocated=max(
                    self._history.recent(f"{device.key}/allocated_bytes", _PEAK_SECONDS), default=None
                ),
            )
            if device.key not in self._detectors:
                self._detectors[device.key] = FindingDetector(device.key)
            found += self._detectors[device.key].examine(reading)
        self._history.put("findings", found)
        breakdown = parts.get("time_breakdown")
        is_recent = breakdown and now - parts["steps"].end_time < DEFAULT_WINDOW_SECONDS
        # It has a part of its own, since earlier releases refuse a list of findings with a kind that they do not know.
        self._history.put(
            "idle_finding",
            idle_gpu(self._floor.device_key, breakdown) if self._floor and breakdown and is_recent else None,
        )
