"""Captures the next cell or the next optimizer steps for someone who is not on the thread that runs them."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from gpudash.backend import main_thread, profiler, torch_access
from gpudash.backend.optimizer_steps import optimizer_steps
from gpudash.backend.profiler import Profiler
from gpudash.live.history import History
from gpudash.model import clock
from gpudash.model.errors import UnavailableError, refusal_for
from gpudash.model.feed import Command, Mark
from gpudash.model.trace import CaptureProgress, checked_steps

LONGEST_SECONDS = 30
"""Events take memory until the capture ends, and nobody may be there to end it."""

_of_thread = threading.local()


@dataclass(eq=False)
class _Order:
    steps: int | None
    """`None` for a cell."""
    profiler: Profiler | None = None
    began: float = 0.0
    optimizer_id: int = 0
    """Only the first optimizer's steps count, so that a GAN's two are one."""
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
    """A profiler whose thread has ended could never be stopped, and would block every later one."""

    def __init__(self, run: Callable[[], None]) -> None:
        self._run = run

    def __del__(self) -> None:
        self._run()


class CaptureDesk:
    """Nothing here raises into the user's code."""

    def __init__(self, history: History) -> None:
        self._history = history
        self.has_cells = False
        self._order: _Order | None = None
        self._failure: str | None = None
        self._is_closed = False
        self._ordering, self._publishing = threading.Lock(), threading.Lock()
        # It can interrupt code that holds a lock, so it takes none. The next poll publishes what it did.
        self._errand = main_thread.Errand(self._end_if_overdue)
        self.commands: dict[str, Callable[[Command], bytes | None]] = {
            "capture": self._place_order,
            "cancel_capture": lambda _: self._cancel(),
            "trace": self._last_trace,
        }

    def _place_order(self, command: Command) -> bytes:
        """Gives the id of the last trace before it, if there is one."""
        steps = command.get("steps")
        if steps is None and not self.has_cells:
            raise UnavailableError("This process runs no cells. Capture optimizer steps instead.")
        steps = None if steps is None else checked_steps(steps)
        if not torch_access.loaded():
            raise UnavailableError(f"There is nothing to capture: {torch_access.why_not_loaded()}.")
        with self._ordering:
            if self._order:
                raise UnavailableError("A capture has been asked for already. Wait for it, or cancel it.")
            profiler.check_free()
            earlier = Profiler.last.trace_id if Profiler.last else ""
            self._order, self._failure = _Order(steps), None
            optimizer_steps.listen(self._after_step)
        self.poll()
        return earlier.encode()

    def _cancel(self) -> None:
        if order := self._order:
            order.is_cancelled = True
            if order.turn.acquire(blocking=False):
                self._clear(order)
        self.poll()

    @staticmethod
    def _last_trace(_: Command) -> bytes | None:
        return Profiler.last and Profiler.last.pack()

    def begin_cell(self, label: str) -> None:
        if (order := self._order) and order.steps is None:
            self._begin(order, label)

    def end_cell(self) -> None:
        if (order := self._order) and order.runs_here:
            self._end(order, order.steps and f"The cell ended after {order.progress}.")
            self.publish()

    def _after_step(self, optimizer: object) -> None:
        if not (order := self._order):
            return
        if order.profiler is None:
            if order.steps and not profiler.is_graph_being_captured():
                order.optimizer_id = id(optimizer)
                self._begin(order, f"{order.steps} step{'s' * (order.steps > 1)} of {type(optimizer).__name__}")
        elif order.runs_here:
            order.steps_done += id(optimizer) == order.optimizer_id
            if order.steps and order.steps_done >= order.steps:
                self._end(order, None)
            else:
                self._end_if_overdue()
            self.publish()

    def _begin(self, order: _Order, label: str) -> None:
        if not order.turn.acquire(blocking=False):
            return
        try:
            started = Profiler(label, was_ordered=True)
            order.began, order.profiler = clock.now(), started
            if not main_thread.is_current():
                _of_thread.guard = _AtThreadEnd(lambda: self._end(order, "Its thread ended."))
            self._history.mark(Mark(time=self._history.clock(), kind="capture", text=f"Kernel capture: {label}"))
        except Exception as error:
            self._failure = refusal_for(error)
        finally:  # also after Ctrl-C
            if order.profiler is None:
                self._clear(order)
        self.publish()

    def _end_if_overdue(self) -> None:
        if (order := self._order) and order.runs_here and order.is_overdue:
            self._end(order, f"It was cut off after {LONGEST_SECONDS} s{f' and {order.progress}' * bool(order.steps)}.")

    def _end(self, order: _Order, warning: object) -> None:
        if order is not self._order or not order.profiler or not order.profiler.is_running:
            return
        try:
            order.profiler.stop(str(warning) if warning else None, keep=not order.is_cancelled)
            self._failure = order.profiler.failure
        except Exception as error:
            self._failure = refusal_for(error)
        finally:
            self._clear(order)

    def _clear(self, order: _Order | None) -> None:
        if order is not self._order:
            return
        self._order = None
        if self._is_closed:
            optimizer_steps.forget(self._after_step)

    def poll(self) -> None:
        if (order := self._order) and order.profiler:
            if order.profiler.has_ended:  # it gave way to the program's own
                self._clear(order)
            elif order.is_overdue and order.profiler.thread is threading.main_thread():
                self._errand.queue()
        self.publish()

    def publish(self) -> None:
        with self._publishing:  # or an older status could land last
            self._history.put("kernel_capture", self._progress())

    def _progress(self) -> CaptureProgress:
        order, last = self._order, Profiler.last
        if order is None:
            state, text = "idle", self._failure
        elif order.profiler is None:
            state, text = "waiting", f"Waiting for the next {'optimizer step' if order.steps else 'cell'}…"
        else:
            progress = f"step {min(order.steps_done + 1, order.steps)} of {order.steps}" if order.steps else "this cell"
            state, text = "capturing", "Cancelling…" if order.is_cancelled else f"Capturing {progress}…"
        return CaptureProgress(
            state=state,  # type: ignore[arg-type]
            text=text,
            has_failed=order is None and self._failure is not None,
            trace_id=last and last.trace_id,
            has_cells=self.has_cells,
            cost=f"{profiler.COST} It is cut off after {LONGEST_SECONDS} s.",
        )

    def close(self) -> None:
        """A capture on another thread ends at that thread's next step."""
        self._is_closed = True
        self._cancel()
        self._end_if_overdue()
        self._clear(None)
        self.publish()
