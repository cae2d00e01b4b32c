"""This user's published processes, followed as they come and go."""

import contextlib
from dataclasses import replace

import psutil

from gpudash.analysis import job_figures, ranks
from gpudash.analysis.ranks import RankEvidence
from gpudash.files import stores
from gpudash.files.stores import Store
from gpudash.model import clock
from gpudash.model.job import Job
from gpudash.model.settings import Value
from gpudash.model.steps import is_running
from gpudash.sources import saved_job, sockets
from gpudash.sources.published import FIRST_FRAME_SECONDS, PublishedSource
from gpudash.sources.saved_job import SavedJob

JobSource = PublishedSource | SavedJob

MOST_ENDED = 16
_SAVED = "job"


def _is_stepping(source: JobSource) -> bool:
    status = source.history.part("steps")
    return bool(status and is_running(status, source.history.clock()) and source.is_answering and not source.ending)


def _evidence(job: Job, source: JobSource) -> RankEvidence[Job]:
    history = source.history
    parts = history.parts()
    used = job_figures.used_gpus(parts)
    loads = [load for gpu in used for load in history.recent(f"{gpu.key}/utilization_percent", sockets.BRIEF_SECONDS)]
    why_absent = "it has ended" if source.ending else None if source.is_answering else "it is not answering"
    is_stepping = _is_stepping(source)
    measured = replace(
        job,
        pid=source.pid,
        ended=bool(source.ending),
        ending=source.failure,
        is_answering=source.is_answering,
        step_seconds=parts["steps"].step_seconds if is_stepping else None,
        costs=() if why_absent else parts.get("costs", ()),
        **job_figures.of_parts(parts, loads, why_absent),
    )
    return RankEvidence(
        measured, job_figures.setting_values(parts), parts.get("time_breakdown") if is_stepping else None
    )


def _has_snapshots(source: JobSource, keys: set[str]) -> bool:
    return bool(stores.keys_of(keys, source.history.source_id, "snapshot"))


class JobList:
    """This user's published processes. It attaches to all of them, so that any can still be opened after it has died.

    `store` has the jobs' snapshots. Jobs that have ended are saved there too, for the next list that is made on it.
    """

    def __init__(self, store: Store | None = None, *, briefly: bool = False) -> None:
        self._briefly = briefly
        self._store = {} if store is None else store
        self._saved: dict[str, bool] = {}
        """For each source's id, whether it had ended when it was saved."""
        self.sources: dict[int, JobSource] = {}
        self._successors: dict[int, PublishedSource] = {}
        """New connections to pids that are on the list. Each takes its place once it has said who it is."""
        for source_id, _, kind in (key.partition("_") for key in list(self._store)):
            if kind == _SAVED:
                with contextlib.suppress(KeyError):  # another page has just dismissed it
                    restored = SavedJob(source_id, self._store[f"{source_id}_{_SAVED}"])
                    self.sources[restored.pid], self._saved[source_id] = restored, True

    def scan(self) -> None:
        for pid in sockets.listed_pids():
            known = self.sources.get(pid)
            is_wanted = known is None or (known.ending and not known.is_unreadable)
            if is_wanted and pid not in self._successors and (connection := sockets.connect(pid)):
                source = PublishedSource(pid, connection, briefly=self._briefly)
                (self._successors if known and known.job else self.sources)[pid] = source
        self._admit_successors()

    def _admit_successors(self) -> None:
        for pid, new in list(self._successors.items()):
            old = self.sources.get(pid)
            if new.job:
                self.sources[pid] = self._successors.pop(pid)
                if old:
                    self._hand_over(old, new)
            elif new.ending:
                del self._successors[pid]
            if isinstance(old, SavedJob):
                old.note_whether_stopped(is_stopped=pid in self._successors)

    def _hand_over(self, old: JobSource, new: JobSource) -> None:
        """Gives the snapshots of a process that has called `exec` to its new program, and forgets the old one."""
        old_id, new_id = old.history.source_id, new.history.source_id
        self._saved.pop(old_id, None)
        if old_id != new_id:
            with contextlib.suppress(psutil.Error, KeyError):
                is_same_process = psutil.Process(new.pid).create_time() < old.history.clock()
                for key in stores.keys_of(self._store, old_id, "snapshot") if is_same_process else ():
                    self._store[key.replace(old_id, new_id, 1)] = self._store[key]
            stores.forget(self._store, old_id)

    def wait_for_all(self) -> None:
        deadline = clock.now() + FIRST_FRAME_SECONDS
        for source in [*self.sources.values(), *self._successors.values()]:
            if isinstance(source, PublishedSource):
                source.wait_for_history(max(0.0, deadline - clock.now()))
        self._admit_successors()

    def save(self) -> None:
        """Saves each job that has ended, and each that has snapshots, in case it ends while no page is open."""
        keys = set(self._store)
        for source in list(self.sources.values()):
            source_id, has_ended = source.history.source_id, bool(source.ending)
            key, was_saved_as_ended = f"{source_id}_{_SAVED}", self._saved.get(source_id)
            if was_saved_as_ended and has_ended and key not in keys:  # another page has dismissed it
                del self.sources[source.pid]
            is_due = source.job and was_saved_as_ended != has_ended and (has_ended or _has_snapshots(source, keys))
            if is_due and isinstance(source, PublishedSource):
                self._store[key] = saved_job.to_bytes(source)
                self._saved[source_id] = has_ended

    def forget(self, pid: int) -> None:
        stores.forget(self._store, self.sources.pop(pid).history.source_id)

    def forget_excess(self, but: int | None) -> None:
        """Keeps to the bound on ended jobs. The first to go are those that ended well and have no snapshots."""
        ended = [each for each in self.sources.values() if each.ending and not each.is_unreadable]
        if len(ended) > MOST_ENDED:
            keys = set(self._store)
            ended.sort(
                key=lambda each: (
                    each.pid == but,
                    _has_snapshots(each, keys),
                    bool(each.failure or "oom" in each.history.parts()),
                    each.history.clock(),
                )
            )
            for each in ended[:-MOST_ENDED]:
                self.forget(each.pid)

    def jobs(self) -> list[Job]:
        found = [(each.job, each) for each in self.sources.values() if each.job]
        defaults: dict[str, Value] = {}
        for _, each in found:
            defaults |= job_figures.setting_defaults(each.history.parts())
        return ranks.compare([_evidence(job, each) for job, each in found], defaults)

    def silent_pids(self) -> list[int]:
        """Lists the processes that are published and have not said who they are."""
        return [pid for pid, each in self.sources.items() if not each.job and not each.ending]

    def close(self) -> None:
        for source in [*self.sources.values(), *self._successors.values()]:
            source.close()
