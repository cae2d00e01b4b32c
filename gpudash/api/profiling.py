"""Capturing a trace: here, or of the next steps of a published process."""

import contextlib
import numbers
from collections.abc import Iterator

from gpudash.api.connecting import connect
from gpudash.api.trace import Trace
from gpudash.backend.torch.profiler import Profiler
from gpudash.commands.client import Client
from gpudash.commands.table import CancelCapture, CaptureKernels, GetTrace
from gpudash.histories import parts
from gpudash.model import clock
from gpudash.model.errors import GpudashError, InvalidArgumentError, UnavailableError, briefly
from gpudash.model.trace import Captured, CaptureProgress, checked_steps

_POLL_SECONDS = 0.05


@contextlib.contextmanager
def profile() -> Iterator[Trace]:
    """Runs `torch.profiler` on this thread for a `with` block.

    It slows launching, and waits for every GPU in use at the end. CUPTI can stay attached and slow later launches.

    Returns:
        A context manager that gives a `Trace`, which is whole once the block ends, even by an error.

    Raises:
        UnavailableError: Another profiler is active, or a CUDA graph is being captured.
    """
    trace, profiler = Trace(), Profiler("gpudash.profile()")
    try:
        yield trace
    finally:
        profiler.stop()
        trace._captured, trace._failure = profiler.captured, profiler.failure


def _fetch(client: Client) -> Trace | None:
    packed = client.send(GetTrace())
    return Trace(captured=Captured.unpack(packed)) if packed else None


def _status(client: Client) -> CaptureProgress:
    present = client.parts()
    if (origin := present["origin"]).state == "ended":
        raise UnavailableError(f"The process ended before the capture did: {origin.description}.")
    status: CaptureProgress = parts.get(present, "kernel_capture")
    return status


def _why_late(status: CaptureProgress, *, is_here: bool) -> str:
    if status.state == "capturing":
        return f"It was still at: {status.text} Ask for fewer, or raise timeout_seconds."
    hint = " On this thread, use `with gpudash.profile()`."
    return "Only a torch.optim optimizer whose step is not compiled counts." + hint * is_here


def profile_steps(steps: int = 3, *, source: int | None = None, timeout_seconds: float = 120) -> Trace:
    """Captures the next optimizer steps of a loop that runs on another thread or in a published process.

    Args:
        steps: How many, from 1 to 100.
        source: A published process's pid, to ask in place of this process.
        timeout_seconds: How long to wait for them.

    Returns:
        A `Trace` of those steps.

    Raises:
        UnavailableError: The steps did not come in time, or another profiler is active.
        InvalidArgumentError: `steps` or `timeout_seconds` is out of range.
        UnknownJobError: No process of this user is published under that pid.
        ReadOnlyError: The process was published read-only.
    """
    checked_steps(steps)
    if not (isinstance(timeout_seconds, numbers.Real) and timeout_seconds > 0):
        raise InvalidArgumentError(f"timeout_seconds takes a number above 0, not {briefly(timeout_seconds)}.")
    with connect(source) as client:
        earlier = client.send(CaptureKernels(steps=steps)).decode(errors="replace")
        deadline = clock.now() + timeout_seconds
        try:
            while (status := _status(client)).state != "idle":
                if clock.now() > deadline:
                    why = _why_late(status, is_here=source is None)
                    raise UnavailableError(f"The steps did not come within {timeout_seconds:g} s. {why}")
                clock.sleep(_POLL_SECONDS)
        except BaseException:
            with contextlib.suppress(GpudashError):
                client.send(CancelCapture())
            raise
        if (status.trace_id or "") == earlier or not (trace := _fetch(client)):
            raise UnavailableError(status.text or "Someone else cancelled the capture.")
        return trace


def last_trace(*, source: int | None = None) -> Trace | None:
    """Gives the latest kernel capture, whether a button or code made it.

    Args:
        source: A published process's pid, to ask in place of this process.

    Returns:
        Its `Trace`, or `None` if there has been no capture.

    Raises:
        UnknownJobError: No process of this user is published under that pid.
    """
    with connect(source) as client:
        return _fetch(client)
