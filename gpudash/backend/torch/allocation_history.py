"""Shares torch's one recorder of allocations with the user, whose use of it always comes first."""

import threading
from collections.abc import Callable

from gpudash.backend.python import main_thread
from gpudash.backend.torch import features, memory, torch_access
from gpudash.backend.torch.custom_pools import custom_pools
from gpudash.model import forks
from gpudash.model.errors import InvalidArgumentError, UnavailableError, briefly
from gpudash.model.snapshot import HistoryStatus
from gpudash.model.units import format_bytes

HISTORY_IS_ON = "torch's memory history is on, and every reading would add an entry to it"
DEFAULT_ENTRIES = 100_000
MAX_ENTRIES = 10_000_000
_BYTES_PER_ENTRY, _SNAPSHOT_SECONDS_PER_ENTRY = 840, 8e-6  # measured with stacks of 35 frames


def cost_of(entries: int) -> str:
    pause = max(0.1, entries * _SNAPSHOT_SECONDS_PER_ENTRY)
    return (
        f"Recording keeps the last {entries:,} entries on each GPU, three per allocation, in about "
        f"{format_bytes(entries * _BYTES_PER_ENTRY)} of host memory. A launch-bound step can take 1.2 to 1.7 times as "
        f"long, and a snapshot of it all pauses Python for about {pause:.1f} s."
    )


def check_entries(entries: object) -> int:
    if type(entries) is not int or not 1 <= entries <= MAX_ENTRIES:
        raise InvalidArgumentError(
            f"max_entries takes a whole number from 1 to {MAX_ENTRIES:,}, not {briefly(entries)}."
        )
    return entries


def why_no_recording() -> str | None:
    """It imports torch, and starts no CUDA."""
    return memory.why_no_blocks() if torch_access.load().backends.cuda.is_built() else torch_access.why_cuda_is_off()


class AllocationHistory:
    """Torch's memory history, shared between all who ask gpudash for it.

    It records while anything holds it. The first owner sets the bound, since resizing scrambles the entries.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._owners: set[object] = set()
        self._entries = DEFAULT_ENTRIES
        self._is_queued = False
        self._stop_on_main_thread = main_thread.PendingCall(self._stop_if_unheld)
        self._unwatch: Callable[[], None] | None = None

    @property
    def is_ours(self) -> bool:
        return self._unwatch is not None

    def is_held_by(self, owner: object) -> bool:
        return owner in self._owners

    def is_users(self) -> bool:
        """Gives whether the program itself is recording.

        If so, every snapshot, even one without traces, pushes an entry into its history.
        """
        can_ask = torch_access.cuda_started() and not memory.why_no_blocks()
        return can_ask and not self.is_ours and torch_access.memory_history_is_on()

    def why_no_polling(self) -> str | None:
        """Why snapshots must not be taken unasked: each would push an entry into a history, and may copy all of it."""
        if self.is_users():
            return "the program is recording its own history, and every reading would add an entry to it"
        if self.is_ours and (too_old := torch_access.lacks(features.HISTORY_SKIPS_ACTIONS)):
            return f"history is being recorded, and every reading would add an entry to it (to avoid that, {too_old})"
        return None

    def status(self, switch: object = None) -> HistoryStatus:
        if self.is_users():
            return HistoryStatus(state="user", cost="The program itself is recording, and gpudash leaves that alone.")
        return HistoryStatus(
            state="gpudash" if self.is_ours else "waiting" if self._owners else "off",
            is_switched_on=switch in self._owners,
            max_entries=self._entries if self._owners else None,
            cost=cost_of(self._entries if self._owners else DEFAULT_ENTRIES),
        )

    def hold(self, owner: object, entries: int) -> None:
        """Records allocations until `owner` lets go. It starts no CUDA: recording begins when the user starts it."""
        if torch_access.loaded() and (reason := why_no_recording()):
            raise UnavailableError(f"Allocations cannot be recorded: {reason}.")
        with self._lock:
            if not self._owners:
                self._entries = entries
            self._owners.add(owner)
        self.poll()

    def poll(self) -> None:
        """Starts the recording for an owner that came before torch did. Call it now and then."""
        if not self._owners or self.is_ours:
            return
        if torch_access.cuda_started():
            self._start()
        elif not self._is_queued:
            self._is_queued = torch_access.when_cuda_starts(self._start)

    def _start(self) -> None:
        with self._lock:
            if not self._owners or self.is_ours:
                return
            if memory.why_no_blocks() or torch_access.memory_history_is_on():
                self._owners.clear()
                return
            torch_access.start_memory_history(self._entries)
            self._unwatch = torch_access.before_memory_history_changes(self._stop)

    def release(self, owner: object) -> None:
        with self._lock:
            self._owners.discard(owner)
            self._stop_if_unheld()
            if self.is_ours and not self._owners:  # beside a custom pool, this thread may not
                self._stop_on_main_thread.queue()

    def _stop_if_unheld(self) -> None:
        if not self._owners and not (self.is_ours and custom_pools.why_unsafe()):
            self._stop()

    def _stop(self) -> None:
        """Ends our recording.

        It also runs when the user starts or stops one, so that theirs begins clean and is never ours to end.
        """
        with self._lock:
            self._owners.clear()
            unwatch, self._unwatch = self._unwatch, None
            if unwatch:
                unwatch()
                torch_access.stop_memory_history()

    def _after_fork(self) -> None:
        self._lock = threading.RLock()


allocation_history = AllocationHistory()

forks.in_child(allocation_history._after_fork)
