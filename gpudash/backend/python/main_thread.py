"""Runs code on the main thread, between two of its bytecodes."""

import contextlib
import ctypes
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import ClassVar, TypeVar

from gpudash.backend.python import ipython_access
from gpudash.backend.torch import dynamo
from gpudash.model import forks

T = TypeVar("T")

_LONGEST_PAUSE_SECONDS = 15.0  # it may have been stopped while it held a lock that the other thread needs
_TIMEOUT_SECONDS = 0.3
_ANSWER_SECONDS = 1.0


class PendingCall:
    """A function that any thread can queue for the main thread to run.

    Python runs `PyObject_IsTrue` of this as a pending call. Unlike a ctypes callback, that lets Ctrl-C through.

    It may come at any point of the main thread's work, so it must not wait for a lock that the thread can hold.
    """

    _queued: ClassVar[set["PendingCall"]] = set()  # also keeps them alive, which Python's queue does not

    def __init__(self, run: Callable[[], None]) -> None:
        self._run = run

    def __bool__(self) -> bool:
        self._queued.discard(self)
        dynamo.run_hook("running a call on the main thread", self._run)
        return False

    def queue(self) -> None:
        """A main thread that is inside a long native call runs it as soon as it comes out."""
        if self not in self._queued:
            self._queued.add(self)
            api = ctypes.PyDLL(None, handle=ctypes.pythonapi._handle)
            if api.Py_AddPendingCall(api.PyObject_IsTrue, ctypes.py_object(self)):
                self._queued.discard(self)
            ipython_access.wake_kernel()


_questions: deque[Callable[[], None]] = deque()


def _answer_questions() -> None:
    while _questions:
        _questions.popleft()()


_answering = PendingCall(_answer_questions)  # one for all, because Python queues only 32 pending calls


def ask(question: Callable[[], T]) -> T | None:
    """Calls `question` on the main thread and gives its result, or `None` if that thread does not come to it soon."""
    if is_current():
        return question()
    answers: queue.SimpleQueue[T] = queue.SimpleQueue()
    _questions.append(lambda: answers.put(question()))
    _answering.queue()
    with contextlib.suppress(queue.Empty):
        return answers.get(timeout=_ANSWER_SECONDS)
    return None


class _Pause:
    """Holds the main thread between two bytecodes while another thread works."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.turn = threading.Lock()
        self.has_begun, self.may_go_on = threading.Event(), threading.Event()
        self.may_go_on.set()
        self._pending_call = PendingCall(self._wait)

    def _wait(self) -> None:
        self.has_begun.set()
        self.may_go_on.wait(_LONGEST_PAUSE_SECONDS)

    def ask(self) -> None:
        self.has_begun.clear()
        self.may_go_on.clear()
        self._pending_call.queue()


_pause = _Pause()


def is_current() -> bool:
    return threading.get_ident() == threading.main_thread().ident


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Holds the main thread still inside the block.

    Otherwise a training loop would go on allocating while a look at its objects kept its last step's tensors alive.
    """
    if is_current():
        yield
        return
    with _pause.turn:
        _pause.ask()
        try:
            _pause.has_begun.wait(_TIMEOUT_SECONDS)
            yield
        finally:
            _pause.may_go_on.set()


forks.in_child(_pause.reset)
