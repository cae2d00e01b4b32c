"""Starts and stops the process's one sampler. It runs while anything holds it, such as a dashboard or a recorder."""

import abc
import atexit
import sys
import threading
from collections.abc import Callable

from typing_extensions import Self

from gpudash.backend.python import exits, worker
from gpudash.histories.store import HistoryStore
from gpudash.model import failures, forks, threads
from gpudash.model.errors import SamplerNotRunningError
from gpudash.model.oom import OomDiagnosis
from gpudash.model.updates import Mark, Notice
from gpudash.sampling import ooms
from gpudash.sampling.sampler import Sampler

NOT_RUNNING = "the sampler is not running; call gpudash.start() or gpudash.show()"
_REQUEST_SECONDS = 5.0

_lock = threading.RLock()
_sampler: Sampler | None = None
_unstopped: Sampler | None = None
"""From before it starts until after it has stopped, so that what Ctrl-C cuts short can be finished later."""
_owners: dict[object, Callable[[], None] | None] = {}
_followers: dict[object, Callable[[], None]] = {}
_stop_callbacks: list[Callable[[], None]] = []
"""The `on_stop` of each owner that has yet to be told."""
_exiting = threading.Event()

on_fatal_oom: list[Callable[[OomDiagnosis], None]] = []
"""Each is called at the exit of a process that an OOM has ended."""
on_exit: list[Callable[[HistoryStore], None]] = []
"""Each is called at the exit of the process, with its whole history."""


class Stoppable(abc.ABC):
    """Something that runs until `stop()`, the end of a `with` block, `gpudash.stop()` or the end of the process."""

    @abc.abstractmethod
    def stop(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def current() -> Sampler | None:
    return _sampler


def is_exiting() -> bool:
    return _exiting.is_set()


def require() -> Sampler:
    if _sampler is None:
        raise SamplerNotRunningError(f"There is no history: {NOT_RUNNING}.")
    return _sampler


def check_running(sampler: Sampler) -> None:
    """Raises if that sampler has been stopped, even if another has been started since."""
    if _sampler is not sampler:
        raise SamplerNotRunningError("gpudash was stopped. Start it again.")


def hold(
    owner: object,
    on_stop: Callable[[], None] | None = None,
    *,
    sample_streams: bool | None = None,
    track_steps: bool | None = None,
) -> Sampler:
    """Starts the sampler if need be. `on_stop` is called if it is stopped while still held."""
    global _sampler, _unstopped  # noqa: PLW0603
    with _lock:
        if _unstopped is not _sampler:
            _stop_sampler()
        sampler = _unstopped = _sampler or Sampler()
        if sample_streams is not None:
            sampler.streams.set_sampling(on=sample_streams)
        if _sampler is None:
            sampler.start(track_steps=track_steps)
            _sampler = sampler
        elif track_steps is not None:
            sampler.steps.set_tracking(on=track_steps)
        _owners[owner] = on_stop
        return sampler


def call_on_stop(owner: object, on_stop: Callable[[], None]) -> None:
    """Has `stop()` call `on_stop`, for something that needs no sampler and yet must end with it.

    `release` cancels that.
    """
    with _lock:
        _followers[owner] = on_stop


def release(owner: object) -> None:
    with _lock:
        _followers.pop(owner, None)
        if owner in _owners:
            del _owners[owner]
            if not _owners:
                _stop_sampler()


def stop() -> None:
    _stop_sampler()
    while _followers:
        _followers.popitem()[1]()
    threads.join_all(threads.REQUEST_THREAD, _REQUEST_SECONDS)
    ooms.last.forget()


def _stop_sampler() -> None:
    global _sampler, _unstopped  # noqa: PLW0603
    with _lock:
        _sampler = None
        if _unstopped:
            _unstopped.stop()
        worker.dismiss_all()
        _unstopped = None
        _stop_callbacks.extend(filter(None, _owners.values()))
        _owners.clear()
    while _stop_callbacks:
        callback = _stop_callbacks.pop(0)
        try:
            callback()
        except OSError as error:  # a script can close our descriptors; the other owners must still end
            failures.note("stopping", error)
        except KeyboardInterrupt:
            _stop_callbacks.append(callback)
            raise


@forks.in_child
def _forget_in_child() -> None:
    """Forgets the sampler.

    A forked child has none of our threads, and the parent's recordings are not its to finish.
    """
    global _lock, _sampler, _unstopped
    _lock, _sampler, _unstopped = threading.RLock(), None, None
    _owners.clear()
    _followers.clear()
    _stop_callbacks.clear()
    on_fatal_oom.clear()
    on_exit.clear()


def at_exit() -> None:
    """Notes a crash, and stops everything.

    A thread that is inside torch while Python shuts down can abort the process.
    """
    _exiting.set()
    if _sampler and (text := exits.failure()):
        _sampler.history.mark(Mark(time=_sampler.history.clock(), kind="crash", text=text))
        _sampler.history.put("crash_notice", Notice(level="warning", text=f"The process ended with {text}"))
    with failures.swallowed("explaining the OOM that ended the process"):
        # A child of multiprocessing gets here while its error is still on its way up.
        error = sys.exc_info()[1] or exits.uncaught_error()
        if _sampler and error and (report := _sampler.ooms.explain_if_uncaught(error)):
            for listener in on_fatal_oom:
                listener(report)
    sampler = _sampler
    stop()
    while sampler and on_exit:
        with failures.swallowed("reporting at the exit"):
            on_exit.pop(0)(sampler.history)


atexit.register(at_exit)
