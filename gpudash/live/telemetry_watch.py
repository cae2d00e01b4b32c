"""Charts the driver's figures. Asking and collecting are separate steps, so that neither waits for NVML."""

import math
import time
from collections import deque
from collections.abc import Sequence

from gpudash.backend import telemetry
from gpudash.live.history import History
from gpudash.model.gpu import Device

_CHARTED = (
    "utilization_percent",
    "used_bytes",
    "total_bytes",
    "power_watts",
    "power_limit_watts",
    "temperature_celsius",
)
_ROUNDS_PER_TURN = 3


class TelemetryWatch:
    def __init__(self, history: History) -> None:
        self._history = history
        self._asked: list[Device] = []
        self._charted_at: dict[str, float] = {}
        self._turn = 0

    def ask(self, used: Sequence[Device], others: Sequence[Device]) -> None:
        """A rank that uses one GPU of eight cannot afford them all, so there the others take turns."""
        waiting = deque(others)
        count = max(1, math.ceil(len(others) / _ROUNDS_PER_TURN)) if used else len(others)
        waiting.rotate(-self._turn)
        self._turn += count
        self._asked = [*used, *list(waiting)[:count]]
        for device in self._asked:
            telemetry.request(device)

    def collect(self, now: float) -> None:
        for device in self._asked:
            since, self._charted_at[device.key] = self._charted_at.get(device.key, 0.0), time.monotonic()
            reading, fresh = telemetry.latest(device), telemetry.fields_answered_since(device, since)
            self._history.put(f"telemetry/{device.key}", reading)
            for name in _CHARTED:
                if name in fresh or name in reading.missing:
                    self._history.add(f"{device.key}/{name}", now, getattr(reading, name))
