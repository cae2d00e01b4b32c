"""What a kernel trace says. Places are in seconds from its start."""

import contextlib
import json
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

from gpudash.model.errors import FileFormatError, InvalidArgumentError, briefly
from gpudash.model.result import Result, Row
from gpudash.model.units import format_duration, format_field

MOST_STEPS = 100

Limit = Literal["gpu", "launching", "communication", "host", "unknown"]


_WIDEST_CELL = 60


def _shown(name: str, value: Any) -> str:
    if value is not None and name.endswith("_seconds"):
        return format_duration(value)
    text = f"{value:.6f} s" if name == "at" else format_field(name, value)
    is_cut = name in ("operator", "host_activity") and len(text) > _WIDEST_CELL
    return f"…{text[1 - _WIDEST_CELL :]}" if is_cut else text  # the end is the innermost


class _FineTimes:
    """Makes a result print its times down to microseconds."""

    _hidden: ClassVar[tuple[str, ...]] = ()

    def shown_fields(self) -> dict[str, str]:
        """Gives the fields that a printed table has, with times in the unit that suits each."""
        return {
            name: _shown(name, value) for name, value in vars(self).items() if name not in ("missing", *self._hidden)
        }


@dataclass(frozen=True, kw_only=True, repr=False)
class GpuActivity(_FineTimes, Result):
    """How one GPU spent a trace, and what limited it. Shares run from 0 to 1.

    Attributes:
        span_seconds: From the start of the GPU's first work to the end of its last. Shares are of this, unless said
            otherwise.
        copy_overlap_share: Of the time with a copy running, the share with a compute kernel running too.
        host_wait_share: Idle because the next work had not been launched yet.
        warm_up_seconds: When the slow first steps ended, or 0 if there were none. `limit` and `verdict` leave them out.
    """

    _hidden = ("verdict",)

    device: int
    name: str | None
    limit: Limit
    verdict: str
    span_seconds: float
    busy_seconds: float
    busy_share: float
    compute_seconds: float
    copy_seconds: float
    communication_seconds: float
    copy_overlap_share: float | None
    communication_overlap_share: float | None
    host_wait_share: float | None
    warm_up_seconds: float = 0.0


@dataclass(frozen=True, kw_only=True, repr=False)
class StreamActivity(_FineTimes, Row):
    """How much work one stream did in a trace.

    Attributes:
        stream: The profiler's number, which is not the handle.
        kernels: Collectives included.
    """

    device: int
    stream: int
    kernels: int
    copies: int
    memsets: int
    busy_seconds: float
    busy_share: float


@dataclass(frozen=True, kw_only=True, repr=False)
class Kernel(_FineTimes, Row):
    """Every run of one kernel.

    Attributes:
        operator: The one that launched it for most of that time.
        at: With `end_at`, its longest run.
    """

    _hidden = ("full_name", "at", "end_at")

    name: str
    runs: int
    total_seconds: float
    mean_seconds: float
    kernel_time_share: float
    operator: str | None
    full_name: str
    at: float
    end_at: float


@dataclass(frozen=True, kw_only=True, repr=False)
class Gap(_FineTimes, Row):
    """A time in which none of a GPU's streams had work running."""

    _hidden = ("end_at",)

    device: int
    idle_seconds: float
    at: float
    end_at: float
    host_activity: str
    ended_by: str


@dataclass(frozen=True, kw_only=True, repr=False)
class HostSync(_FineTimes, Row):
    """Every time that one operator made the host wait through one call."""

    _hidden = ("at", "end_at")

    call: str
    operator: str | None
    calls: int
    total_seconds: float
    longest_seconds: float
    at: float
    end_at: float


@dataclass(frozen=True, kw_only=True, repr=False)
class PageableCopy(_FineTimes, Row):
    """Every copy of one operator, in one direction, to or from memory that is not pinned."""

    _hidden = ("at", "end_at")

    name: str
    operator: str | None
    copies: int
    size_bytes: int | None
    total_seconds: float
    at: float
    end_at: float


@dataclass(frozen=True, kw_only=True, repr=False)
class Work(_FineTimes, Row):
    """One kernel, collective, copy or memset."""

    _hidden = ("full_name",)

    at: float
    duration_seconds: float
    device: int
    stream: int
    kind: str
    name: str
    operator: str | None
    size_bytes: int | None
    full_name: str


@dataclass(frozen=True, kw_only=True, repr=False)
class CaptureProgress(Row):
    """The state of the kernel capture, as the Streams tab shows it."""

    state: Literal["idle", "waiting", "capturing"]
    text: str | None
    """What it waits for, or what became of the last one."""
    has_failed: bool = False
    trace_id: str | None = None
    """Of the last trace."""
    has_cells: bool = False
    """Whether the process is a kernel that runs them."""
    most_steps: int = MOST_STEPS
    cost: str


def checked_steps(steps: object) -> int:
    if type(steps) is not int or not 1 <= steps <= MOST_STEPS:
        raise InvalidArgumentError(f"A capture takes 1 to {MOST_STEPS} optimizer steps, not {briefly(steps)}.")
    return steps


class Captured(NamedTuple):
    """What a profiler recorded in a live process."""

    trace_id: str
    name: str
    why_empty: str | None
    warning: str | None
    gzipped_json: bytes

    def pack(self) -> bytes:
        return json.dumps(self[:-1]).encode() + b"\n" + self.gzipped_json

    @classmethod
    def unpack(cls, packed: bytes) -> "Captured":
        head, _, gzipped_json = packed.partition(b"\n")
        with contextlib.suppress(ValueError):
            match json.loads(head):
                case [str(trace_id), str(name), str() | None as why_empty, str() | None as warning]:
                    return cls(trace_id, name, why_empty, warning, gzipped_json)
        raise FileFormatError("The source sent a damaged trace.")
