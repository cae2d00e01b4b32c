"""One OOM with its evidence: noted at the moment of failure, or read afterwards from its error."""

import linecache
import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from gpudash.analysis import breakdown
from gpudash.analysis.oom import messages, phases, report
from gpudash.analysis.oom.failure import Failure, Situation
from gpudash.analysis.snapshot import contents, parse, sites, usage
from gpudash.analysis.snapshot.tables import Tables
from gpudash.backend import devices
from gpudash.backend.python import garbage_collection, ipython_access
from gpudash.backend.settings import allocator_options
from gpudash.backend.torch import allocator, memory, thread_state, torch_access
from gpudash.backend.torch.tensors import TensorReader
from gpudash.evidence import calls, earlier_errors, occupants
from gpudash.evidence.calls import Call
from gpudash.evidence.occupants import NOTHING_KNOWN, Blocks, Known
from gpudash.evidence.situation import SituationReader
from gpudash.holdings import names
from gpudash.model import failures
from gpudash.model.oom import LARGEST_STATED_REQUEST_BYTES, InForce, OomDiagnosis
from gpudash.model.snapshot import Frame

_LONGEST_CODE = 120
_UNWATCHED = "nothing was watching when it failed"
_FROM_ERROR = "Nothing was watching when it failed, so this is read from the error and from what is left of its frames."
_REFUSED = "torch refused the request before it asked the driver"
_TOO_LITTLE = "so many OOMs came in a row that the frames of this one were not read"


class OomSnapshot(NamedTuple):
    """The allocator at the time of one OOM."""

    time: float
    tables: Tables


class Request(NamedTuple):
    """The allocation that failed, and what could be had."""

    time: float | None
    device: int
    size: int
    limit: int | None
    usage: breakdown.Usage
    driver: breakdown.DriverFigures


@dataclass(eq=False)
class Incident:
    """An OOM's evidence, which is turned into a report only when that is wanted. It keeps no tensor alive."""

    request: Request
    stack: tuple[Frame, ...]
    raw_snapshot: dict[str, Any] | None = None
    count: int = 0
    """How many times this same failure was raised in Python."""
    snapshot: OomSnapshot | None = None
    _situation: Situation = field(default_factory=Situation)
    _known: Known | None = None
    _blocks: Blocks | None = None
    _error: Callable[[], BaseException | None] = lambda: None
    _searched: occupants.Searched | None = None
    _allocations: int | None = None
    """How many allocations torch had made by then."""
    _report: OomDiagnosis | None = None

    def read_calls(
        self, found: list[Call], of_thread: InForce, *, node: Any = None, handled: BaseException | None = None
    ) -> None:
        """Reads the situation from the frames. Odd objects there must not cost the rest of the report."""
        reader = TensorReader(self.request.device)
        self._situation = Situation(phase=phases.of_stack(self.stack), in_force=of_thread)
        with failures.swallowed("reading the frames of an OOM"), garbage_collection.paused(), reader.quietly():
            frames = SituationReader(reader, found, node)
            self._situation, uses = frames.read(self.request.size, of_thread), frames.inventory.uses()
            self._known = Known(
                uses=uses,
                of_model=frozenset(frames.inventory.addresses_of(frames.model)),
                bucket_bytes=frames.inventory.bucket_bytes(),
                # Read afterwards, the error that is stored is this very one.
                of_earlier_errors=earlier_errors.held(reader, found, handled, set(uses), self._blocks)
                if self._blocks
                else {},
            )
        self._allocations = _allocations_so_far(self.request.device)
        self._situation = replace(
            self._situation,
            is_expandable=allocator_options.read("expandable_segments") is True,
            can_expand=allocator_options.why_not_expandable() is None,
        )

    def read_running_calls(self, found: list[Call], thread: int) -> None:
        """Call it on the thread whose allocation is failing. `thread` is the one that began the work."""
        self._blocks = allocator.blocks_in(self.raw_snapshot, self.request.device) if self.raw_snapshot else None
        handled = names.handled_errors().get(thread)
        of_thread = InForce(
            grad_mode=thread_state.is_grad_enabled(),
            autocast=thread_state.is_autocast(),
            graph_capture=thread_state.is_capturing_graph(),
            handling_exception=handled is not None,
        )
        self.read_calls(found, of_thread, node=thread_state.running_node(), handled=handled)

    def note_climbing(self) -> None:
        self._situation = replace(self._situation, had_been_climbing=True)

    def raised_as(self, error: BaseException) -> None:
        """Remembers the error without keeping it, since it keeps the tensors in its frames."""
        self.count += 1
        try:
            self._error = weakref.ref(error)
        except TypeError:  # a built-in error, which is only ever met as the stored one
            key = id(error)
            self._error = lambda: next((each for each in uncaught_errors() if id(each) == key), None)
        if self._searched and not self._searched.occupants.is_complete:
            self._searched = self._report = None

    def is_of(self, error: BaseException) -> bool:
        return self._error() is error

    def search(self) -> None:
        """Searches the heap for what filled the GPU. That is done once, and takes about a second."""
        if self._searched or memory.why_no_blocks():
            return
        self._read_snapshot()
        if not self.request.usage.in_use:
            self._searched, self._report = occupants.of_empty_gpu(self._situation), None
            return
        error = self._error()
        found = occupants.search(
            devices.resolve_for_cuda(self.request.device),
            error if error is not None and error.__traceback__ else None,
            self._situation,
            self._known or NOTHING_KNOWN,
            self._blocks,
            self.request.usage.in_use,
        )
        # Addresses are reused, so after any allocation the block there may be another.
        caveat = ", if it is still the same block" * (self._allocations != _allocations_so_far(self.request.device))
        pins = tuple(
            replace(pin, holder=name + caveat) if (name := found.holder_of_block.get(pin.address)) else pin
            for pin in self.request.usage.pins
        )
        self.request = self.request._replace(usage=replace(self.request.usage, pins=pins))
        self._searched, self._report = found, None

    def report(self) -> OomDiagnosis:
        if self._report is None or self._report.count != self.count:
            self._read_snapshot()
            self._report = replace(self._report or self._explain(), count=self.count)
        return self._report

    def _explain(self) -> OomDiagnosis:
        request, searched = self.request, self._searched
        known = self._known and occupants.without_search(self._known, self._blocks or {}, request.usage.in_use)
        line, library_line = _lines(self.stack)
        found = report.explain(
            Failure(
                time=request.time,
                device=request.device,
                requested=request.size,
                usage=request.usage,
                driver=request.driver,
                limit=request.limit,
                stack=self.stack,
                line=line,
                library_line=library_line,
                situation=searched.situation if searched else self._situation,
                occupants=searched.occupants if searched else known or _TOO_LITTLE,
            )
        )
        return found if request.time else replace(found, note=" ".join(filter(None, [_FROM_ERROR, found.note])))

    def _read_snapshot(self) -> None:
        raw, self.raw_snapshot, request = self.raw_snapshot, None, self.request
        if raw is None or request.time is None:
            return
        if not any(raw["device_traces"]):  # the one entry that torch would have recorded
            entry = {"action": "oom", "size": request.size, "device_free": request.driver.free}
            entry |= {"time_us": round(request.time * 1e6), "frames": [each._asdict() for each in self.stack]}
            raw["device_traces"] = [[]] * request.device + [[entry]]
        self.snapshot = OomSnapshot(request.time, parse.parse(raw))
        found = contents.Contents(self.snapshot.tables, "").devices[request.device]
        self.request = request._replace(usage=usage.usage_at(found, found.history.last_moment))


