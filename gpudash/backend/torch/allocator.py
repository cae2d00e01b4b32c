"""Takes the allocator's snapshots, and empties its cache."""

from typing import Any

from gpudash.backend.python import ipython_access
from gpudash.backend.torch import memory, torch_access
from gpudash.backend.torch.capture_gate import gate
from gpudash.backend.torch.custom_pools import custom_pools
from gpudash.backend.torch.streams import is_any_capturing
from gpudash.model.errors import UnavailableError, first_line
from gpudash.model.gpu import Device

_DEFAULT_POOL = (0, 0)


def take_snapshot(*, with_history: bool) -> dict[str, Any]:
    """Gives the allocator's snapshot, with the names of the notebook's cells.

    It holds the GIL throughout, and adds an entry to a history that the user started.
    """
    if reason := memory.why_no_snapshot():
        raise UnavailableError(f"There is no snapshot to take: {reason}.")
    return torch_access.memory_snapshot(with_history=with_history) | {"gpudash_cells": ipython_access.cell_names()}


def blocks_in(snapshot: dict[str, Any], index: int | None) -> dict[int, tuple[int, int]]:
    """Gives the size and the requested size of each of a device's allocated blocks, by address."""
    return {
        block["address"]: (block["size"], block["requested_size"])
        for segment in snapshot["segments"]
        if segment["device"] == index
        for block in segment["blocks"]
        if block["state"] == "active_allocated"
    }


def allocated_blocks(device: Device) -> tuple[int, dict[int, tuple[int, int]]]:
    """The allocated bytes, and if the backend tells, each block's size and what was requested, by address."""
    if memory.why_no_blocks():
        counters = memory.read(device)
        if counters.allocated_bytes is None and torch_access.has_context(device.index or 0):
            raise UnavailableError(f"What holds the memory cannot be told: {counters.missing['allocated_bytes']}.")
        return counters.allocated_bytes or 0, {}
    blocks = blocks_in(take_snapshot(with_history=False), device.index)
    return sum(size for size, _ in blocks.values()), blocks


def total_allocated() -> int | str:
    """Gives the bytes allocated on all the GPUs in use, or the reason why that is not known."""
    total = 0
    for stats in map(memory.stats_of, torch_access.used_devices()):
        if isinstance(stats, str):
            return stats
        total += stats["allocated_bytes"]["all"]["current"]
    return total


def has_private_pools() -> bool:
    segments = [] if memory.why_not_native() else take_snapshot(with_history=False)["segments"]
    return any(tuple(segment["segment_pool_id"]) != _DEFAULT_POOL for segment in segments)


def empty_cache(index: int) -> dict[int, int]:
    """Gives the bytes that each device got back. Torch empties the caches of all devices at once.

    Only for a thread of ours, which it moves to that device: on device 0, where threads start, it would make a context.
    """
    if not torch_access.has_context(index):
        raise UnavailableError(f"This process has no cache on cuda:{index}: it has not used that GPU.")
    torch = torch_access.load()
    gate.install()
    with gate as clear:
        used = torch_access.used_devices()
        if not clear or is_any_capturing():
            raise UnavailableError("A CUDA graph is being captured, and emptying the cache would ruin it. Try again.")
        try:
            torch.cuda.set_device(index)
            before = {each: memory.reserved_bytes(each) for each in used}
            custom_pools.call(torch.cuda.empty_cache)
        except UnavailableError:
            raise
        except RuntimeError as error:
            raise UnavailableError(f"torch refused to empty the cache: {first_line(error)}") from None
        return {each: max(0, before[each] - memory.reserved_bytes(each)) for each in used}
