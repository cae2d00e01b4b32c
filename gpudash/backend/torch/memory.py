"""Reads the allocator's counters."""

import dataclasses
import functools
from typing import Any

from gpudash.backend import devices
from gpudash.backend.torch import features, torch_access
from gpudash.backend.torch.capture_gate import gate
from gpudash.backend.torch.custom_pools import REASON, custom_pools
from gpudash.model.errors import UnavailableError
from gpudash.model.gpu import Device, Memory

Stats = dict[str, Any]

_KEPT_BY_EVERY_BACKEND = {
    "allocated_bytes": ("allocated_bytes", "all", "current"),
    "active_bytes": ("active_bytes", "all", "current"),
    "reserved_bytes": ("reserved_bytes", "all", "current"),
    "peak_allocated_bytes": ("allocated_bytes", "all", "peak"),
    "peak_active_bytes": ("active_bytes", "all", "peak"),
    "peak_reserved_bytes": ("reserved_bytes", "all", "peak"),
}
_KEPT_BY_NATIVE_ONLY = {
    "requested_bytes": ("requested_bytes", "all", "current"),
    "peak_requested_bytes": ("requested_bytes", "all", "peak"),
    "small_pool_allocated_bytes": ("allocated_bytes", "small_pool", "current"),
    "small_pool_reserved_bytes": ("reserved_bytes", "small_pool", "current"),
    "large_pool_allocated_bytes": ("allocated_bytes", "large_pool", "current"),
    "large_pool_reserved_bytes": ("reserved_bytes", "large_pool", "current"),
    "retry_count": ("num_alloc_retries",),
    "oom_count": ("num_ooms",),
    "cuda_malloc_count": ("num_device_alloc",),
    "cuda_free_count": ("num_device_free",),
}
_FIELDS = [field.name for field in dataclasses.fields(Memory) if field.name != "missing"]


def _present_backend_name() -> str:
    return str(torch_access.load().cuda.get_allocator_backend())


_final_backend_name = functools.cache(_present_backend_name)


def backend_name() -> str:
    """The program can swap the allocator until it starts CUDA."""
    return _final_backend_name() if torch_access.cuda_started() else _present_backend_name()


def why_not_native() -> str | None:
    return None if backend_name() == "native" else f"the {backend_name()} allocator has no snapshots and no history"


def why_no_blocks() -> str | None:
    """Why the calling thread cannot have the allocator's blocks, history or options, even once CUDA has started."""
    return why_not_native() or custom_pools.why_unsafe()


def why_no_snapshot() -> str | None:
    return torch_access.why_cuda_is_off() or why_no_blocks()


def read_stats(device: Device, *, has_worked: bool = False) -> Stats | str:
    """Gives torch's nested counters, or the reason why there are none.

    `has_worked` skips the checks, since CUDA never stops once it has started.
    """
    if not has_worked and (reason := devices.why_unused(device)):
        return reason
    assert device.index is not None
    return stats_of(device.index)


def stats_of(index: int) -> Stats | str:
    """Needs CUDA started."""
    if (backend := backend_name()) == "native":
        try:
            return torch_access.memory_stats(index)
        except UnavailableError:
            return REASON
    # Other backends ask CUDA for their figures.
    if not torch_access.has_context(index):
        return "this process has not used this GPU"
    with gate as clear:
        if not clear:
            return "a CUDA graph is being captured"
        try:
            with torch_access.on_device(index):
                return torch_access.memory_stats(index)
        except RuntimeError:
            return f"the {backend} allocator keeps no statistics"


def reserved_bytes(index: int) -> int:
    """Needs the native allocator, or a thread that may call CUDA."""
    return int(torch_access.memory_stats(index)["reserved_bytes"]["all"]["current"])


def allocation_count(index: int) -> int:
    """Gives how many allocations a GPU has had in all. It needs the native allocator."""
    return int(torch_access.memory_stats(index)["allocation"]["all"]["allocated"])


def summarize(stats: Stats | str) -> Memory:
    if isinstance(stats, str):
        return Memory(missing=dict.fromkeys(_FIELDS, stats))
    backend = backend_name()
    paths = _KEPT_BY_EVERY_BACKEND | _KEPT_BY_NATIVE_ONLY if backend == "native" else _KEPT_BY_EVERY_BACKEND
    values: dict[str, Any] = {"backend": backend}
    for name, path in paths.items():
        value: Any = stats
        for step in path:
            value = value[step]
        values[name] = value
    missing = {name: f"the {backend} allocator does not count it" for name in _FIELDS if name not in values}
    if too_old := torch_access.lacks(features.HOST_MEMORY_STATS):
        missing["pinned_host_bytes"] = too_old
    else:
        host_stats = torch_access.load().cuda.host_memory_stats_as_nested_dict()
        # Before torch 2.10, "allocated" was what is in use, and "reserved" counted the cache too.
        values["pinned_host_bytes"] = host_stats.get("reserved_bytes", host_stats["allocated_bytes"])["current"]
        del missing["pinned_host_bytes"]
    return Memory(**values, missing=missing)


def read(device: Device) -> Memory:
    return summarize(read_stats(device))
