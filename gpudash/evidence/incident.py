"""One OOM with its evidence: noted at the moment of failure, or read afterwards from its error."""

import linecache
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from gpudash.analysis import breakdown
from gpudash.analysis.allocator.ooms import replays_of
from gpudash.analysis.code_owners import owner_of
from gpudash.analysis.oom import messages, phases, report
from gpudash.analysis.oom.failure import Failure, Replayed, Situation
from gpudash.analysis.snapshot import contents, parse, sites, usage
from gpudash.analysis.snapshot.tables import Tables
from gpudash.backend import devices, limits
from gpudash.backend.python import exceptions, garbage_collection, inside, ipython_access
from gpudash.backend.python.exceptions import ErrorReference
from gpudash.backend.settings import allocator_options
from gpudash.backend.torch import allocator, memory, thread_state, torch_access
from gpudash.backend.torch.tensors import TensorReader
from gpudash.evidence import calls, earlier_errors, occupants
from gpudash.evidence.calls import Call
from gpudash.evidence.occupants import Blocks, BlocksInFrames, Moment, SearchResult
from gpudash.evidence.situation import SituationReader
from gpudash.model import failures
from gpudash.model.limits import GpuLimits
from gpudash.model.oom import LARGEST_STATED_REQUEST_BYTES, InForce, OomDiagnosis
from gpudash.model.snapshot import Frame

_LONGEST_CODE = 120
_UNWATCHED = "nothing was watching when it failed"
_FROM_ERROR = "Nothing was watching when it failed, so this is read from the error and from what is left of its frames."
_REFUSED = "torch refused the request before it asked the driver"
_TOO_MANY = "so many OOMs came in a row that the frames of this one were not read"
_TRACED = "its frames were not read, since a debugger or another tracer was running"
_UNREADABLE = "its frames could not be read"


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

    def limits(self) -> GpuLimits:
        _, free, total, own, *_ = self.driver
        fraction = self.limit / total if self.limit and isinstance(total, int) else 1.0
        return GpuLimits.from_driver(self.usage.reserved, total=total, free=free, own=own, fraction=fraction)


