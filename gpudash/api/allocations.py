"""Recording where and when each allocation is made."""

import threading

from gpudash.api.allocator_link import link_to
from gpudash.api.snapshot import Snapshot
from gpudash.api.snapshots import take
from gpudash.backend.allocation_history import DEFAULT_ENTRIES, check_entries
from gpudash.live import lifecycle
from gpudash.model.errors import GpudashError


class AllocationRecorder(lifecycle.Stoppable):
    """Torch erases its history when recording stops, so this takes a last snapshot first."""

    def __init__(self, entries: int, source: int | None) -> None:
        self._link = link_to(source)
        self._lock = threading.Lock()
        self._last: Snapshot | GpudashError | None = None
        try:
            self.cost = self._link.start_recording(entries).cost
            """What recording costs, in a sentence or two."""
        except BaseException:
            self._link.close()
            raise
        lifecycle.call_on_stop(self, self._end)

    def snapshot(self) -> Snapshot:
        """As of now, or once it has stopped, as of then."""
        if isinstance(self._last, GpudashError):
            raise self._last
        return self._last or take(self._link)

    def stop(self) -> None:
        with self._lock:
            try:
                self._last = self._last or take(self._link)
            except GpudashError as error:  # raised here, it would hide the error that ends a `with` block
                self._last = error.with_traceback(None)
            finally:
                self._link.close()
                lifecycle.release(self)

    def _end(self) -> None:
        if lifecycle.is_exiting():
            self._link.close()
        else:
            self.stop()

    def __repr__(self) -> str:
        return self.cost if self._last is None else "<recording of allocations, stopped: call .snapshot()>"


def record_allocations(max_entries: int = DEFAULT_ENTRIES, *, source: int | None = None) -> AllocationRecorder:
    """Records allocations with their Python stacks, here or in the published process `source`, until stopped.

    If something is recording already, that goes on as it is. See the result's `cost`.
    """
    return AllocationRecorder(check_entries(max_entries), source)
