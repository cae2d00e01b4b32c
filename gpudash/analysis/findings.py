"""The few things that are surely worth a look, judged from a reading every two seconds."""

import itertools
import math
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from gpudash.analysis.breakdown import stranded_cache
from gpudash.model.gpu import Memory, Telemetry
from gpudash.model.memory_usage import Finding
from gpudash.model.units import MIB, format_bytes

_CLIMB_SPAN_SECONDS = (2, 20, 200)
_CLIMB_SPANS = 8
_LEAST_CLIMB_BYTES = 32 * MIB
_LEAST_RISE_SHARE = 0.2  # of the mean rise, in every span
_RETRY_SECONDS, _FEWEST_RETRIES = 60, 3
_LASTING_SECONDS = 6
_LEAST_STRANDED_BYTES, _LEAST_STRANDED_SHARE = 256 * MIB, 0.05
_ALWAYS_TROUBLE = ("hardware slowdown", "too hot", "power brake")
_CAPPED_CLOCK_SHARE = 0.5  # a busy GPU normally runs at its power cap, a little under its top clock


class Observation(NamedTuple):
    """What was read of one GPU at one moment."""

    time: float
    lowest_allocated: float | None
    """Since the reading before."""
    memory: Memory
    telemetry: Telemetry
    idle_cache: Mapping[int, int]
    """What `empty_cache()` would give back, for each side stream that was not seen busy."""


class _Climb:
    """The rise of allocated memory over time.

    Follows the least that was allocated in each span. Steps rise and fall, and only a leak lifts their floor.
    """

    def __init__(self, seconds: int) -> None:
        self.seconds = seconds
        self._floors: deque[float] = deque(maxlen=_CLIMB_SPANS)
        self._highest_before = 0.0
        self._floor, self._end = math.inf, 0.0

    def add(self, time: float, lowest: float) -> None:
        self._floor, self._end = min(self._floor, lowest), self._end or time + self.seconds
        if time >= self._end - 0.5:  # readings are two seconds apart, give or take
            if len(self._floors) == _CLIMB_SPANS:
                self._highest_before = max(self._highest_before, self._floors[0])
            self._floors.append(self._floor)
            self._floor, self._end = math.inf, time + self.seconds

    def levels(self) -> tuple[float, float] | None:
        """A slow step ramps up too, but to where it has been before."""
        if len(self._floors) < _CLIMB_SPANS or self._floors[-1] <= self._highest_before:
            return None
        first, last = self._floors[0], self._floors[-1]
        least = min(later - earlier for earlier, later in itertools.pairwise(self._floors))
        is_steady = least >= _LEAST_RISE_SHARE * (last - first) / (_CLIMB_SPANS - 1)
        return (first, last) if is_steady and last - first >= _LEAST_CLIMB_BYTES else None


def _slowdowns(telemetry: Telemetry) -> list[str]:
    clock, top = telemetry.sm_clock_mhz, telemetry.max_sm_clock_mhz
    is_crawling = bool(clock and top and clock < _CAPPED_CLOCK_SHARE * top and telemetry.utilization_percent)
    reasons = telemetry.throttle_reasons or ()
    return [each for each in reasons if each.startswith(_ALWAYS_TROUBLE) or (each == "power cap" and is_crawling)]


class FindingDetector:
    """Turns the observations of one GPU into findings."""

    def __init__(self, device_key: str) -> None:
        self._key = device_key
        self._climbs = list(map(_Climb, _CLIMB_SPAN_SECONDS))
        self._readings: deque[Observation] = deque()

    def examine(self, reading: Observation) -> list[Finding]:
        self._readings.append(reading)
        while self._readings[0].time < reading.time - _RETRY_SECONDS:
            self._readings.popleft()
        if reading.lowest_allocated is not None:
            for climb in self._climbs:
                climb.add(reading.time, reading.lowest_allocated)
        lasting: list[Observation] = []
        if self._readings[0].time <= reading.time - _LASTING_SECONDS + 0.5:
            lasting = [each for each in self._readings if each.time > reading.time - _LASTING_SECONDS - 0.5]
        found = (self._climbing(), self._retries(), self._stranded(lasting), self._throttled(lasting))
        return [finding for finding in found if finding]

    def _climbing(self) -> Finding | None:
        for climb in self._climbs:
            if levels := climb.levels():
                first, last = map(format_bytes, levels)
                return Finding(
                    kind="climbing",
                    device_key=self._key,
                    text="Allocated memory keeps climbing.",
                    evidence=f"Its lowest level rose in each of {_CLIMB_SPANS} spans of {climb.seconds} s, "
                    f"from {first} to {last}.",
                    advice="Unless something is being loaded, holders() names what keeps it: "
                    "often a loss kept with its graph.",
                )
        return None

    def _retries(self) -> Finding | None:
        # An OOM is always retried first, and has a report of its own.
        counted = [each.memory for each in self._readings if each.memory.retry_count is not None]
        first, last = (
            ((each.retry_count or 0) - (each.oom_count or 0) for each in (counted[0], counted[-1]))
            if counted
            else (0, 0)
        )
        if last - first < _FEWEST_RETRIES:
            return None
        return Finding(
            kind="retries",
            device_key=self._key,
            text="The allocator keeps emptying its cache to make room, which stalls the GPU.",
            evidence=f"It did so {last - first:,} times in the last minute.",
            advice="Leave more headroom, keep sizes alike between steps, or use expandable segments.",
        )

    def _stranded(self, lasting: list[Observation]) -> Finding | None:
        if not lasting:
            return None
        latest = lasting[-1]
        idle = {
            handle: size
            for handle, size in latest.idle_cache.items()
            if size and all(each.idle_cache.get(handle) == size for each in lasting)
        }
        if sum(idle.values()) < max(_LEAST_STRANDED_BYTES, _LEAST_STRANDED_SHARE * (latest.telemetry.total_bytes or 0)):
            return None
        return Finding(
            kind="stranded",
            device_key=self._key,
            text=f"{format_bytes(sum(idle.values()))} is cached on idle streams, and other streams cannot reuse it.",
            evidence=f"Unused for {_LASTING_SECONDS} s or more: {stranded_cache(idle)}.",
            advice="Use the same few streams again instead of making new ones, or empty the cache.",
        )

    def _throttled(self, lasting: list[Observation]) -> Finding | None:
        if not lasting or not all(_slowdowns(each.telemetry) for each in lasting):
            return None
        telemetry = lasting[-1].telemetry
        shown = telemetry.shown_fields()
        return Finding(
            kind="throttled",
            device_key=self._key,
            text=f"The GPU is being slowed: {', '.join(_slowdowns(telemetry))}.",
            evidence=f"For {_LASTING_SECONDS} s or more. Its clock is {shown['sm_clock_mhz']} of "
            f"{shown['max_sm_clock_mhz']}, at {shown['temperature_celsius']} and {shown['power_watts']}.",
            advice="Check its cooling and its power supply and limit.",
        )