@dataclass(eq=False)
class Incident:
    """An OOM's evidence, which is turned into a report only when that is wanted. It keeps no tensor alive.

    One thread at a time may call `report`, and meanwhile another may call `search`.
    """

    request: Request
    stack: tuple[Frame, ...]
    raw_snapshot: dict[str, Any] | None = None
    count: int = 0
    """How many times this same failure was raised in Python."""
    snapshot: OomSnapshot | None = None
    _situation: Situation = field(default_factory=Situation)
    _in_frames: BlocksInFrames | str = _TOO_MANY
    """Or why the frames were not read."""
    _blocks: Blocks | None = None
    _error: ErrorReference = lambda: None
    _allocations: int = 0
    """How many allocations torch had made by then."""
    _replays: tuple[Replayed, ...] = ()
    _found: SearchResult | None = None
    _reported: tuple[SearchResult | None, OomDiagnosis] | None = None
    """The last report, with the search that it was made from."""

    def __post_init__(self) -> None:
        self._allocations = memory.allocation_count(self.request.device)
        self._situation = Situation(phase=phases.of_stack(self.stack))

    def _note_settings(self, of_thread: InForce) -> None:
        self._situation = replace(
            self._situation,
            in_force=of_thread,
            is_expandable=allocator_options.read("expandable_segments") is True,
            can_expand=allocator_options.why_not_expandable() is None,
        )

    def _read_calls(self, found: list[Call], node: Any = None) -> None:
        """Reads the situation from the frames. Odd objects there must not cost the rest of the report."""
        reader, self._in_frames = TensorReader(self.request.device), _UNREADABLE
        with failures.swallowed("reading the frames of an OOM"), garbage_collection.paused(), reader.quietly():
            frames = SituationReader(reader, found, node)
            self._situation = frames.read(self.request.size, self._situation)
            self._in_frames = BlocksInFrames(
                uses=frames.inventory.uses(),
                of_model=frozenset(frames.inventory.addresses_of(frames.models)),
                bucket_bytes=frames.inventory.bucket_bytes(),
            )

    def read_running_calls(self, found: list[Call], thread: int) -> None:
        """Call it on the thread whose allocation is failing. `thread` is the one that began the work."""
        assert self.raw_snapshot is not None
        self._blocks = allocator.blocks_in(self.raw_snapshot, self.request.device)
        handled = exceptions.handled_errors().get(thread)
        self._note_settings(
            InForce(
                grad_mode=thread_state.is_grad_enabled(),
                autocast=thread_state.is_autocast(),
                graph_capture=thread_state.is_capturing_graph(),
                handling_exception=handled is not None,
            )
        )
        if inside.is_traced():  # reading a frame's variables would keep them alive
            self._in_frames = _TRACED
            return
        self._read_calls(found, thread_state.running_node())
        if not isinstance(known := self._in_frames, str):
            reader = TensorReader(self.request.device)
            with failures.swallowed("reading an earlier error"), garbage_collection.paused(), reader.quietly():
                held = earlier_errors.held(reader, found, handled, set(known.uses), self._blocks)
                self._in_frames = replace(known, of_earlier_errors=held)

    def read_error(self, error: BaseException, found: list[Call]) -> None:
        """Reads what is left of a failure that no observer heard of."""
        self._note_settings(InForce(handling_exception=error.__context__ is not None))
        self._read_calls(found)
        self.raised_as(error)

    def note_climbing(self) -> None:
        self._situation = replace(self._situation, had_been_climbing=True)

    def raised_as(self, error: BaseException) -> None:
        self.count += 1
        self.refer_to(error)

    def refer_to(self, error: BaseException) -> None:
        self._error = exceptions.weak_reference(error)
        if (found := self._found) and not found.occupants.is_complete:  # this error has its frames
            self._found = None

    def is_of(self, error: BaseException) -> bool:
        return self._error() is error

    def _moment(self) -> Moment:
        in_frames = BlocksInFrames() if isinstance(self._in_frames, str) else self._in_frames
        return Moment(self._situation, in_frames, self._blocks, self.request.usage.in_use)

    def search(self) -> None:
        """Searches the heap for what filled the GPU. That is done once, and takes about a second."""
        if self._found or memory.why_no_blocks():
            return
        error = found if (found := self._error()) is not None and found.__traceback__ else None
        if error is not None and self._in_frames in (_TRACED, _TOO_MANY):
            self._read_calls(calls.of_error(error))
        device = devices.resolve_for_cuda(self.request.device)
        is_unchanged = self._allocations == memory.allocation_count(self.request.device)
        result = occupants.search(device, error, self._moment(), is_unchanged=is_unchanged)
        if not is_unchanged:  # addresses are reused
            holders = {at: f"{name}, if it is still the same block" for at, name in result.holder_of_block.items()}
            result = result._replace(holder_of_block=holders)
        self._found = result

    def report(self) -> OomDiagnosis:
        found, count = self._found, self.count
        if self._reported is None or self._reported[0] is not found:
            self._read_snapshot()
            self._reported = found, self._explain(found)
        if self._reported[1].count != count:
            self._reported = found, replace(self._reported[1], count=count)
        return self._reported[1]

    def _explain(self, found: SearchResult | None) -> OomDiagnosis:
        request, named = self.request, found.holder_of_block if found else {}
        pins = tuple(replace(each, holder=named.get(each.address, each.holder)) for each in request.usage.pins)
        unsearched = self._in_frames if isinstance(self._in_frames, str) else occupants.without_search(self._moment())
        line, library_line = _lines(self.stack)
        explained = report.explain(
            Failure(
                time=request.time,
                device=request.device,
                requested=request.size,
                usage=replace(request.usage, pins=pins),
                driver=request.driver,
                limit=request.limit,
                stack=self.stack,
                line=line,
                library_line=library_line,
                situation=found.situation if found else self._situation,
                occupants=found.occupants if found else unsearched,
                replays=self._replays,
            )
        )
        notes = [None if request.time else _FROM_ERROR, explained.note]
        return replace(explained, note=" ".join(filter(None, notes)) or None)

    def _read_snapshot(self) -> None:
        raw, self.raw_snapshot, request = self.raw_snapshot, None, self.request
        if raw is None or request.time is None:
            return
        if not any(raw["device_traces"]):  # the one entry that torch would have recorded
            entry = {"action": "oom", "size": request.size, "device_free": request.driver.free}
            entry |= {"time_us": round(request.time * 1e6), "frames": [each._asdict() for each in self.stack]}
            raw["device_traces"] = [[]] * request.device + [[entry]]
        limits.add_to(raw, {request.device: request.limits()})
        self.snapshot = OomSnapshot(request.time, parse.parse(raw))
        found = contents.Contents(self.snapshot.tables, "").devices[request.device]
        self.request = request._replace(usage=usage.usage_at(found, found.history.last_moment))
        with failures.swallowed("replaying the history of an OOM"):
            if moments := [each.moment for each in found.history.events if each.kind == "oom"]:
                self._replays = replays_of(found, max(moments), self.request.usage)


def _lines(stack: tuple[Frame, ...]) -> tuple[str | None, str | None]:
    """Gives the user's failing line with its code, and the innermost line of a library inside it."""
    if not stack:
        return None, None
    frame, cells = min(stack, key=owner_of), ipython_access.cell_names()
    code, inner = linecache.getline(frame.filename, frame.line).strip()[:_LONGEST_CODE], sites.library_frame(stack)
    return sites.label_of(frame, cells) + (code and f": {code}"), inner and sites.label_of(inner, cells)


def from_error(error: BaseException, time: float | None = None) -> Incident | None:
    """Reads an OOM that no observer heard of from its error, or gives `None` if that is no OOM of this process's."""
    text, found = exceptions.message_of(error), calls.of_error(error) or calls.running(in_backward=False)[0]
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
    incident.read_error(error, found)
    return incident
