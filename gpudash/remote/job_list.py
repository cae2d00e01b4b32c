"""This user's published processes, followed as they come and go."""

import statistics
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from gpudash.analysis import ranks
from gpudash.histories.store import HistoryStore
from gpudash.model import clock
from gpudash.model.gpu import Device, Memory, Telemetry
from gpudash.model.job import Job
from gpudash.model.settings import Value
from gpudash.sources import sockets
from gpudash.sources.published import PublishedSource

_FIRST_FRAME_SECONDS = 3.0


def _total(values: Iterable[Any]) -> int | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _memory(parts: dict[str, Any], gpu: Device) -> Memory:
    """Gives a job's memory on one GPU. It counts only the OOMs that reached Python, where the job tells them apart."""
    memory: Memory = parts.get(f"memory/{gpu.key}", Memory())
    return replace(memory, oom_count=parts.get(f"ooms/{gpu.key}", memory.oom_count))


def _measured(job: Job, history: HistoryStore) -> Job:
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
    return replace(
        job,
        gpus=tuple(gpu.index if gpu.nvml_index is None else gpu.nvml_index for gpu in used),
        throttle_reasons=tuple(sorted({reason for reasons in throttles for reason in reasons})),
        missing={name: reason for name, value in figures.items() if value is None},
        **figures,
    )


def _settings(history: HistoryStore) -> dict[str, Value]:
    settings = (part for name, part in history.parts().items() if name.startswith("setting/"))
    return {setting.key: setting.value for setting in settings if setting.value is not None}


class JobList:
    """This user's published processes. Attached to all of them, so that any can still be opened after it has died."""

    def __init__(self, *, briefly: bool = False) -> None:
        self._briefly = briefly
        self.sources: dict[int, PublishedSource] = {}

    def scan(self) -> None:
        for pid in sockets.listed_pids():
            known = self.sources.get(pid)
            if (known is None or (known.ending and not known.is_unreadable)) and (connection := sockets.connect(pid)):
                self.sources[pid] = PublishedSource(pid, connection, briefly=self._briefly)

    def wait_for_all(self) -> None:
        deadline = clock.now() + _FIRST_FRAME_SECONDS
        for source in self.sources.values():
            source.wait_for_history(max(0.0, deadline - clock.now()))

    def forget_ended(self, but: Iterable[int]) -> None:
        """A rank that has ended stays while its run goes on or is kept, unless a restart has taken its place."""
        kept = {*but, *(pid for pid, each in self.sources.items() if each.is_unreadable)}
        wanted = [each.job for pid, each in self.sources.items() if each.job and (pid in kept or not each.ending)]
        for pid, each in list(self.sources.items()):
            if each.ending and pid not in kept:
                group, rank = (each.job.group, each.job.rank) if each.job else (None, None)
                ranks_of_its_run = {job.rank for job in wanted if group and job.group == group}
                if not ranks_of_its_run or rank in ranks_of_its_run:
                    del self.sources[pid]

    def jobs(self) -> list[Job]:
        found = {pid: (each.job, each) for pid, each in self.sources.items() if each.job}
        measured = [
            _measured(replace(job, pid=pid, ended=bool(each.ending)), each.history)
            for pid, (job, each) in found.items()
        ]
        return ranks.compare(measured, {pid: _settings(each.history) for pid, (_, each) in found.items()})

    def close(self) -> None:
        for source in self.sources.values():
            source.close()
