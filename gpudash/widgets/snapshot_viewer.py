"""Keeps the snapshots that a dashboard's pages explore, so that they outlast a reload and the process they are of."""

import threading
import time
from typing import TYPE_CHECKING, Any, NamedTuple

from gpudash.commands.source import Source, SourceWrapper
from gpudash.commands.table import Command, GetOomSnapshot, GetSnapshotPage, SaveSnapshot, TakeSnapshot
from gpudash.model.errors import UnavailableError
from gpudash.model.updates import Cursor, Update

if TYPE_CHECKING:
    from gpudash.analysis.snapshot.contents import Contents

_PROCESSES_KEPT = 4


class _LastTwo(NamedTuple):
    """The latest snapshot of one process, and the one before it."""

    latest: "Contents"
    earlier: "Contents | None"


class SnapshotViewer(SourceWrapper):
    """Wraps a source so that its snapshots reach a page as page data, and can be fetched again or saved."""

    def __init__(self, inner: Source, opened: "Contents | None" = None) -> None:
        super().__init__(inner)
        self._lock = threading.Lock()
        self._timeline = ""
        """Tells apart the processes that a page can switch between."""
        self._kept: dict[str, _LastTwo] = {}
        self._count = 0
        if opened:
            self._kept[self.update_since(None).timeline] = _LastTwo(opened, None)

    def update_since(self, cursor: Cursor | None) -> Update:
        update = self.inner.update_since(cursor)
        self._timeline = update.timeline
        return update

    def run(self, command: Command[Any]) -> Any:
        match command:
            case TakeSnapshot() | GetOomSnapshot():
                return self._page_data(self._take(command))
            case GetSnapshotPage():
                return self._page_data(self._kept.get(self._timeline))
            case SaveSnapshot():
                return self._save(command.name, command.format)
        return self.inner.run(command)

    def _take(self, command: Command[bytes]) -> _LastTwo:
        from gpudash.analysis.snapshot.contents import taken_by  # noqa: PLC0415 - watching alone needs no numpy

        with self._lock:
            timeline = self._timeline
            when = "at the OOM" if isinstance(command, GetOomSnapshot) else time.strftime("%H:%M:%S")
            name = f"Snapshot {self._count + 1}, {when}"
            latest = taken_by(lambda: self.inner.run(command), name)
            self._count += 1
            before = self._kept.pop(timeline, None)
            self._kept[timeline] = kept = _LastTwo(latest, before.latest if before else None)
            if len(self._kept) > _PROCESSES_KEPT:
                del self._kept[next(iter(self._kept))]
            return kept

    @staticmethod
    def _page_data(kept: _LastTwo | None) -> bytes | None:
        if kept is None:
            return None
        from gpudash.analysis.snapshot import page_data  # noqa: PLC0415

        return page_data.pack(*kept)

    def _save(self, name: str, file_format: str) -> bytes:
        from gpudash.analysis.snapshot.unparse import to_pickle  # noqa: PLC0415
        from gpudash.widgets import offline  # noqa: PLC0415

        kept = self._kept.get(self._timeline)
        if kept is None or kept.latest.name != name:
            raise UnavailableError("Another page has replaced this snapshot. Take a new one.")
        return to_pickle(kept.latest.tables) if file_format == "pickle" else offline.snapshot_page(*kept)

    def close(self) -> None:
        self._kept.clear()
        self.inner.close()
