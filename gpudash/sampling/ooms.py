"""Notes the state at an OOM while the user's thread waits, and explains it afterwards."""

import threading
from collections import Counter
from typing import TYPE_CHECKING

from gpudash.analysis import breakdown
from gpudash.analysis.oom import messages
from gpudash.backend import devices, telemetry
from gpudash.backend.python import exceptions
from gpudash.backend.settings import allocator_options
from gpudash.backend.torch import allocator, memory, torch_access
from gpudash.backend.torch.allocation_history import DEFAULT_ENTRIES, allocation_history
from gpudash.backend.torch.custom_pools import custom_pools
from gpudash.backend.torch.oom_observer import observer
from gpudash.histories.store import HistoryStore
from gpudash.model import clock, failures, forks
from gpudash.model.gpu import Telemetry
from gpudash.model.oom import OomDiagnosis
from gpudash.model.pacer import Pacer
from gpudash.model.snapshot import Frame

if TYPE_CHECKING:  # it is imported at the first OOM, since watching alone needs no numpy
    from gpudash.evidence.incident import Incident, OomSnapshot

_MOST_STACKS, _MOST_REMEMBERED = 256, 16
_REPEAT_SECONDS = 0.5
_TOO_MANY = "so many OOMs came in a row that this one got no snapshot"


class LastOom:
    """The last OOM that was raised in this process. It outlives the sampler that noted it."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock, self._searching = threading.RLock(), threading.RLock()
        self.incident: Incident | None = None
        self.why_unexplained: str | None = None
        self.snapshot: OomSnapshot | None = None
        """That of the last OOM that got one."""
        self._alive: list[tuple[exceptions.ErrorReference, Incident]] = []
        """The first few errors that something still has, as a pool's futures do, which may be raised again."""
        self._older_error, self._failures_counted = exceptions.weak_reference(None), 0

    def note(self, incident: "Incident | str") -> None:
        """Takes the OOM, or why it could not be looked at. Any error that is stored by now is an older one."""
        self.incident, self.why_unexplained = (None, incident) if isinstance(incident, str) else (incident, None)
        self._older_error = exceptions.weak_reference(exceptions.last_uncaught())
        self.note_count()

    def remember(self, error: BaseException, incident: "Incident") -> None:
        alive = [each for each in self._alive if each[0]() is not None]
        self._alive = [*alive, (exceptions.weak_reference(error), incident)][:_MOST_REMEMBERED]

    def return_to(self, error: BaseException | None) -> None:
        """Makes an earlier OOM the last one, since its error has been raised again."""
        incident = next((incident for reference, incident in self._alive if reference() is error), None)
        if error is not None and incident and not self.is_of(error):
            incident.refer_to(error)
            self.note(incident)

    def note_count(self) -> None:
        """Notes how many allocations have failed so far, so that `is_outdated` can tell of any that nothing saw."""
        self._failures_counted = self._failures_so_far()

    def _failures_so_far(self) -> int:
        stats = memory.stats_of(self.incident.request.device) if self.incident else ""
        return 0 if isinstance(stats, str) else int(stats["num_ooms"])

    @property
    def is_outdated(self) -> bool:
        return self._failures_so_far() > self._failures_counted

    def uncaught_error(self) -> BaseException | None:
        """Gives the OOM that has reached the top of a cell or a script since the last one was noted, if any."""
        stored = exceptions.last_uncaught()
        return None if stored is self._older_error() else oom_among(stored)

    def adopt(self, error: BaseException | None) -> None:
        """Reads an OOM from its error, unless it is the one that was noted."""
        if error is None or self.is_of(error):
            return
        from gpudash.evidence.incident import from_error  # noqa: PLC0415

        if found := from_error(error):
            self.note(found)

    def is_of(self, error: BaseException) -> bool:
        return self.incident is not None and self.incident.is_of(error)

    def report(self, *, with_search: bool = False) -> OomDiagnosis | None:
        if (incident := self.incident) is None:
            return None
        if with_search:
            self.report()
            with self._searching:  # the sampler must not wait for a search
                incident.search()
        with self._lock:
            report = incident.report()
            self.snapshot = incident.snapshot or self.snapshot
            return report


def oom_among(error: BaseException | None) -> BaseException | None:
    """Gives the allocator's OOM if that is this error, or led to it."""
    if error is None or not torch_access.cuda_started():
        return None
    found = [each for each in exceptions.chain_of([error]) if messages.is_allocators(exceptions.message_of(each))]
    noted = (each for each in found if last.is_of(each))  # a wrapper can quote the message
    return next(noted, next(iter(found), None))


last = LastOom()

forks.in_child(last.forget)


def _can_afford_history(index: int) -> bool:
    """Our own history has a bound. The program's may have none, so it is copied only while it must be short."""
    return allocation_history.is_ours or 3 * memory.allocation_count(index) <= DEFAULT_ENTRIES