def _allocations_so_far(index: int) -> int:
    return int(torch_access.memory_stats(index)["allocation"]["all"]["allocated"])


def _lines(stack: tuple[Frame, ...]) -> tuple[str | None, str | None]:
    """Gives the user's failing line with its code, and the innermost line of a library inside it."""
    if not stack:
        return None, None
    frame, cells = min(stack, key=sites.owner_of), ipython_access.cell_names()
    code, inner = linecache.getline(frame.filename, frame.line).strip()[:_LONGEST_CODE], sites.library_frame(stack)
    return sites.label_of(frame, cells) + (code and f": {code}"), inner and sites.label_of(inner, cells)


def uncaught_errors() -> list[BaseException]:
    """Gives the last error that reached the top of a cell or a script, and those that led to it."""
    return names.chain_of([getattr(sys, "last_value", None)])


def message_of(error: BaseException) -> str:
    """Unlike `str`, it runs no code of the user's."""
    return " ".join(each for each in vars(BaseException)["args"].__get__(error) if type(each) is str)


def from_error(error: BaseException, time: float | None = None) -> Incident | None:
    """Reads an OOM that no observer heard of from its error, or gives `None` if that is no OOM of this process's."""
    text, found = message_of(error), calls.of_error(error) or calls.running(in_backward=False)[0]
    if not torch_access.cuda_started() or memory.why_not_native():
        return None
    if (stated := messages.figures_in(text)) and torch_access.has_context(stated.device):
        reserved = stated.allocated + stated.unused
        used = breakdown.Usage(reserved=reserved, allocated=stated.allocated, requested=None, cache_parts=_UNWATCHED)
        driver = breakdown.DriverFigures(stated.total - stated.free, stated.free, stated.total, _UNWATCHED)
        request = Request(time, stated.device, stated.requested, stated.limit, used, driver)
    elif messages.is_of_absurd_request(text):
        index = next(iter(torch_access.used_devices()), 0)
        used = breakdown.usage_from_counters(memory.summarize(torch_access.memory_stats(index)), _REFUSED)
        driver = breakdown.DriverFigures(_REFUSED, _REFUSED, torch_access.total_memory(index), _REFUSED)
        request = Request(time, index, LARGEST_STATED_REQUEST_BYTES, None, used, driver)
    else:
        return None
    incident = Incident(request, tuple(each.place for each in found))
    incident.read_calls(found, InForce(handling_exception=error.__context__ is not None))
    incident.raised_as(error)
    return incident
