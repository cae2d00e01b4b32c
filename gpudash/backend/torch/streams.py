"""Which streams a device has, and the memory that each owns."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from gpudash.backend import devices
from gpudash.backend.drivers.selected import driver
from gpudash.backend.python import garbage_collection
from gpudash.backend.torch import memory, torch_access
from gpudash.backend.torch.allocation_history import HISTORY_IS_ON, allocation_history
from gpudash.model import clock, threads
from gpudash.model.gpu import Device, Stream
from gpudash.model.result import Results

DEFAULT_HANDLE = 0
_PRIORITY_LEVELS = 4
_SLOTS_PER_LEVEL = 32

_PROBE_SECONDS = 30.0

ON_ROCM = "streams are sampled through NVIDIA's driver, and this torch is built for ROCm"
_FOREIGN = "not one of torch's streams, so it may be destroyed"


class Identity(NamedTuple):
    """The name and the priority of one of torch's streams."""

    name: str
    priority: int


_pools: dict[int, dict[int, Identity]] = {}


def torch_streams(index: int) -> Mapping[int, Identity]:
    """The default stream and the pool, by handle. Torch never destroys these, so they are safe to query."""
    if index in _pools:
        return _pools[index]
    found = {DEFAULT_HANDLE: Identity("default", 0)}
    if torch_access.is_rocm() or not torch_access.has_context(index):  # ROCm would create the pool to answer
        return found
    if torch_access.pool_stream_handle(index, 0, 0) is None:
        return found
    for slot in range(_SLOTS_PER_LEVEL):
        for level in range(_PRIORITY_LEVELS):
            if handle := torch_access.pool_stream_handle(index, level, slot):
                found[handle] = Identity(f"stream {slot}" + (f", priority {-level}" if level else ""), -level)
    if torch_access.pool_stream_handle(index, 0, _SLOTS_PER_LEVEL - 1) in found:  # else it is still being built
        _pools[index] = found
    return found


labels: dict[tuple[int, int], str] = {}
"""The user's names, by device and handle."""
kept_alive: list[tuple[int, int]] = []
"""Other libraries' streams that the user has promised are alive. Change it only while holding the capture gate."""


def may_query(index: int, handle: int) -> bool:
    return handle in torch_streams(index) or (index, handle) in kept_alive


def named_handles(index: int) -> list[int]:
    return [handle for each, handle in list(labels) if each == index]


def is_any_capturing() -> bool:
    """Asks the driver whether any of torch's streams is capturing a graph.

    It sees a capture that the gate misses: one that began before the gate was there, or outside torch.
    """

    def look() -> bool:
        return any(
            driver.stream_probe(each).any_is_capturing(torch_streams(each)) for each in torch_access.used_devices()
        )

    if torch_access.is_rocm():
        return False
    answers: list[bool] = []
    prober = threads.Thread("gpudash-probe", lambda: answers.append(look()))  # a probe changes its thread's device
    prober.start()
    prober.join(_PROBE_SECONDS)
    return prober.is_alive() or any(answers)


class Owned(NamedTuple):
    """The memory that one stream owns."""

    allocated_bytes: int = 0
    reserved_bytes: int = 0
    spare_bytes: int = 0
    """In the default pool's segments that hold nothing."""


class Ownership(NamedTuple):
    """What each stream of each device owned at a moment."""

    taken_at: float
    by_device: Mapping[int, Mapping[int, Owned]]


@garbage_collection.paused()
def read_ownership() -> Ownership | None:
    if memory.why_no_snapshot():
        return None
    by_device: defaultdict[int, dict[int, Owned]] = defaultdict(dict)
    for segment in torch_access.memory_snapshot(with_history=False)["segments"]:
        owners, handle = by_device[segment["device"]], segment["stream"]
        (allocated, reserved, spare), size = owners.get(handle, Owned()), segment["total_size"]
        is_spare = not segment["active_size"] and not any(segment["segment_pool_id"])
        owners[handle] = Owned(allocated + segment["allocated_size"], reserved + size, spare + size * is_spare)
    return Ownership(clock.now(), dict(by_device))


def describe(
    device: Device, ownership: Ownership | None, shares: Mapping[int, float | None], why_no_share: str
) -> Results[Stream]:
    """The default stream, those in `shares`, and those that own memory or have a name."""
    if device.index is None:
        return Results(note=devices.why_unused(device))
    index, identities = device.index, torch_streams(device.index)
    owners = ownership.by_device.get(index, {}) if ownership else {}
    held_back = allocation_history.why_no_polling()
    why_no_memory = memory.why_no_snapshot() or (HISTORY_IS_ON if held_back else "not read yet")

    def one(handle: int) -> Stream:
        identity, owned, share = identities.get(handle), owners.get(handle, Owned()), shares.get(handle)
        missing = {"busy_share": why_no_share} if share is None else {}
        if identity is None:
            missing["priority"] = ON_ROCM if torch_access.is_rocm() else _FOREIGN
        if not may_query(index, handle) and not torch_access.is_rocm():
            share, missing["busy_share"] = None, f"{_FOREIGN}. It is sampled inside `with gpudash.name_stream(...)`"
        if ownership is None:
            missing |= dict.fromkeys(
                ("allocated_bytes", "reserved_bytes", "cached_bytes", "memory_age_seconds"), why_no_memory
            )
        return Stream(
            name=labels.get((index, handle)) or (identity.name if identity else f"external {handle:#x}"),
            handle=handle,
            priority=identity.priority if identity else None,
            busy_share=share,
            allocated_bytes=owned.allocated_bytes if ownership else None,
            reserved_bytes=owned.reserved_bytes if ownership else None,
            cached_bytes=owned.reserved_bytes - owned.allocated_bytes if ownership else None,
            memory_age_seconds=round(clock.now() - ownership.taken_at, 1) if ownership else None,
            missing=missing,
        )

    wanted = {DEFAULT_HANDLE, *shares, *owners, *named_handles(index)}
    handles = [handle for handle in identities if handle in wanted] + sorted(wanted - identities.keys())
    note = f"Memory by stream is read only on a refresh: {HISTORY_IS_ON}." if held_back else None
    return Results(map(one, handles), note)