class OomCollector:
    """Notes each failed allocation, and publishes an explanation of the last one that was raised."""

    def __init__(self, history: HistoryStore) -> None:
        self._history = history
        self.raised: Counter[int] = Counter()
        """By device, the OOMs that reached Python. Those that a library caught in C++ are only in torch's counter."""
        self._last_failure: Incident | str | None = None
        """The last failure, raised or not, or why it could not be looked at."""
        self._is_unraised = False
        self._older_error = exceptions.weak_reference(None)
        self._failed_at = 0.0
        self._signature: tuple[object, ...] = ()
        self._stacks_seen: set[tuple[Frame, ...]] = set()
        self._publishing = threading.Lock()
        # Sixteen quick snapshots at once, then one a second. The user's thread waits, so the cost is in real time.
        self._snapshots = Pacer(0.05, shortest_seconds=1.0, burst_seconds=15.0, timer=clock.now)

    def start(self) -> None:
        if last.is_outdated:
            last.forget()
        observer.listener = self
        observer.arm()
        with failures.swallowed("reading an OOM from before the sampler started"):
            last.adopt(last.uncaught_error())

    def close(self) -> None:
        if observer.listener is self:
            observer.disarm()
            last.note_count()

    def _can_afford_snapshot(self, stack: tuple[Frame, ...]) -> bool:
        """The first at each place can, so that the one that ends a program does, after any number caught."""
        if stack not in self._stacks_seen and len(self._stacks_seen) < _MOST_STACKS:
            self._stacks_seen.add(stack)
            return True
        return self._snapshots.is_due and not allocation_history.why_no_polling()

    def allocation_failed(self, index: int, size: int, limit: int, free: int) -> None:
        from gpudash.evidence import calls  # noqa: PLC0415
        from gpudash.evidence.incident import Incident, Request  # noqa: PLC0415

        self._older_error = exceptions.weak_reference(exceptions.last_uncaught())
        if reason := custom_pools.why_unsafe():
            self._last_failure, self._signature, self._is_unraised = reason, (), True
            return
        stats, now = torch_access.memory_stats(index), self._history.clock()
        running, thread = calls.running(in_backward=torch_access.in_backward())
        stack = tuple(each.place for each in running)
        levels = (stats[level]["all"]["current"] for level in ("allocated_bytes", "reserved_bytes"))
        signature = (index, size, limit, free, stack, *levels)
        since_last, self._failed_at = now - self._failed_at, now
        if self._last_failure and signature == self._signature and since_last < _REPEAT_SECONDS:
            self._is_unraised = True
            return
        total, usage = (
            torch_access.total_memory(index),
            breakdown.usage_from_counters(memory.summarize(stats), _TOO_MANY),
        )

        def incident(driver: Telemetry) -> Incident:
            own, others = breakdown.own_share(driver, has_context=True), breakdown.others_share(driver)
            figures = breakdown.DriverFigures(total - free, free, total, own, others)
            return Incident(Request(now, index, size, limit if limit < total else None, usage, figures), stack)

        if self._can_afford_snapshot(stack):
            with self._snapshots.measuring():
                failure = incident(telemetry.read(device := devices.resolve(index)))
                allocator_options.expire()
                failure.raw_snapshot = allocator.take_snapshot(with_history=_can_afford_history(index))
                failure.read_running_calls(running, thread)
            findings = self._history.parts().get("findings", ())
            if any(each.kind == "climbing" and each.device_key == device.key for each in findings):
                failure.note_climbing()
        else:
            failure = incident(Telemetry(missing={"processes": _TOO_MANY}))
        self._last_failure, self._signature, self._is_unraised = failure, signature, True

    def error_raised(self, error: BaseException) -> None:
        from gpudash.evidence.incident import from_error  # noqa: PLC0415

        if not messages.is_allocators(text := exceptions.message_of(error)):
            return
        failure, self._is_unraised = self._last_failure if self._is_unraised else None, False
        if messages.is_of_absurd_request(text):
            failure = from_error(error, self._history.clock())
        elif failure and not isinstance(failure, str):
            failure.raised_as(error)
        if failure:
            last.note(failure)
        if failure and not isinstance(failure, str):
            last.remember(error, failure)
            self.raised[failure.request.device] += 1

    def _look_for_wrapped_error(self) -> None:
        """Notices an OOM that was raised as another error.

        TorchScript and some extensions pass an OOM on as a plain `RuntimeError`. We see that if it is uncaught.
        """
        stored = exceptions.last_uncaught()
        error = oom_among(stored) if self._is_unraised and stored is not self._older_error() else None
        if error is not None and not last.is_of(error):
            self.error_raised(error)

    def report(self, *, with_search: bool = False) -> OomDiagnosis | None:
        """Gives the report of the last OOM, and publishes it."""
        self._look_for_wrapped_error()
        last.report(with_search=with_search)
        with self._publishing:  # or an older report could land last
            if report := last.report():
                self._history.put("oom", report)
        return report

    def explain_if_uncaught(self, error: BaseException | None = None) -> OomDiagnosis | None:
        """Searches the heap if an OOM has reached the top of a cell or a script, while its frames are still there.

        By default it goes by the error that Python has stored.
        """
        self._look_for_wrapped_error()
        last.return_to(oom_among(error) if error else last.uncaught_error())
        found = oom_among(error or exceptions.last_uncaught())
        return self.report(with_search=True) if found is not None and last.is_of(found) else None
