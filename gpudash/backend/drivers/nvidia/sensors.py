"""Reads a GPU's load, memory, power, clocks and processes through NVML."""

from collections.abc import Callable
from typing import Any

from gpudash.backend.drivers.interface import Card, Sensors
from gpudash.backend.drivers.nvidia import nvml

_GPU_SENSOR, _SM_CLOCK, _MEMORY_CLOCK = 0, 1, 2  # as in nvml.h

# Idling (0x1) also lowers the clocks, but it holds no work back.
_THROTTLE_REASONS = {
    0x2: "application clock limit",
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x10: "sync boost",
    0x20: "too hot (driver slowdown)",
    0x40: "too hot (hardware slowdown)",
    0x80: "power brake",
    0x100: "display clock limit",
}

_Read = Callable[[Card], tuple[Any, ...]]


def _sensor(function: str, *arguments: int, convert: Callable[[Any], Any] = int) -> _Read:
    return lambda card: (convert(nvml.call(function, (card.parent or card).handle, *arguments)),)


def _first_supported(*reads: _Read) -> _Read:
    def read(card: Card) -> tuple[Any, ...]:
        try:
            return reads[0](card)
        except nvml.NvmlError as error:
            if error.code not in nvml.TOO_NEW:
                raise
        return reads[1](card)

    return read


def _memory(*version: str) -> _Read:
    def read(card: Card) -> tuple[int, int, int]:
        info = nvml.call("nvmlDeviceGetMemoryInfo", card.handle, *map(nvml.named, version))
        return info.used, info.free, info.total

    return read


def _throttle_reasons(mask: int) -> tuple[str, ...]:
    unnamed = mask & ~sum(_THROTTLE_REASONS, 0x1)
    words = tuple(word for bit, word in _THROTTLE_REASONS.items() if mask & bit)
    return (*words, f"other ({unnamed:#x})") if unnamed else words


def _watts(milliwatts: int) -> float:
    return milliwatts / 1000


SENSORS: Sensors = {
    ("utilization_percent",): _sensor("nvmlDeviceGetUtilizationRates", convert=lambda rates: rates.gpu),
    # Version 2 leaves the driver's own reserve out of "used", as nvidia-smi does.
    ("used_bytes", "free_bytes", "total_bytes"): _first_supported(_memory("nvmlMemory_v2"), _memory()),
    ("power_watts",): _sensor("nvmlDeviceGetPowerUsage", convert=_watts),
    ("power_limit_watts",): _sensor("nvmlDeviceGetEnforcedPowerLimit", convert=_watts),
    ("temperature_celsius",): _first_supported(
        _sensor("nvmlDeviceGetTemperatureV", _GPU_SENSOR), _sensor("nvmlDeviceGetTemperature", _GPU_SENSOR)
    ),
    ("sm_clock_mhz",): _sensor("nvmlDeviceGetClockInfo", _SM_CLOCK),
    ("max_sm_clock_mhz",): _sensor("nvmlDeviceGetMaxClockInfo", _SM_CLOCK),
    ("memory_clock_mhz",): _sensor("nvmlDeviceGetClockInfo", _MEMORY_CLOCK),
    ("throttle_reasons",): _first_supported(
        _sensor("nvmlDeviceGetCurrentClocksEventReasons", convert=_throttle_reasons),
        _sensor("nvmlDeviceGetCurrentClocksThrottleReasons", convert=_throttle_reasons),
    ),
}


def processes(card: Card, *, graphics: bool) -> dict[int, int | None]:
    try:
        running = nvml.call(f"nvmlDeviceGet{'Graphics' if graphics else 'Compute'}RunningProcesses", card.handle)
    except nvml.NvmlError as error:
        if graphics and error.code in (nvml.NOT_SUPPORTED, *nvml.TOO_NEW):  # then the GPU draws nothing
            return {}
        raise
    return {process.pid: process.usedGpuMemory for process in running}
