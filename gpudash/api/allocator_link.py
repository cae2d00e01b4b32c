"""One way to ask the allocator of this process or of a published one."""

import os
from typing import Protocol

from gpudash.api.paths import is_pid
from gpudash.backend import torch_access
from gpudash.backend.allocation_history import allocation_history
from gpudash.live.allocator_desk import packed_snapshot
from gpudash.model.errors import InvalidArgumentError, briefly
from gpudash.model.snapshot import HistoryStatus
from gpudash.remote.attachment import attach


class Link(Protocol):
    pid: int

    def packed_snapshot(self) -> bytes | None: ...

    def start_recording(self, entries: int) -> HistoryStatus: ...

    def close(self) -> None:
        """Also ends the recording that it started."""


class _Here:
    def __init__(self) -> None:
        self.pid = os.getpid()

    def packed_snapshot(self) -> bytes:
        return packed_snapshot()

    def start_recording(self, entries: int) -> HistoryStatus:
        torch_access.load()
        allocation_history.hold(self, entries)
        return allocation_history.status()

    def close(self) -> None:
        allocation_history.release(self)


class _Attached:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._attachment = attach(pid, briefly=True)

    def packed_snapshot(self) -> bytes | None:
        return self._attachment.run({"do": "snapshot"})

    def start_recording(self, entries: int) -> HistoryStatus:
        self._attachment.run({"do": "record_allocations", "on": True, "max_entries": entries, "while_attached": True})
        return HistoryStatus(**self._attachment.history.parts()["allocation_history"])

    def close(self) -> None:
        self._attachment.close()


def link_to(source: object) -> Link:
    if source is None:
        return _Here()
    if not is_pid(source):
        raise InvalidArgumentError(
            f"source= takes a published process's pid, not {briefly(source)}. A file opens with load_snapshot()."
        )
    return _Attached(source)
