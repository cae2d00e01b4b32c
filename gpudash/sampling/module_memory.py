"""Measures a step's memory by module: of a function that it calls, or of a loop that runs on another thread."""

import threading
from collections.abc import Callable
from typing import Any

from gpudash.analysis import module_tree
from gpudash.backend.python import main_thread
from gpudash.backend.torch import dynamo, features, module_meter, thread_state, torch_access
from gpudash.backend.torch.module_meter import ModuleMeter
from gpudash.backend.torch.optimizer_steps import optimizer_steps
from gpudash.model import clock, forks
from gpudash.model.errors import UnavailableError
from gpudash.model.module_memory import MeasuredModules

_POLL_SECONDS = 0.05

_one_at_a_time = threading.Lock()


@forks.in_child
def _new_lock() -> None:
    global _one_at_a_time  # noqa: PLW0603
    _one_at_a_time = threading.Lock()


def _result(meter: ModuleMeter) -> MeasuredModules:
    own = {path: module_tree.OwnUsage(*each) for path, each in meter.sizes().items()}
    return module_tree.summarize(own, " ".join(meter.notes()) or None)


def of_call(model: Any, step: Callable[[], object]) -> MeasuredModules:
    meter = ModuleMeter(model)
    optimizer_steps.listen(meter.note_step)
    try:
        with module_meter.running_eagerly():
            meter.open()
            step()
    finally:
        meter.close()
        optimizer_steps.forget(meter.note_step)
    return _result(meter)


class _NextStep:
    """Measures from the end of one optimizer step to the end of the same optimizer's next."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._meter: ModuleMeter | None = None
        self._optimizer_id, self._is_over = 0, False
        self.result: MeasuredModules | None = None

    def after_step(self, optimizer: object) -> None:
        with self._lock:
            if self._is_over or (torch_access.cuda_started() and thread_state.is_capturing_graph()):
                return
            if self._meter is None:
                self._optimizer_id, self._meter = id(optimizer), ModuleMeter()
                self._meter.open()
                return
            self._meter.note_step(optimizer)
            if id(optimizer) == self._optimizer_id:
                self._meter.close()
                self.result, self._meter, self._is_over = _result(self._meter), None, True

    def give_up(self) -> None:
        with self._lock:
            meter, self._meter, self._is_over = self._meter, None, True
        if meter:
            meter.close()
            main_thread.PendingCall(meter.close).queue()  # Ctrl-C ends a module's call without its hooks


def _why_not() -> str | None:
    if not torch_access.is_loaded():
        return torch_access.why_not_loaded()
    if dynamo.has_compiled():
        return "hooks would make torch.compile compile again; call gpudash.module_memory(model, step) between steps"
    return torch_access.lacks(features.TOP_SAVED_TENSOR_HOOKS)


def of_next_step(timeout_seconds: float, is_wanted: Callable[[], bool]) -> MeasuredModules:
    if reason := _why_not():
        raise UnavailableError(f"A running loop's modules cannot be measured: {reason}.")
    if not _one_at_a_time.acquire(blocking=False):
        raise UnavailableError("A step is being measured already. Try again when that has ended.")
    next_step, deadline = _NextStep(), clock.now() + timeout_seconds
    try:
        optimizer_steps.listen(next_step.after_step)
        while next_step.result is None and clock.now() < deadline and is_wanted():
            clock.sleep(_POLL_SECONDS)
    finally:
        next_step.give_up()
        optimizer_steps.forget(next_step.after_step)
        _one_at_a_time.release()
    if next_step.result is None:
        raise UnavailableError(
            f"No whole optimizer step came within {timeout_seconds:g} s. Start the training loop first, "
            "or call gpudash.module_memory(model, step)."
        )
    return next_step.result
