"""What an allocator snapshot says.

A field that ends in `at` is a place on the timeline: seconds from the first entry, or where the snapshot has no times,
a number of entries.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from gpudash.model.result import Result, Row
from gpudash.model.units import format_change


class Frame(NamedTuple):
    """One call in a stack: its function, file and line."""

    name: str
    filename: str
    line: int


@dataclass(frozen=True, kw_only=True, repr=False)
class SnapshotSummary(Result):
    """One device when the snapshot was taken, and what its history adds.

    Attributes:
        requested_bytes: What was asked for by the allocations that still hold a block.
        pending_free_bytes: Freed by the program, and waiting for another stream.
        releasable_bytes: What `torch.cuda.empty_cache()` is sure to give back.
        idle_private_bytes: Unused in private pools. It is given back too if their graphs have been deleted, which a
            snapshot cannot tell.
        fragmentation_share: The share of reserved memory that is free but cannot be given back, because live blocks are
            next to it.
        start_time: The Unix time of place 0.
    """

    device: int
    reserved_bytes: int
    allocated_bytes: int
    requested_bytes: int
    pending_free_bytes: int
    free_bytes: int
    largest_free_block_bytes: int
    releasable_bytes: int
    idle_private_bytes: int
    fragmentation_share: float
    segments: int
    entries: int
    ooms: int
    peak_requested_bytes: int | None
    peak_reserved_bytes: int | None
    peak_at: float | None
    end_at: float | None
    timeline_unit: Literal["seconds", "entries"] | None
    start_time: float | None

    def shown_fields(self) -> dict[str, str]:
        left_out = ("end_at", "start_time")
        return {name: text for name, text in super().shown_fields().items() if name not in left_out}


@dataclass(frozen=True, kw_only=True, repr=False)
class Pool(Row):
    """The segments that serve the same requests: those of one stream, one pool and one size class."""

    stream_handle: int
    pool: str
    size_class: Literal["small", "large"]
    segments: int
    reserved_bytes: int
    free_bytes: int
    largest_free_block_bytes: int
    releasable_bytes: int
    idle_private_bytes: int
    fragmentation_share: float
    pending_free_bytes: int = 0


@dataclass(frozen=True, kw_only=True, repr=False)
class Block(Row):
    """A stretch of a segment that is allocated, free, or waiting for another stream.

    Attributes:
        requested_bytes: What was asked for, before rounding.
        site: The line that allocated it, if that was recorded.
    """

    stream_handle: int
    pool: str
    size_class: Literal["small", "large"]
    segment_address: int
    address: int
    size_bytes: int
    requested_bytes: int
    state: Literal["allocated", "pending free", "free"]
    site: str | None


@dataclass(frozen=True, kw_only=True, repr=False)
class Allocation(Row):
    """One allocation, with its lifetime and its stack.

    Attributes:
        made_at: Its place in the history, or `None` if it was made before that began.
        freed_at: The same, or `None` if it was alive when the snapshot was taken.
        category: Inferred from the stack and the lifetime.
        stack: Innermost first.
    """

    address: int
    requested_bytes: int
    stream_handle: int
    made_at: float | None
    freed_at: float | None
    category: str
    site: str
    stack: tuple[Frame, ...]

    def shown_fields(self) -> dict[str, str]:
        return {name: text for name, text in super().shown_fields().items() if name != "stack"}


@dataclass(frozen=True, kw_only=True, repr=False)
class _AtSite(Row):
    """The fields that name a call site."""

    site: str
    filename: str | None
    line: int | None
    function: str | None

    def shown_fields(self) -> dict[str, str]:
        left_out = ("filename", "line", "function")
        return {name: text for name, text in super().shown_fields().items() if name not in left_out}


@dataclass(frozen=True, kw_only=True, repr=False)
class CallSite(_AtSite):
    """The innermost line of the user's own code under which memory was allocated.

    Where that line only starts a library's work, `site` also has the library's innermost line, after a `>`.
    """

    requested_bytes: int
    allocations: int
    share: float


@dataclass(frozen=True, kw_only=True, repr=False)
class Growth(_AtSite):
    """How one call site's live memory changed between two moments."""

    before_bytes: int
    after_bytes: int
    change_bytes: int
    change_in_allocations: int

    def shown_fields(self) -> dict[str, str]:
        return super().shown_fields() | {"change_bytes": format_change(self.change_bytes)}


@dataclass(frozen=True, kw_only=True, repr=False)
class LeakSuspect(_AtSite):
    """A call site whose live memory rose step after step.

    Attributes:
        growth_bytes: From the first step to the last, in the least that it held during each.
        per_step_bytes: The steady rate, without anything that was allocated there only once.
    """

    growth_bytes: int
    per_step_bytes: int
    steps: int


@dataclass(frozen=True, kw_only=True, repr=False)
class Category(Row):
    """The live memory of one use, such as activations.

    Attributes:
        share: Of all that is live, from 0 to 1.
    """

    category: str
    requested_bytes: int
    share: float


@dataclass(frozen=True, kw_only=True, repr=False)
class Event(Row):
    """An OOM, or an annotation such as an optimizer step or a `torch.profiler.record_function` block."""

    kind: Literal["oom", "annotation"]
    at: float
    end_at: float
    text: str
    stack: tuple[Frame, ...] = ()

    def shown_fields(self) -> dict[str, str]:
        return {name: text for name, text in super().shown_fields().items() if name != "stack"}


@dataclass(frozen=True, kw_only=True, repr=False)
class HistoryStatus(Result):
    """Whether torch is recording allocations, and for whom."""

    state: Literal["off", "waiting", "gpudash", "user"]
    """`waiting` for CUDA to start."""
    is_switched_on: bool = False
    """Whether a page's switch is among those who asked."""
    max_entries: int | None = None
    cost: str
