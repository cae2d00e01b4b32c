"""A source that lists published processes, and shows the one that the page opens."""

import contextlib
import os
from typing import Any

from gpudash.commands.source import AddedPart, Source
from gpudash.commands.table import Command, DismissJob, ListJobs, NoteViewer, OpenJob
from gpudash.files.stores import Store
from gpudash.model import clock
from gpudash.model.errors import GpudashError, UnavailableError, UnknownJobError, briefly
from gpudash.model.job import NOT_ANSWERING, Job
from gpudash.model.updates import PARTS_ONLY, Cursor, Update
from gpudash.remote.job_list import MOST_ENDED, JobList, JobSource
from gpudash.sampling import lifecycle
from gpudash.sources.published import attach

_SCAN_SECONDS = 1.0


def _unannounced(pid: int) -> Job:
    """Gives the row for a job that was already stopped when the list first reached it."""
    return Job(pid=pid, command="(unknown)", is_answering=False, oddities=(NOT_ANSWERING,))


class JobPicker:
    """A source that shows one of several processes.

    With a `home` source it lists every process. With only a pid it lists the ranks of that run.
    """

    def __init__(self, *, home: Source | None = None, pid: int | None = None, store: Store | None = None) -> None:
        self._home = home
        self._job_list = JobList(store)
        self._opened: JobSource | None = None
        self._listing: dict[str, Any] = {}
        self._listed_at = -_SCAN_SECONDS
        self._part = AddedPart("jobs")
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
        opened, note, job_list = self._opened, None, self._job_list
        try:
            lists_others = self._home or (opened and opened.job and opened.job.group)
            if not self._is_closed:  # closing cuts the connections, which would pass for the jobs' ends
                if lists_others:
                    job_list.scan()
                job_list.save()
        except GpudashError as error:
            note = str(error)
        if not self._listing:  # a served page decides from the first list which job to open
            job_list.wait_for_all()
        latest = job_list.sources.get(opened.pid) if opened else None
        if opened and not latest and self._home:  # another page has dismissed it
            opened = self._opened = None
        if latest and latest.job:  # the same process may have stopped gpudash and published again
            opened = self._opened = latest
        job_list.forget_excess(but=opened.pid if opened else None)
        jobs = job_list.jobs()
        if self._home:
            jobs += [_unannounced(pid) for pid in job_list.silent_pids() if not job_list.sources[pid].is_answering]
            jobs = [job for job in jobs if job.pid != os.getpid()]
        elif opened and opened.job:
            jobs = [job for job in jobs if job.pid == opened.pid or (job.group and job.group == opened.job.group)]
        about = {"opened": opened and opened.pid, "has_home": self._home is not None, "most_ended": MOST_ENDED}
        return {"items": jobs, "note": note, **about}

    def _list_if_due(self, *, is_urgent: bool = False) -> None:
        if is_urgent or clock.now() - self._listed_at >= _SCAN_SECONDS:
            self._listing, self._listed_at = self._list(), clock.now()

    def update_since(self, cursor: Cursor | None) -> Update:
        update = self._shown.update_since(cursor)
        # Listing saves the jobs that have ended, and a page that is told of an end may be reloaded at once.
        tells_of_end = getattr(update.parts.get("origin"), "state", None) == "ended"
        if cursor is not PARTS_ONLY:
            self._list_if_due(is_urgent=tells_of_end)
        return self._part.added_to(update, cursor, self._listing)

    def run(self, command: Command[Any]) -> Any:
        match command:
            case OpenJob(pid=pid):
                return self._open(pid)
            case ListJobs():
                return self._list_if_due()
            case DismissJob(pid=pid):
                return self._dismiss(pid)
            case NoteViewer():  # the list shows what each job is spending, so the page is watching them all
                for source in filter(None, [self._home, *self._job_list.sources.values()]):
                    with contextlib.suppress(GpudashError):
                        source.run(command)
                return None
        shown = self._shown
        if command.source_id not in (None, shown.update_since(PARTS_ONLY).source_id):
            raise UnavailableError("Nothing was done: that was meant for a process that is no longer shown.")
        return shown.run(command)

    def _open(self, pid: int | None) -> None:
        found = None if pid is None else self._job_list.sources.get(pid)
        if (pid is None and not self._home) or (pid is not None and not found):
            raise UnknownJobError(f"Process {briefly(pid)} is not on the list.")
        if found and not found.job:
            raise UnavailableError(f"Process {pid} is not answering. It may be stopped, or holding the GIL.")
        self._opened, self._listed_at = found, -_SCAN_SECONDS

    def _dismiss(self, pid: int) -> None:
        found = self._job_list.sources.get(pid)
        if not (found and found.ending):
            raise UnknownJobError(f"Process {pid} is not among the jobs that have ended.")
        if found is self._opened:
            if not self._home:
                raise UnavailableError("Open another rank before you dismiss this one.")
            self._opened = None
        self._job_list.forget(pid)
        self._listed_at = -_SCAN_SECONDS

    def _stop_listing(self) -> None:
        self._is_closed = True
        self._job_list.close()

    def close(self) -> None:
        lifecycle.release(self)
        self._stop_listing()
        if self._home:
            self._home.close()
