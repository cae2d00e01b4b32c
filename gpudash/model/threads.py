"""Threads that the watched program does not notice.

They take no signal, `threading.enumerate()` does not list them, its profiler does not follow them, and they do not
make Python warn of a fork.
"""

import _thread
import contextlib
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from gpudash.model import clock, failures, forks

# A fault goes to the thread that caused it. Blocking those signals would only silence `faulthandler`.
_FAULTS = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL")
_BLOCKED = signal.valid_signals() - {getattr(signal, name, None) for name in _FAULTS}

_WARNS_OF_FORKS = sys.version_info >= (3, 12)

REQUEST_THREAD = "gpudash-request"
"""The name of each thread that runs a slow command. Stopping waits for such threads."""

_alive: set["Thread"] = set()
_this = threading.local()


@contextlib.contextmanager
def _signals_blocked() -> Iterator[None]:
    """A thread inherits its starter's mask, so it has no moment in which a signal could land on it."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, _BLOCKED)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Thread:
    """A daemon thread. One that sends messages through ipykernel must be listed, since ipykernel tracks its senders."""

    def __init__(self, name: str, run: Callable[[], object], *, is_listed: bool = False) -> None:
        self.name = name
        self.ident: int | None = None
        self._run = run
        self._is_listed = is_listed
        self._has_ended = threading.Event()

    def start(self) -> None:
        with _signals_blocked():
            _alive.add(self)
            try:
                if self._is_listed:
                    threading.Thread(target=self._main, name=self.name, daemon=True).start()
                else:
                    _thread.start_new_thread(self._main, ())
            except RuntimeError:  # no more threads are allowed, or Python is shutting down
                _alive.discard(self)
                raise

    def is_alive(self) -> bool:
        return self in _alive

    def join(self, seconds: float) -> None:
        """Returns at once if the thread has not started, or is the calling one. A stop can come at any moment."""
        if self.is_alive() and current() is not self:
            self._has_ended.wait(seconds)

    def _main(self) -> None:
        _this.thread, self.ident = self, threading.get_ident()
        try:
            with failures.swallowed(f"the thread {self.name}"):
                self._run()
        finally:
            stay_unnoticed()
            _alive.discard(self)
            self._has_ended.set()


def current() -> Thread | None:
    """The calling thread, if it is one of ours."""
    return getattr(_this, "thread", None)


def running() -> list[Thread]:
    return list(_alive)


def join_all(name: str, seconds: float) -> None:
    deadline = clock.now() + seconds
    for thread in running():
        if thread.name == name:
            thread.join(max(0.0, deadline - clock.now()))


def stay_unnoticed() -> None:
    """Hides the calling thread from the program's profiler and list of threads again.

    A loop on one of our threads calls it whenever it wakes.
    """
    if sys.getprofile() is not None:  # torch's profiler installs itself on every thread
        sys.setprofile(None)
    if (thread := current()) and not thread._is_listed:
        # Code that asks for the current thread, as `logging` does, adds a stand-in for it to the list.
        threading._active.pop(threading.get_ident(), None)  # type: ignore[attr-defined]


class _OnlyOurThreads:
    """A warning filter's pattern that matches Python 3.12's warning of a fork, if our threads are its only cause."""

    pattern = r"This process \(pid=\d+\) is multi-threaded"

    def match(self, message: str) -> bool:
        if not message.startswith(f"This process (pid={os.getpid()}) is multi-threaded"):
            return False
        tasks = Path("/proc/self/task")
        return (len(list(tasks.iterdir())) if tasks.is_dir() else len(sys._current_frames())) - len(_alive) <= 1


_FORK_FILTER: Any = ("ignore", _OnlyOurThreads(), DeprecationWarning, None, 0)


@forks.before
def _before_fork() -> None:
    """The filter goes in each time, because a program can reset the filters or put its own first."""
    if _WARNS_OF_FORKS and _alive:
        warnings.filters[:] = [_FORK_FILTER, *(each for each in warnings.filters if each is not _FORK_FILTER)]  # type: ignore[index]


@forks.in_child
def _forget_in_child() -> None:
    _alive.clear()
