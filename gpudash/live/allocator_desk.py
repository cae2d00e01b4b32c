"""Serves what a page or a viewer asks of this process's allocator. It does nothing unasked."""

import threading
import time
import zlib

from gpudash.backend import allocator, collector, devices, memory
from gpudash.backend.allocation_history import DEFAULT_ENTRIES, allocation_history, check_entries, cost_of
from gpudash.live.accounting import present_blocks
from gpudash.live.history import History
from gpudash.model.errors import InvalidArgumentError, ReadOnlyError, UnavailableError, briefly
from gpudash.model.feed import Command, Mark
from gpudash.model.units import format_bytes

_SHORTEST_PERIOD_SECONDS = 1.0
_SHARE_OF_A_CORE = 0.005
_REFRESH_SHARE_OF_A_CORE = 0.2
_BOUNDS_ON_OFFER = (10_000, DEFAULT_ENTRIES, 1_000_000)


@collector.paused()
def packed_snapshot() -> bytes:
    from gpudash.analysis.snapshot.parse import parse  # noqa: PLC0415 - watching alone needs no numpy

    return parse(allocator.take_snapshot(with_history=True)).pack()


def check_harmless(command: Command) -> None:
    if command.get("read_only") and allocation_history.is_users():
        raise ReadOnlyError(f"This is read-only, but {allocation_history.why_no_polling()}.")


def _packed_block_map() -> bytes:
    from gpudash.analysis.snapshot import scene  # noqa: PLC0415

    return scene.pack(present_blocks())


class AllocatorDesk:
    def __init__(self, history: History) -> None:
        self._history = history
        self._lock = threading.Lock()
        self._block_map: bytes | None = None
        self._taken_at = self._cost_seconds = 0.0
        history.put("allocation_history_costs", [(entries, cost_of(entries)) for entries in _BOUNDS_ON_OFFER])

    def publish(self) -> None:
        self._history.put("allocation_history", allocation_history.status(switch=self))

    def close(self) -> None:
        allocation_history.release(self)

    def record_allocations(self, command: Command, holder: object = None) -> None:
        """With no `holder` it is the switch that all pages share."""
        holder = holder or self
        if not isinstance(on := command.get("on"), bool):
            raise InvalidArgumentError(f"Recording is turned on with true or off with false, not {briefly(on)}.")
        if on:
            allocation_history.hold(holder, check_entries(command.get("max_entries", DEFAULT_ENTRIES)))
        else:
            allocation_history.release(holder)
        self.publish()

    def snapshot(self, command: Command) -> bytes:
        check_harmless(command)
        return packed_snapshot()

    def block_map(self, command: Command) -> bytes | None:
        """`None` if the asker has it already. However many ask, it is read only as often as its cost allows."""
        with self._lock:
            why_not, is_refresh = memory.why_no_snapshot(), command.get("refresh") is True
            if is_refresh:
                check_harmless(command)
            can_refresh = why_not is None
            why_not = why_not or allocation_history.why_no_polling()
            share = _REFRESH_SHARE_OF_A_CORE if is_refresh else _SHARE_OF_A_CORE
            # A little early, or a page that asks on time would miss every other turn.
            wait = 0.8 * max(self._cost_seconds / share, 0.0 if is_refresh else _SHORTEST_PERIOD_SECONDS)
            if (is_refresh or not why_not) and self._history.clock() - self._taken_at >= wait:
                self._read_block_map()
            status = {
                "id": self._block_map and zlib.crc32(self._block_map),
                "taken_at": self._taken_at or None,
                "period_seconds": round(max(_SHORTEST_PERIOD_SECONDS, self._cost_seconds / _SHARE_OF_A_CORE)),
                "why_not": why_not,
                "can_refresh": can_refresh,
            }
            self._history.put("block_map", status)
            return None if command.get("known") == status["id"] else self._block_map

    def _read_block_map(self) -> None:
        is_first, started = self._block_map is None, time.thread_time()
        self._block_map, self._taken_at = _packed_block_map(), self._history.clock()
        self._cost_seconds = 0.0 if is_first else time.thread_time() - started  # the first pays for imports

    def empty_cache(self, command: Command) -> None:
        device = devices.resolve_for_cuda(command.get("device"))
        if device.index is None:
            raise UnavailableError(f"This process has no cache on that GPU: {device.missing['index']}.")
        freed = allocator.empty_cache(device.index)
        text = f"Emptied the cache, which gave back {format_bytes(freed.pop(device.index))}"
        text += "".join(f", and {format_bytes(size)} on cuda:{index}" for index, size in freed.items() if size)
        self._history.mark(Mark(time=self._history.clock(), kind="cache", text=text, device_key=device.key))
        with self._lock:
            if self._block_map:
                self._read_block_map()
