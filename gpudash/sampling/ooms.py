"""Notes the state at an OOM while the user's thread waits, and explains it afterwards."""

import linecache
import sys
import threading
import traceback
from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from gpudash.analysis import breakdown, oom
from gpudash.backend import devices, telemetry
from gpudash.backend.python import ipython_access
from gpudash.backend.settings import allocator_options
from gpudash.backend.torch import allocator, dynamo, memory, thread_state, torch_access
from gpudash.backend.torch.allocation_history import allocation_history
from gpudash.backend.torch.custom_pools import custom_pools
from gpudash.backend.torch.oom_observer import is_allocators_message, observer
from gpudash.histories.store import HistoryStore
from gpudash.model import clock
from gpudash.model.gpu import Telemetry
from gpudash.model.memory_usage import OomDiagnosis, Pin
from gpudash.model.pacer import Pacer
from gpudash.model.snapshot import Frame

if TYPE_CHECKING:
    from gpudash.analysis.snapshot.tables import Tables

_MOST_STACKS = 256
_REPEAT_SECONDS = 0.5
_DEEPEST_STACK = 200
_LONGEST_CODE = 120
_TOO_MANY = "so many OOMs came in a row that this one got no snapshot"


@dataclass
class _FailedAllocation:
    """The state that was noted while the failing thread waited."""

    time: float
    device: int
    size: int
    limit: int
    free: int
    stats: memory.Stats
    stack: tuple[Frame, ...]
    driver: Telemetry
    circumstances: oom.Circumstances
    snapshot: dict[str, Any] | None
    count: int = 0
    """How many of these failures were raised in Python."""


class OomSnapshot(NamedTuple):
    """The allocator at the time of one OOM."""

    time: float
    tables: "Tables"


def _stack() -> tuple[Frame, ...]:
    """Gives the stack of the failed allocation.

    Autograd's threads have no frames of their own, so there it is the main thread's, which called backward().
    """
    frame: Any = sys._getframe()
    while frame and frame.f_globals.get("__name__") in (__name__, observer.__module__, dynamo.__name__):
        frame = frame.f_back
    frame = frame or sys._current_frames().get(threading.main_thread().ident or 0)
    frames = traceback.walk_stack(frame) if frame else ()
    return tuple(Frame(each.f_code.co_name, each.f_code.co_filename, line or 0) for each, line in frames)[
        :_DEEPEST_STACK
    ]


def _circumstances() -> oom.Circumstances:
    return oom.Circumstances(
        is_expandable=allocator_options.read("expandable_segments") is True,
        can_expand=allocator_options.why_not_expandable() is None,
        records_gradients=thread_state.records_gradients(),
        is_autocast=thread_state.is_autocast(),
        has_stored_traceback=thread_state.stored_traceback_holds_gpu_memory(),
    )


