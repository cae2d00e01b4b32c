"""Captures the next cell or the next optimizer steps for someone who is not on the thread that runs them."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from gpudash.backend.python import main_thread
from gpudash.backend.torch import profiler, torch_access
from gpudash.backend.torch.profiler import Profiler
from gpudash.backend.torch.step_ends import StepEnd, step_ends
from gpudash.histories.store import HistoryStore
from gpudash.model import clock, failures
from gpudash.model.errors import UnavailableError
from gpudash.model.trace import CaptureProgress, checked_steps
from gpudash.model.updates import Mark

LONGEST_SECONDS = 30
"""Events take memory until the capture ends, and nobody may be there to end it."""

_of_thread = threading.local()


@dataclass(eq=False)
class _CaptureRequest:
    """A capture that was asked for, from its wait to its end."""

    steps: int | None
    """`None` for a cell."""
    profiler: Profiler | None = None
    began: float = 0.0
    steps_done: int = 0
    is_cancelled: bool = False
    turn: threading.Lock = field(default_factory=threading.Lock)
    """Taken for good by the thread that starts it, or by a cancellation that comes first."""

    @property
    def is_overdue(self) -> bool:
        return self.is_cancelled or clock.now() - self.began > LONGEST_SECONDS

    @property
    def progress(self) -> str:
        return f"{self.steps_done} of {self.steps} steps"

    @property
    def runs_here(self) -> bool:
        return self.profiler is not None and self.profiler.thread.ident == threading.get_ident()


class _AtThreadEnd:
    """Calls a function when the thread that keeps it ends.

    A profiler whose thread has ended could never be stopped, and would block every later one.
    """

    def __init__(self, run: Callable[[], None]) -> None:
        self._run = run

    def __del__(self) -> None:
        self._run()


class KernelCapture:
    """Starts and stops the profiler on the program's thread, when someone else asks. It never raises there."""

    def __init__(self, history: HistoryStore) -> None:
        self._history = history
        self.has_cells = False
        self._request: _CaptureRequest | None = None
        self._failure: str | None = None
        self._is_closed = False
        self._requesting, self._publishing = threading.Lock(), threading.Lock()
        # It can interrupt code that holds a lock, so it takes none. The next poll publishes what it did.
        self._pending_call = main_thread.PendingCall(self._end_if_overdue)

    def request(self, steps: float | None) -> str:
        """Asks for a capture of so many steps, or of the next cell. Gives the id of the trace before it, if any."""
        if steps is None and not self.has_cells:
            raise UnavailableError("This process runs no cells. Capture optimizer steps instead.")
        count = None if steps is None else checked_steps(steps)
        if not torch_access.is_loaded():
            raise UnavailableError(f"There is nothing to capture: {torch_access.why_not_loaded()}.")
        with self._requesting:
            if self._request:
                raise UnavailableError("A capture has been asked for already. Wait for it, or cancel it.")
            profiler.check_free()
            earlier = Profiler.last.trace_id if Profiler.last else ""
            self._request, self._failure = _CaptureRequest(count), None
            step_ends.listen(self._after_step)
        self.poll()
        return earlier

    def cancel(self) -> None:
        if request := self._request:
            request.is_cancelled = True
            if request.turn.acquire(blocking=False):
                self._clear(request)
        self.poll()

    def begin_cell(self, label: str) -> None:
        if (request := self._request) and request.steps is None:
            self._begin(request, label)

    def end_cell(self) -> None:
        if (request := self._request) and request.runs_here:
            self._end(request, request.steps and f"The cell ended after {request.progress}.")
            self.publish()

    def _after_step(self, end: StepEnd) -> None:
        if not (request := self._request) or not end.is_now:
            return
        if request.profiler is None:
            if request.steps and not profiler.is_graph_being_captured():
                self._begin(request, f"{request.steps} step{'s' * (request.steps > 1)} of {step_ends.name}")
        elif request.runs_here:
            request.steps_done += end.is_new
            if request.steps and request.steps_done >= request.steps:
                self._end(request, None)
            else:
                self._end_if_overdue()
            self.publish()

    def _begin(self, request: _CaptureRequest, label: str) -> None:
        if not request.turn.acquire(blocking=False):
            return
        try:
            started = Profiler(label, was_requested=True)
            request.began, request.profiler = clock.now(), started
            if not main_thread.is_current():
                _of_thread.guard = _AtThreadEnd(lambda: self._end(request, "Its thread ended."))
            self._history.mark(Mark(time=self._history.clock(), kind="capture", text=f"Kernel capture: {label}"))
        except Exception as error:
            self._failure = failures.refusal_for("capturing kernels", error)
        finally:  # also after Ctrl-C
            if request.profiler is None:
                self._clear(request)
        self.publish()

    def _end_if_overdue(self) -> None:
        if (request := self._request) and request.runs_here and request.is_overdue:
            self._end(
                request, f"It was cut off after {LONGEST_SECONDS} s{f' and {request.progress}' * bool(request.steps)}."
            )

    def _end(self, request: _CaptureRequest, warning: object) -> None:
        if request is not self._request or not request.profiler or not request.profiler.is_running:
            return
        try:
            request.profiler.stop(str(warning) if warning else None, keep=not request.is_cancelled)
            self._failure = request.profiler.failure
        except Exception as error:
            self._failure = failures.refusal_for("capturing kernels", error)
        finally:
            self._clear(request)

    def _clear(self, request: _CaptureRequest | None) -> None:
        if request is not self._request:
            return
        self._request = None
        if self._is_closed:
            step_ends.forget(self._after_step)

    def poll(self) -> None:
        if (request := self._request) and request.profiler:
            if request.profiler.has_ended:  # it gave way to the program's own
                self._clear(request)
            elif request.is_overdue and request.profiler.thread is threading.main_thread():
                self._pending_call.queue()
        self.publish()

    def publish(self) -> None:
        with self._publishing:  # or an older status could land last
            self._history.put("kernel_capture", self._progress())

    def _progress(self) -> CaptureProgress:
        request, last = self._request, Profiler.last
        if request is None:
            state, text = "idle", self._failure
        elif request.profiler is None:
            state, text = "waiting", f"Waiting for the next {'optimizer step' if request.steps else 'cell'}…"
        else:
            progress = (
                f"step {min(request.steps_done + 1, request.steps)} of {request.steps}"
                if request.steps
                else "this cell"
            )
            state, text = "capturing", "Cancelling…" if request.is_cancelled else f"Capturing {progress}…"
        return CaptureProgress(
            state=state,  # type: ignore[arg-type]
            text=text,
            has_failed=request is None and self._failure is not None,
            trace_id=last and last.trace_id,
            has_cells=self.has_cells,
            cost=f"{profiler.COST} It is cut off after {LONGEST_SECONDS} s.",
        )

    def close(self) -> None:
        """A capture on another thread ends at that thread's next step."""
        self._is_closed = True
        self.cancel()
        self._end_if_overdue()
        self._clear(None)
        self.publish()
