"""The process's one sampler. It runs while anything holds it: `start()`, a dashboard or a recorder."""

import atexit
import os
import threading
from collections.abc import Callable

from gpudash.backend import worker
from gpudash.live.sampler import Sampler
from gpudash.model.errors import SamplerNotRunningError

NOT_RUNNING = "the sampler is not running; call gpudash.start() or gpudash.show()"

_lock = threading.RLock()
_sampler: Sampler | None = None
_holders: dict[object, Callable[[], None] | None] = {}


def current() -> Sampler | None:
    return _sampler


def require() -> Sampler:
    if _sampler is None:
        raise SamplerNotRunningError(f"There is no history: {NOT_RUNNING}.")
    return _sampler


def hold(holder: object, on_stop: Callable[[], None] | None = None, *, sample_streams: bool | None = None) -> Sampler:
    """Starts the sampler if need be. `on_stop` is called if it is stopped while still held."""
    global _sampler  # noqa: PLW0603
    with _lock:
        sampler = _sampler or Sampler()
        if sample_streams is not None:
            sampler.streams.set_sampling(on=sample_streams)
        if _sampler is None:
            sampler.start()
            _sampler = sampler
        _holders[holder] = on_stop
        return sampler


def release(holder: object) -> None:
    with _lock:
        if holder in _holders:
            del _holders[holder]
            if not _holders:
                stop()


def stop() -> None:
    global _sampler
    with _lock:
        sampler, _sampler = _sampler, None
        callbacks = list(filter(None, _holders.values()))
        _holders.clear()
        if sampler:
            sampler.stop()
        worker.dismiss_all()
    for callback in callbacks:
        callback()


def _forget_in_child() -> None:
    """A forked child has none of our threads, and the parent's recordings are not its to finish."""
    global _lock, _sampler
    if _sampler:
        _sampler.switchboard.abandon()
    _lock, _sampler = threading.RLock(), None
    _holders.clear()


atexit.register(stop)  # a thread that is inside torch while Python shuts down can abort the process
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_child)