class OomCollector:
    """Notes each failed allocation, and publishes an explanation of the last one that was raised."""

    def __init__(self, history: HistoryStore) -> None:
        self._history = history
        self._lock = threading.RLock()
        self.raised: Counter[int] = Counter()
        """By device, the OOMs that reached Python. Those that a library caught in C++ are only in torch's counter."""
        self.why_unexplained: str | None = None
        """Why the last OOM has no report."""
        self._last_failure: _FailedAllocation | str | None = None
        """The last failure, or why it could not be looked at."""
        self._is_unraised = False
        self._earlier_error_id = 0
        self._latest: _FailedAllocation | None = None
        self._explained: tuple[_FailedAllocation, OomDiagnosis] | None = None
        self._failed_at = 0.0
        self._signature: tuple[object, ...] = ()
        self._stacks_seen: set[tuple[Frame, ...]] = set()
        # Sixteen quick snapshots at once, then one a second. The user's thread waits, so the cost is in real time.
        self._snapshots = Pacer(0.05, shortest_seconds=1.0, burst_seconds=15.0, timer=clock.now)
        self.snapshot: OomSnapshot | None = None
        """The snapshot of the last OOM that got one."""

    def start(self) -> None:
        observer.listener = self
        observer.arm()

    def close(self) -> None:
        if observer.listener is self:
            observer.disarm()

    def _can_afford_snapshot(self, stack: tuple[Frame, ...]) -> bool:
        """The first at each place can, so that the one that ends a program does, after any number caught."""
        if stack not in self._stacks_seen and len(self._stacks_seen) < _MOST_STACKS:
            self._stacks_seen.add(stack)
            return True
        return self._snapshots.is_due and not allocation_history.why_no_polling()

    def allocation_failed(self, index: int, size: int, limit: int, free: int) -> None:
        if reason := custom_pools.why_unsafe():
            self._last_failure, self._signature, self._is_unraised = reason, (), True
            return
        stats, stack, now = torch_access.memory_stats(index), _stack(), self._history.clock()
        levels = (stats[level]["all"]["current"] for level in ("allocated_bytes", "reserved_bytes"))
        signature = (index, size, limit, free, stack, *levels)
        since_last, self._failed_at = now - self._failed_at, now
        self._earlier_error_id = id(getattr(sys, "last_value", None))
        if self._last_failure and signature == self._signature and since_last < _REPEAT_SECONDS:
            self._is_unraised = True
            return
        driver, snapshot = Telemetry(missing={"processes": _TOO_MANY}), None
        if self._can_afford_snapshot(stack):
            with self._snapshots.measuring():
                driver = telemetry.read(devices.resolve(index))
                allocator_options.expire()
                snapshot = allocator.take_snapshot(with_history=allocation_history.is_ours)
        self._last_failure = _FailedAllocation(
            now, index, size, limit, free, stats, stack, driver, _circumstances(), snapshot
        )
        self._signature, self._is_unraised = signature, True

    def error_raised(self) -> None:
        failure, self._is_unraised = self._last_failure if self._is_unraised else None, False
        if isinstance(failure, str):
            self._latest, self.why_unexplained = None, failure
        elif failure:
            self._latest, self.why_unexplained = failure, None
            failure.count += 1
            self.raised[failure.device] += 1

    def _look_for_wrapped_error(self) -> None:
        """Notices an OOM that was raised as another error.

        TorchScript and some extensions pass an OOM on as a plain `RuntimeError`. We see that if it is uncaught.
        """
        error = getattr(sys, "last_value", None)
        if self._is_unraised and id(error) != self._earlier_error_id and is_allocators_message(str(error)):
            self.error_raised()

    def report(self) -> OomDiagnosis | None:
        """Publishes it too."""
        self._look_for_wrapped_error()
        with self._lock:
            if (capture := self._latest) is None:
                return None
            report = self._explained[1] if self._explained and self._explained[0] is capture else self._explain(capture)
            return self._publish(capture, replace(report, count=capture.count))

    def _publish(self, capture: _FailedAllocation, report: OomDiagnosis) -> OomDiagnosis:
        self._explained = capture, report
        self._history.put("oom", report)
        return report

    def report_with_holders(self) -> OomDiagnosis | None:
        """Names the blocks that were in the way, if they are still there. That takes a search, so it is asked for."""
        from gpudash.holdings.scan import scan  # noqa: PLC0415 - watching alone needs no numpy

        report = self.report()
        if report is None or all(pin.holder for pin in report.pins) or memory.why_no_blocks():
            return report
        found, then = scan(devices.resolve_for_cuda(report.device)), self._latest
        assert then
        counts = {
            each["allocation"]["all"]["allocated"] for each in (then.stats, torch_access.memory_stats(then.device))
        }
        # Addresses are reused, so after any allocation the block there may be another.
        caveat = "" if len(counts) == 1 else ", if it is still the same block"

        def named(pin: Pin) -> Pin:
            name = found.name_of_block(pin.address, pin.size_bytes)
            return pin if pin.holder or not name else replace(pin, holder=name + caveat)

        pins = tuple(map(named, report.pins))
        with self._lock:
            if self._explained and self._explained[1].time == report.time:
                return self._publish(self._explained[0], replace(report, pins=pins))
        return replace(report, pins=pins)

    def _explain(self, capture: _FailedAllocation) -> OomDiagnosis:
        usage = self._usage(capture)
        total = torch_access.total_memory(capture.device)
        own = breakdown.own_share(capture.driver, has_context=True)
        failure = oom.Failure(
            time=capture.time,
            device=capture.device,
            requested=capture.size,
            usage=usage,
            driver=breakdown.DriverFigures(
                total - capture.free, capture.free, total, own, breakdown.others_share(capture.driver)
            ),
            limit=capture.limit if capture.limit < total else None,
            circumstances=capture.circumstances,
            line=_failing_line(capture.stack),
            stack=capture.stack,
        )
        return oom.explain(failure)

    def _usage(self, capture: _FailedAllocation) -> breakdown.Usage:
        if capture.snapshot is None:
            return breakdown.usage_from_counters(memory.summarize(capture.stats), _TOO_MANY)
        from gpudash.analysis.snapshot import contents, parse, usage  # noqa: PLC0415

        raw, capture.snapshot = capture.snapshot, None
        if not any(raw["device_traces"]):  # the one entry that torch would have recorded
            entry = {
                "action": "oom",
                "size": capture.size,
                "device_free": capture.free,
                "time_us": round(capture.time * 1e6),
            }
            raw["device_traces"] = [[]] * capture.device + [
                [entry | {"frames": [each._asdict() for each in capture.stack]}]
            ]
        self.snapshot = OomSnapshot(capture.time, parse.parse(raw))
        found = contents.Contents(self.snapshot.tables, "").devices[capture.device]
        return usage.usage_at(found, found.history.last_moment)


def _failing_line(stack: tuple[Frame, ...]) -> str | None:
    from gpudash.analysis.snapshot import sites  # noqa: PLC0415

    if not stack:
        return None
    frame = min(stack, key=sites.owner_of)
    label = sites.label_of(frame, ipython_access.cell_names())
    code = linecache.getline(frame.filename, frame.line).strip()[:_LONGEST_CODE]
    return f"{label}: {code}" if code else label
