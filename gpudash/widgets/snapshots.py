"""Keeps the snapshots that a dashboard's pages explore, so that they outlast a reload and the process they are of."""

import threading
import time
from typing import TYPE_CHECKING, NamedTuple

from gpudash.model.errors import InvalidArgumentError, UnavailableError, briefly
from gpudash.model.feed import Command, Cursor, Source, Update

if TYPE_CHECKING:
    from gpudash.analysis.snapshot.contents import Contents

_PROCESSES_KEPT = 4


class _Kept(NamedTuple):
    latest: "Contents"
    earlier: "Contents | None"


class SnapshotViewer:
    """Turns a source's `snapshot` into a scene, and adds `scene`, which repeats the last, and `save_snapshot`."""

    def __init__(self, source: Source, opened: "Contents | None" = None) -> None:
        self._source = source
        self._lock = threading.Lock()
        self._timeline = ""
        """Tells apart the processes that a page can switch between."""
        self._kept: dict[str, _Kept] = {}
        self._count = 0
        if opened:
            self._kept[self.update_since(None).timeline] = _Kept(opened, None)

    def update_since(self, cursor: Cursor | None) -> Update:
        update = self._source.update_since(cursor)
        self._timeline = update.timeline
        return update

    def run(self, command: Command) -> bytes | None:
        match command.get("do"):
            case "snapshot" | "oom_snapshot":
                return self._scene(self._take(command))
            case "scene":
                return self._scene(self._kept.get(self._timeline))
            case "save_snapshot":
                return self._save(command.get("name"), command.get("format"))
        return self._source.run(command)

    def _take(self, command: Command) -> _Kept:
        from gpudash.analysis.snapshot.contents import taken_by  # noqa: PLC0415 - watching alone needs no numpy

        with self._lock:
            timeline = self._timeline
            when = "at the OOM" if command["do"] == "oom_snapshot" else time.strftime("%H:%M:%S")
            name = f"Snapshot {self._count + 1}, {when}"
            latest = taken_by(lambda: self._source.run(command), name)
            self._count += 1
            before = self._kept.pop(timeline, None)
            self._kept[timeline] = kept = _Kept(latest, before.latest if before else None)
            if len(self._kept) > _PROCESSES_KEPT:
                del self._kept[next(iter(self._kept))]
            return kept

    @staticmethod
    def _scene(kept: _Kept | None) -> bytes | None:
        if kept is None:
            return None
        from gpudash.analysis.snapshot import scene  # noqa: PLC0415

        return scene.pack(*kept)

    def _save(self, name: object, file_format: object) -> bytes:
        from gpudash.analysis.snapshot.unparse import to_pickle  # noqa: PLC0415
        from gpudash.widgets import offline  # noqa: PLC0415

        kept = self._kept.get(self._timeline)
        if kept is None or kept.latest.name != name:
            raise UnavailableError("Another page has replaced this snapshot. Take a new one.")
        if file_format not in ("pickle", "html"):
            raise InvalidArgumentError(f"A snapshot is saved as pickle or html, not {briefly(file_format)}.")
        return to_pickle(kept.latest.tables) if file_format == "pickle" else offline.snapshot_page(*kept)

    def close(self) -> None:
        self._kept.clear()
        self._source.close()
