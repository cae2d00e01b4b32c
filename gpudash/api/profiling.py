"""Capturing a trace: here, or of the next steps of a published process."""

import contextlib
import numbers
from collections.abc import Iterator

from gpudash.api.asking import attached, checked
from gpudash.api.trace import Trace
from gpudash.backend.profiler import Profiler
from gpudash.live.history import History
from gpudash.live.local import LocalSource
from gpudash.model import clock
from gpudash.model.errors import GpudashError, InvalidArgumentError, UnavailableError, briefly
from gpudash.model.feed import Source
from gpudash.model.result import to_plain
from gpudash.model.trace import Captured, CaptureProgress, checked_steps

_POLL_SECONDS = 0.05


@contextlib.contextmanager
def profile() -> Iterator[Trace]:
    """Runs `torch.profiler` on this thread for a `with` block. The trace is whole once that ends, even by an error.

    It slows launching, and waits for every GPU in use at the end. CUPTI can stay attached and slow later launches.
    """
    trace, profiler = Trace(), Profiler("gpudash.profile()")
    try:
        yield trace
    finally:
        profiler.stop()
        trace._captured, trace._failure = profiler.captured, profiler.failure


@contextlib.contextmanager
def _process(source: object) -> Iterator[tuple[Source, History]]:
    if source is None:
        with contextlib.closing(LocalSource()) as local:
            yield local, local.sampler.history
    else:
        with attached(source) as job:
            yield job, job.history


def _fetch(process: Source) -> Trace | None:
    packed = process.run({"do": "trace"})
    return Trace(captured=Captured.unpack(packed)) if packed else None


def _status(history: History) -> CaptureProgress:
    if (origin := history.parts()["origin"]).state == "ended":
        raise UnavailableError(f"The process ended before the capture did: {origin.description}.")
    return checked(CaptureProgress, to_plain(history.parts().get("kernel_capture")))


def _why_late(status: CaptureProgress, *, is_here: bool) -> str:
    if status.state == "capturing":
        return f"It was still at: {status.text} Ask for fewer, or raise timeout_seconds."
    hint = " On this thread, use `with gpudash.profile()`."
    return "Only a torch.optim optimizer whose step is not compiled counts." + hint * is_here


def profile_steps(steps: int = 3, *, source: int | None = None, timeout_seconds: float = 120) -> Trace:
    """Captures the next optimizer steps of a loop that runs in the published process `source`, or on another thread."""
    checked_steps(steps)
    if not (isinstance(timeout_seconds, numbers.Real) and timeout_seconds > 0):
        raise InvalidArgumentError(f"timeout_seconds takes a number above 0, not {briefly(timeout_seconds)}.")
    with _process(source) as (process, history):
        earlier = (process.run({"do": "capture", "steps": steps}) or b"").decode(errors="replace")
        deadline = clock.now() + timeout_seconds
        try:
            while (status := _status(history)).state != "idle":
                if clock.now() > deadline:
                    why = _why_late(status, is_here=source is None)
                    raise UnavailableError(f"The steps did not come within {timeout_seconds:g} s. {why}")
                clock.sleep(_POLL_SECONDS)
        except BaseException:
            with contextlib.suppress(GpudashError):
                process.run({"do": "cancel_capture"})
            raise
        if (status.trace_id or "") == earlier or not (trace := _fetch(process)):
            raise UnavailableError(status.text or "Someone else cancelled the capture.")
        return trace


def last_trace(*, source: int | None = None) -> Trace | None:
    """The latest capture of this process or a published one, by the button or by code, if there has been one."""
    if source is None:
        return Profiler.last and Trace(captured=Profiler.last)
    with attached(source) as job:
        return _fetch(job)
