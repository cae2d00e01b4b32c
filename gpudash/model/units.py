"""Values as people read them. The unit comes from the end of the field's name."""

import time
from collections.abc import Callable
from typing import Any

MIB = 1 << 20
GIB = 1 << 30
CUBLAS_WORKSPACE_BYTES = 8_519_680
"""Torch's default before Hopper."""


def format_bytes(size: float) -> str:
    if size < 0:
        return f"-{format_bytes(-size)}"
    if 0 < size < 1024:
        return f"{size:.0f} B"
    if size >= GIB:
        return f"{size / GIB:.2f} GiB"
    if size >= MIB / 10 or size == 0:
        return f"{size / MIB:.1f} MiB"
    return f"{size / 1024:.1f} KiB"


def format_change(size: float) -> str:
    return "+" * (size > 0) + format_bytes(size)


def format_duration(seconds: float) -> str:
    """Writes a time in s, ms or µs, to three figures."""
    for unit, scale in (("s", 1), ("ms", 1e3)):
        if abs(seconds) * scale >= 0.9995:
            return f"{seconds * scale:.3g} {unit}" if abs(seconds) < 100 else f"{seconds:.0f} s"
    return f"{seconds * 1e6:.3g} µs"


def format_time(unix_seconds: float) -> str:
    """Writes a time of day with its zone, since whoever reads it may be far from this machine."""
    return time.strftime("%H:%M:%S %Z", time.localtime(unix_seconds))


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


_BY_SUFFIX: dict[str, Callable[[float], str]] = {
    "bytes": format_bytes,
    "percent": "{:.0f}%".format,
    "share": "{:.0%}".format,
    "watts": "{:.0f} W".format,
    "celsius": "{:.0f} °C".format,
    "mhz": "{:.0f} MHz".format,
    "seconds": "{:.1f} s".format,
    "milliseconds": lambda value: format_duration(value / 1000),
    "handle": "{:#x}".format,
    "address": "{:#x}".format,
    "at": "{:.10g}".format,
}


def format_field(name: str, value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, tuple):
        return ", ".join(map(str, value)) or "none"
    return _BY_SUFFIX.get(name.rpartition("_")[2], str)(value)


def printable(text: str) -> str:
    """A process can give itself a name with terminal escapes in it, and a file can hold anything."""
    return "".join(char if char.isprintable() else "\ufffd" for char in text)
