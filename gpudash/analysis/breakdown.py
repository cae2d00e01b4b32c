"""Splits the driver's figure for a GPU into parts that add up."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpudash.model.gpu import Memory, Telemetry
from gpudash.model.memory_usage import Breakdown, Part, Pin
from gpudash.model.units import MIB, format_bytes

_NOTEWORTHY_BYTES = 64 * MIB
_MOST_NAMED_STREAMS = 8
_CACHE_PARTS = {
    "cached, releasable": "Free for this process to use again. empty_cache() gives it back.",
    "cached, pinned": "Free, but in segments that live blocks keep. Only requests that fit the gaps can use it.",
    "private pools": "Of CUDA graphs and MemPools, in use or not.",
}
_OUTSIDE, _OTHERS = "outside the allocator", "other processes"


@dataclass(frozen=True, kw_only=True)
class Usage:
    """How this process's allocator uses its memory. Only a snapshot tells its cache and its private pools apart."""

    reserved: int
    allocated: int
    """Outside private pools if those are known, as is the next."""
    requested: int | None
    cache_parts: tuple[int, int, int] | str
    """Releasable, fragmented and private, or why they are not known."""
    private_free: int = 0
    largest_free: int | None = None
    cached_by_stream: Mapping[int, int] = field(default_factory=dict)
    pins: tuple[Pin, ...] = ()

    @property
    def unused(self) -> int:
        private = 0 if isinstance(self.cache_parts, str) else self.cache_parts[2]
        return self.reserved - self.allocated - private + self.private_free

    @property
    def in_use(self) -> int:
        return self.reserved - self.unused


NOTHING = Usage(reserved=0, allocated=0, requested=0, cache_parts=(0, 0, 0), largest_free=0)


def usage_from_counters(memory: Memory, why_no_snapshot: str) -> Usage:
    reserved, allocated = memory.reserved_bytes or 0, memory.allocated_bytes or 0
    return Usage(reserved=reserved, allocated=allocated, requested=memory.requested_bytes, cache_parts=why_no_snapshot)


class DriverFigures(NamedTuple):
    """The driver's figures for a GPU's memory. Each is a number of bytes, or why it is not known."""

    used: int | str
    free: int | str
    total: int | str
    own: int | str
    """This process's share of what is used."""
    others: int | None = None
    """The sum of the other processes' shares, if NVML gives them all."""


class Outside(NamedTuple):
    """What is used beyond this process's allocator."""

    own: int
    others: int
    unowned: int
    """In no listed process's share. A real card keeps 12 to 127 MiB so, and a container hides its neighbours."""


def own_share(telemetry: Telemetry, *, has_context: bool) -> int | str:
    if not has_context:
        return 0
    if telemetry.processes is None:
        return telemetry.missing["processes"]
    for process in telemetry.processes:
        if process.is_self:
            return process.missing["used_bytes"] if process.used_bytes is None else process.used_bytes
    return "this process cannot be told among those that NVML lists, as in a container or under MPS"


def others_share(telemetry: Telemetry) -> int | None:
    shares = [each.used_bytes for each in telemetry.processes or () if not each.is_self]
    return None if telemetry.processes is None or None in shares else sum(filter(None, shares))


def driver_view(telemetry: Telemetry, *, has_context: bool) -> DriverFigures:
    names = ("used_bytes", "free_bytes", "total_bytes")
    used, free, total = (telemetry.missing.get(name) or getattr(telemetry, name) for name in names)
    return DriverFigures(used, free, total, own_share(telemetry, has_context=has_context), others_share(telemetry))


def _part(name: str, size: int | str, note: str, *, is_derived: bool = False) -> Part:
    if isinstance(size, str):
        return Part(name=name, size_bytes=None, basis="unknown", note=f"Not known: {size}.")
    return Part(name=name, size_bytes=size, basis="derived" if is_derived else "measured", note=note)


def _allocator_parts(usage: Usage) -> list[Part]:
    requested = usage.allocated if usage.requested is None else usage.requested
    rounding: int | str = (
        "this allocator counts it among the tensors" if usage.requested is None else usage.allocated - requested
    )
    sizes: Sequence[int | str] = [usage.cache_parts] * 3 if isinstance(usage.cache_parts, str) else usage.cache_parts
    parts = [
        _part("tensors", requested, "All that is allocated, with workspaces. holders() names them."),
        _part("rounding", rounding, "Blocks are larger than what was asked for."),
        *(_part(name, size, note) for (name, note), size in zip(_CACHE_PARTS.items(), sizes, strict=True)),
    ]
    if isinstance(usage.cache_parts, str):
        parts.append(_part("cached", usage.unused, "Reserved less allocated, of every kind.", is_derived=True))
    return parts


def split_outside(reserved: int, driver: DriverFigures) -> Outside | str:
    """Splits the memory that the driver counts and torch's allocator does not, or gives the reason why it cannot."""
    if isinstance(driver.used, str) or isinstance(driver.own, str):
        return driver.used if isinstance(driver.used, str) else str(driver.own)
    if not reserved <= driver.own <= driver.used:
        return "the driver's figure for this process does not fit the others; it may have changed while it was read"
    rest = driver.used - driver.own
    others = rest if driver.others is None else min(rest, driver.others)
    return Outside(driver.own - reserved, others, rest - others)


def _driver_parts(reserved: int, driver: DriverFigures) -> list[Part]:
    split = split_outside(reserved, driver)
    outside, others = (split, split) if isinstance(split, str) else (split.own, split.others)
    parts = [
        _part(_OUTSIDE, outside, "This process's share, less reserved: its context and libraries.", is_derived=True),
        _part(_OTHERS, others, "The shares of the other processes that NVML lists.", is_derived=True),
    ]
    used, free, total = driver.used, driver.free, driver.total
    if not isinstance(split, str) and split.unowned:
        note = "Used, and in no listed process's share: the driver's, or a process in another container."
        parts.append(_part("unowned", split.unowned, note, is_derived=True))
    if isinstance(split, str) and isinstance(used, int) and used >= reserved:
        parts.append(_part("outside or other", used - reserved, "The two above together.", is_derived=True))
    if isinstance(used, int) and isinstance(free, int) and isinstance(total, int) and total > used + free:
        parts.append(_part("the driver's own", total - used - free, "Neither used nor free.", is_derived=True))
    return [*parts, _part("free", free, "")]


def stranded_cache(cached_by_stream: Mapping[int, int]) -> str:
    listed = sorted(cached_by_stream.items(), key=lambda each: -each[1])
    named = [f"{format_bytes(size)} on stream {handle:#x}" for handle, size in listed[:_MOST_NAMED_STREAMS]]
    return ", ".join(named) + f", and more on {len(listed) - len(named)} others" * (len(listed) > len(named))


def breakdown(device: int | None, usage: Usage, driver: DriverFigures) -> Breakdown:
    on_side_streams = {handle: size for handle, size in usage.cached_by_stream.items() if handle}
    note = None
    if sum(on_side_streams.values()) >= _NOTEWORTHY_BYTES:
        note = f"Cached: {stranded_cache(on_side_streams)}. Other streams cannot reuse it until the cache is emptied."
    figures = {"used_bytes": driver.used, "total_bytes": driver.total}
    return Breakdown(
        device=device,
        used_bytes=driver.used if isinstance(driver.used, int) else None,
        total_bytes=driver.total if isinstance(driver.total, int) else None,
        parts=(*_allocator_parts(usage), *_driver_parts(usage.reserved, driver)),
        note=note,
        missing={name: reason for name, reason in figures.items() if isinstance(reason, str)},
    )
