"""A source that lists published processes, and shows the one that the page opens."""

import os
from dataclasses import replace
from typing import Any

from gpudash.commands.source import Source
from gpudash.commands.table import Command, OpenJob
from gpudash.model import clock
from gpudash.model.errors import GpudashError, UnknownJobError, briefly
from gpudash.model.updates import Cursor, Update
from gpudash.remote.job_list import JobList
from gpudash.sampling import lifecycle
from gpudash.sources.published import PublishedSource, attach

_SCAN_SECONDS = 1.0


class JobPicker:
    """A source that shows one of several processes.

    With a `home` source it lists every process. With only a pid it lists the ranks of that run.
    """

    def __init__(self, *, home: Source | None = None, pid: int | None = None) -> None:
        self._home = home
        self._job_list = JobList()
        self._opened: PublishedSource | None = None
        self._listing: dict[str, Any] = {}
        self._listed_at = -_SCAN_SECONDS
        self._last_cursor: Cursor | None = None
        self._is_closed = False
        if pid is not None:
            self._opened = self._job_list.sources[pid] = attach(pid)
        lifecycle.call_on_stop(self, self._stop_listing)

    @property
    def _shown(self) -> Source:
        shown = self._opened or self._home
        assert shown is not None
        return shown

    def _list(self) -> dict[str, Any]:
        opened, note = self._opened, None
        try:
            lists_others = self._home or (opened and opened.job and opened.job.group)
            if lists_others and not self._is_closed:
                self._job_list.scan()
        except GpudashError as error:
            note = str(error)
        latest = self._job_list.sources.get(opened.pid) if opened else None
        if latest and latest.job:  # the same process may have stopped gpudash and published again
            opened = self._opened = latest
        self._job_list.forget_ended(but=[opened.pid] if opened else [])
        jobs = self._job_list.jobs()
        if self._home:
            jobs = [job for job in jobs if job.pid != os.getpid()]
        elif opened and opened.job:
            jobs = [job for job in jobs if job.pid == opened.pid or (job.group and job.group == opened.job.group)]
        return {"items": jobs, "note": note, "opened": opened and opened.pid, "has_home": self._home is not None}

    def update_since(self, cursor: Cursor | None) -> Update:
        before = self._listing
        if clock.now() - self._listed_at >= _SCAN_SECONDS:
            self._listing, self._listed_at = self._list(), clock.now()
        update = self._shown.update_since(cursor)
        is_known = self._listing == before and cursor == self._last_cursor and update.after > 0
        self._last_cursor = update.cursor
        return update if is_known else replace(update, parts={**update.parts, "jobs": self._listing})

    def run(self, command: Command[Any]) -> Any:
        return self._open(command.pid) if isinstance(command, OpenJob) else self._shown.run(command)

    def _open(self, pid: int | None) -> None:
        if pid is None and self._home:
            self._opened = None
        elif pid is not None and (found := self._job_list.sources.get(pid)) and found.job:
            self._opened = found
        else:
            raise UnknownJobError(f"Process {briefly(pid)} is not on the list.")
        self._listed_at = -_SCAN_SECONDS

    def _stop_listing(self) -> None:
        self._is_closed = True
        self._job_list.close()

    def close(self) -> None:
        lifecycle.release(self)
        self._stop_listing()
        if self._home:
            self._home.close()
