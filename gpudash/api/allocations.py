"""Takes snapshots of a running allocator, and records where and when each allocation is made."""

import os
import threading
import time

from gpudash.analysis.snapshot.contents import taken_by
from gpudash.api.connecting import connect
from gpudash.api.snapshot import Snapshot
from gpudash.backend.torch.allocation_history import DEFAULT_ENTRIES, check_entries, cost_of
from gpudash.commands.client import Client
from gpudash.commands.table import RecordAllocations, TakeSnapshot
from gpudash.model.errors import GpudashError
from gpudash.sampling import lifecycle

_FILE_HINT = "A file opens with load_snapshot()."


def _take(client: Client, source: int | None) -> Snapshot:
    name = f"pid {source or os.getpid()}, {time.strftime('%Y-%m-%d %H:%M:%S')}"
    return Snapshot(taken_by(lambda: client.send(TakeSnapshot()), name))


def snapshot(*, source: int | None = None) -> Snapshot:
    """Takes a snapshot of the allocator. It holds the GIL, for longer the more blocks and entries there are.

    Args:
        source: A published process's pid, to ask in place of this process.

    Returns:
        The segments and blocks, with whatever history is being recorded.

    Raises:
        UnavailableError: CUDA has not started, or the allocator in use has no snapshots.
        UnknownJobError: No process of this user is published under that pid.
    """
    with connect(source, hint=_FILE_HINT) as client:
        return _take(client, source)


class AllocationRecorder(lifecycle.Stoppable):
    """A recording of allocations in progress. It ends with `stop()`, a `with` block, `gpudash.stop()` or the process.

    Attributes:
        cost: What recording costs, in a sentence or two.
    """

    def __init__(self, entries: int, source: int | None) -> None:
        self._client, self._source = connect(source, hint=_FILE_HINT), source
        self._lock = threading.Lock()
        self._last: Snapshot | GpudashError | None = None
        try:
            status = self._client.send(RecordAllocations(on=True, max_entries=entries, while_attached=True))
        except BaseException:
            self._client.close()
            raise
        self.cost = status.cost if status else cost_of(entries)  # a job with an older gpudash gives no status
        lifecycle.call_on_stop(self, self._end)

    def snapshot(self) -> Snapshot:
        """Takes a snapshot with the history so far.

        Returns:
            The allocator now, or once the recording has stopped, as it was then.

        Raises:
            UnavailableError: CUDA has not started, or the process has ended.
        """
        if isinstance(self._last, GpudashError):
            raise self._last
        return self._last or _take(self._client, self._source)

    def stop(self) -> None:
        """Ends the recording. Torch then erases its history, so this takes a last snapshot first."""
        with self._lock:
            try:
                self._last = self._last or _take(self._client, self._source)
            except GpudashError as error:  # raised here, it would hide the error that ends a `with` block
                self._last = error.with_traceback(None)
            finally:
                self._client.close()
                lifecycle.release(self)

    def _end(self) -> None:
        if lifecycle.is_exiting():
            self._client.close()
        else:
            self.stop()

    def __repr__(self) -> str:
        return self.cost if self._last is None else "<recording of allocations, stopped: call .snapshot()>"


def record_allocations(max_entries: int = DEFAULT_ENTRIES, *, source: int | None = None) -> AllocationRecorder:
    """Records each allocation with its Python stack, until stopped. This slows allocating.

    If something is recording already, that goes on as it is.

    Args:
        max_entries: How many entries to keep on each GPU. An allocation takes three.
        source: A published process's pid, to ask in place of this process.

    Returns:
        A context manager with `snapshot()`, `stop()` and `cost`.

    Raises:
        InvalidArgumentError: `max_entries` is not a whole number from 1 to 10,000,000.
        UnavailableError: This build or allocator cannot record.
        UnknownJobError: No process of this user is published under that pid.
        ReadOnlyError: The process was published read-only.
    """
    return AllocationRecorder(check_entries(max_entries), source)
