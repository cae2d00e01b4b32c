"""This user's published processes, followed as they come and go."""

import contextlib
import statistics
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import psutil

from gpudash.analysis import ranks
from gpudash.files import stores
from gpudash.files.stores import Store
from gpudash.model import clock
from gpudash.model.gpu import Device, Memory, Telemetry, device_label
from gpudash.model.job import Job
from gpudash.model.settings import Setting
from gpudash.sources import saved_job, sockets
from gpudash.sources.published import FIRST_FRAME_SECONDS, PublishedSource
from gpudash.sources.saved_job import SavedJob

JobSource = PublishedSource | SavedJob

MOST_ENDED = 16
_SAVED = "job"


def _total(values: Iterable[Any]) -> int | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _memory(parts: dict[str, Any], gpu: Device) -> Memory:
    """Gives a job's memory on one GPU. It counts only the OOMs that reached Python, where the job tells them apart."""
    memory: Memory = parts.get(f"memory/{gpu.key}", Memory())
    return replace(memory, oom_count=parts.get(f"ooms/{gpu.key}", memory.oom_count))


def _is_stepping(source: JobSource) -> bool:
    status = source.history.part("steps")
    is_recent = status and source.history.clock() - status.end_time < sockets.BRIEF_SECONDS + 3 * status.step_seconds
    return bool(is_recent and source.is_answering and not source.ending)


def _measured(job: Job, source: JobSource) -> Job:
    history = source.history
    parts = history.parts()
    used = [gpu for gpu in parts.get("devices", []) if _memory(parts, gpu).peak_reserved_bytes]
    memories = [_memory(parts, gpu) for gpu in used]
    loads = [load for gpu in used for load in history.recent(f"{gpu.key}/utilization_percent", sockets.BRIEF_SECONDS)]
    throttles = (parts.get(f"telemetry/{gpu.key}", Telemetry()).throttle_reasons or () for gpu in used)
    figures: dict[str, Any] = {
        name: _total(getattr(memory, name) for memory in memories)
        for name in ("allocated_bytes", "reserved_bytes", "oom_count")
    }
    figures["utilization_percent"] = round(statistics.fmean(loads)) if loads else None
    reason = "the driver or the allocator does not report it" if used else "it has not allocated on a GPU"
    throttled = tuple(sorted({reason for reasons in throttles for reason in reasons}))
    if is_gone := source.ending or not source.is_answering:
        figures |= dict.fromkeys(("allocated_bytes", "reserved_bytes", "utilization_percent"))
        reason = "it has ended" if source.ending else "it is not answering"
    return replace(
        job,
        pid=source.pid,
        ended=bool(source.ending),
        ending=source.failure,
        is_answering=source.is_answering,
        step_seconds=parts["steps"].step_seconds if _is_stepping(source) else None,
        costs=() if is_gone else parts.get("costs", ()),
        gpu_labels=tuple(map(device_label, used)),
        gpus=tuple(gpu.index if gpu.nvml_index is None else gpu.nvml_index for gpu in used),
        throttle_reasons=() if is_gone else throttled,
        missing={name: reason for name, value in figures.items() if value is None},
        **figures,
    )


def _settings(source: JobSource) -> list[Setting]:
    return [part for name, part in source.history.parts().items() if name.startswith("setting/")]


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
        settings = {each.pid: _settings(each) for _, each in found}
        values = {
            pid: {each.key: each.value for each in listed if each.value is not None} for pid, listed in settings.items()
        }
        defaults = {each.key: each.default for listed in settings.values() for each in listed}
        times = {each.pid: each.history.part("time_breakdown") for _, each in found if _is_stepping(each)}
        return ranks.compare([_measured(job, each) for job, each in found], values, defaults, times)

    def silent_pids(self) -> list[int]:
        """Lists the processes that are published and have not said who they are."""
        return [pid for pid, each in self.sources.items() if not each.job and not each.ending]

    def close(self) -> None:
        for source in [*self.sources.values(), *self._successors.values()]:
            source.close()
