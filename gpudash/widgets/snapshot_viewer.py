"""Keeps the snapshots that a dashboard's pages explore, so that they outlast a reload and the process they are of."""

import contextlib
import functools
import threading
import time
from typing import TYPE_CHECKING, Any, NamedTuple

from gpudash.commands.source import AddedPart, Source, SourceWrapper
from gpudash.commands.table import (
    Command,
    GetKeptHistory,
    GetOomSnapshot,
    GetSnapshotPage,
    GetWhatIf,
    RemoveSnapshot,
    SaveSnapshot,
    TakeSnapshot,
)
from gpudash.files import stores
from gpudash.files.stores import Store
from gpudash.model.errors import UnavailableError
from gpudash.model.result import to_json
from gpudash.model.updates import Cursor, Update

if TYPE_CHECKING:
    from gpudash.analysis.snapshot.contents import Contents

MOST_SNAPSHOTS = 12
"""Of one process. A further one is refused, since dropping the oldest could cost a baseline or a history."""


class _Kept(NamedTuple):
    """What is known of a kept snapshot without reading it. All of it is in its key, and they sort by time."""

    milliseconds: int
    number: int
    is_of_oom: bool
    has_history: bool
    source_id: str

    @classmethod
    def of_key(cls, key: str) -> "_Kept":
        source_id, _, milliseconds, number, is_of_oom, has_history = key.split("_")
        return cls(int(milliseconds), int(number), is_of_oom == "1", has_history == "1", source_id)

    @property
    def key(self) -> str:
        return f"{self.source_id}_snapshot_{self.milliseconds}_{self.number}_{self.is_of_oom:d}_{self.has_history:d}"

    @property
    def name(self) -> str:
        when = time.strftime("%H:%M:%S", time.localtime(self.milliseconds / 1000))
        return f"Snapshot {self.number}, {'at the OOM of ' * self.is_of_oom}{when}"


class SnapshotViewer(SourceWrapper):
    """Wraps a source so that its snapshots are kept in a list, and reach a page as page data or as files.

    With `opened`, it shows that one snapshot and has no list.
    """

    def __init__(self, inner: Source, opened: "Contents | None" = None, store: Store | None = None) -> None:
        super().__init__(inner)
        self._opened = opened
        self._store = {} if store is None else store
        self._lock = threading.Lock()
        self._source_id = ""
        self._last_numbers: dict[str, int] = {}
        self._part = AddedPart("snapshots")
        self._contents = functools.lru_cache(2)(self._read)

    def _list(self, source_id: str) -> list[_Kept]:
        return sorted(map(_Kept.of_key, stores.keys_of(self._store, source_id, "snapshot")))

    def update_since(self, cursor: Cursor | None) -> Update:
        update = self.inner.update_since(cursor)
        self._source_id = update.source_id
        items = [{"name": each.name, "has_history": each.has_history} for each in self._list(update.source_id)]
        return self._part.added_to(update, cursor, {"items": items, "most": MOST_SNAPSHOTS})

    def run(self, command: Command[Any]) -> Any:
        source_id = command.source_id or self._source_id
        match command:
            case TakeSnapshot() | GetOomSnapshot() | GetKeptHistory():
                return self._packed(source_id, self._take(source_id, command).name, None)
            case GetSnapshotPage():
                return self._packed(source_id, command.name, command.against)
            case GetWhatIf():
                return self._what_if(source_id, command)
            case SaveSnapshot():
                return self._file(source_id, command)
            case RemoveSnapshot():
                with contextlib.suppress(KeyError):
                    del self._store[self._named(self._list(source_id), command.name).key]
                return self._contents.cache_clear()
        return self.inner.run(command)

    def _take(self, source_id: str, command: TakeSnapshot | GetOomSnapshot | GetKeptHistory) -> _Kept:
        from gpudash.analysis.snapshot.contents import taken_by  # noqa: PLC0415 - watching alone needs no numpy

        with self._lock:
            listed = self._list(source_id)
            earlier_time = None if isinstance(command, TakeSnapshot) else command.time
            milliseconds = round(1000 * (earlier_time or time.time()))
            if earlier_time and (same := next((each for each in listed if each.milliseconds == milliseconds), None)):
                return same
            if len(listed) >= MOST_SNAPSHOTS:
                raise UnavailableError(f"This process has {MOST_SNAPSHOTS} snapshots, which is the limit. Remove one.")
            contents = taken_by(lambda: self.inner.run(command), "")
            number = 1 + max([self._last_numbers.get(source_id, 0), *(each.number for each in listed)])
            has_history = any(not found.history.why_no_history for found in contents.devices.values())
            kept = _Kept(milliseconds, number, isinstance(command, GetOomSnapshot), has_history, source_id)
            self._store[kept.key], self._last_numbers[source_id] = contents.tables.pack(), number
            return kept

    def _read(self, kept: _Kept) -> "Contents":
        from gpudash.analysis.snapshot.contents import Contents  # noqa: PLC0415
        from gpudash.analysis.snapshot.tables import Tables  # noqa: PLC0415

        if (packed := self._store.get(kept.key)) is None:
            raise UnavailableError(f"{kept.name} has been removed.")
        return Contents(Tables.unpack(packed), kept.name, is_taken=True)

    @staticmethod
    def _named(listed: list[_Kept], name: str) -> _Kept:
        if found := next((each for each in listed if each.name == name), None):
            return found
        raise UnavailableError("That snapshot has been removed, perhaps on another page.")

    def _pair(
        self, source_id: str, name: str | None, against: str | None
    ) -> tuple["Contents", "Contents | None", bool]:
        """Gives a snapshot, the one to compare it with, and whether that one is the later."""
        if self._opened:
            return self._opened, None, False
        listed = self._list(source_id)
        shown = self._named(listed, name) if name else listed[-1]
        place = listed.index(shown)
        neighbours = [*listed[:place][-1:], *listed[place + 1 :]]
        other = self._named(listed, against) if against else next(iter(neighbours), None)
        return self._contents(shown), other and self._contents(other), bool(other and other > shown)

    def _packed(self, source_id: str, name: str | None, against: str | None) -> bytes | None:
        if not (name or self._opened or self._list(source_id)):
            return None
        from gpudash.analysis.snapshot import page_data  # noqa: PLC0415

        shown, other, is_later = self._pair(source_id, name, against)
        return page_data.pack(shown, other, other_is_later=is_later)

    def _what_if(self, source_id: str, command: GetWhatIf) -> bytes:
        from gpudash.widgets import what_if_page  # noqa: PLC0415

        contents = self._opened or self._contents(self._named(self._list(source_id), command.name))
        return to_json(what_if_page.of_device(contents, command.cuda_index, command.total_bytes))

    def _file(self, source_id: str, command: SaveSnapshot) -> bytes:
        from gpudash.analysis.snapshot.unparse import to_pickle  # noqa: PLC0415
        from gpudash.widgets import offline  # noqa: PLC0415

        shown, other, is_later = self._pair(source_id, command.name, command.against)
        if command.format == "pickle":
            return to_pickle(shown.tables)
        return offline.snapshot_page(shown, other, other_is_later=is_later)

    def close(self) -> None:
        self._contents.cache_clear()
        self._store, self._opened = {}, None
        self.inner.close()
