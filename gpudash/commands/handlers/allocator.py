"""Handles the commands for the allocator's block map, snapshots, history and cache."""

from typing import Any

from gpudash.backend import devices
from gpudash.backend.torch import allocator
from gpudash.backend.torch.allocation_history import DEFAULT_ENTRIES, allocation_history, check_entries
from gpudash.commands.callers import Caller
from gpudash.commands.handlers.registry import handle
from gpudash.commands.table import Command, EmptyCache, GetBlockMap, GetKeptHistory, RecordAllocations, TakeSnapshot
from gpudash.model.errors import ReadOnlyError, UnavailableError
from gpudash.model.snapshot import HistoryStatus
from gpudash.model.units import format_bytes
from gpudash.model.updates import Mark
from gpudash.sampling import lifecycle
from gpudash.sampling.history_switch import packed_snapshot


def refuse_if_it_would_add_an_entry(command: Command[Any]) -> None:
    """Refuses a read-only command while the program records its own history.

    Each snapshot adds an entry to a history that the program records, which a read-only sender may not cause.
    """
    if command.read_only and allocation_history.is_users():
        raise ReadOnlyError(f"This is read-only, but {allocation_history.why_no_polling()}.")


@handle.register
def get_block_map(command: GetBlockMap, _caller: Caller) -> bytes | None:
    if command.refresh:
        refuse_if_it_would_add_an_entry(command)
    return lifecycle.require().block_map.get(refresh=command.refresh, known_id=command.known)


@handle.register
def take_snapshot(command: TakeSnapshot, _caller: Caller) -> bytes:
    refuse_if_it_would_add_an_entry(command)
    return packed_snapshot()


@handle.register
def get_kept_history(_command: GetKeptHistory, _caller: Caller) -> bytes:
    if (kept := lifecycle.require().history_switch.kept) is None:
        raise UnavailableError("No history has been stopped for want of a viewer.")
    return kept


@handle.register
def record_allocations(command: RecordAllocations, caller: Caller) -> HistoryStatus:
    # A recording that belongs to its caller ends with that caller, so a viewer that dies leaves no slowdown behind.
    holder = caller if command.while_attached else lifecycle.require().history_switch
    if command.on:
        caller.import_torch_if_allowed()
        if not command.while_attached:
            lifecycle.require().costs.note_start()
        allocation_history.hold(
            holder, DEFAULT_ENTRIES if command.max_entries is None else check_entries(command.max_entries)
        )
    else:
        allocation_history.release(holder)
    if sampler := lifecycle.current():
        sampler.history_switch.publish()
        sampler.costs.poll()
    return allocation_history.status()


@handle.register
def empty_cache(command: EmptyCache, _caller: Caller) -> None:
    sampler, device = lifecycle.require(), devices.resolve_for_cuda(command.device)
    if device.index is None:
        raise UnavailableError(f"This process has no cache on that GPU: {device.missing['index']}.")
    freed = allocator.empty_cache(device.index)
    text = f"Emptied the cache, which gave back {format_bytes(freed.pop(device.index))}"
    text += "".join(f", and {format_bytes(size)} on cuda:{index}" for index, size in freed.items() if size)
    sampler.history.mark(Mark(time=sampler.history.clock(), kind="cache", text=text, device_key=device.key))
    sampler.block_map.read_again_if_in_use()
