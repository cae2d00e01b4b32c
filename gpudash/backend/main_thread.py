"""Holds the main thread still, between two of its bytecodes, while another looks at its objects.

Otherwise a training loop would go on allocating while the look kept its last step's tensors alive.
"""

import contextlib
import ctypes
import os
import threading
from collections.abc import Iterator

_LONGEST_PAUSE_SECONDS = 15.0  # it may have been stopped while it held a lock that the other thread needs
_PATIENCE_SECONDS = 0.3


class _Pause:
    """Python runs `PyObject_IsTrue` of this as a pending call. Unlike a ctypes callback, that lets Ctrl-C through."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.turn = threading.Lock()
        self.has_begun, self.may_go_on = threading.Event(), threading.Event()
        self.may_go_on.set()
        self.is_queued = False

    def __bool__(self) -> bool:
        self.is_queued = False
        self.has_begun.set()
        self.may_go_on.wait(_LONGEST_PAUSE_SECONDS)
        return False

    def ask(self) -> None:
        self.has_begun.clear()
        self.may_go_on.clear()
        if not self.is_queued:
            api, self.is_queued = ctypes.PyDLL(None, handle=ctypes.pythonapi._handle), True
            if api.Py_AddPendingCall(api.PyObject_IsTrue, ctypes.py_object(self)):
                self.is_queued = False


_pause = _Pause()


def is_current() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """A main thread that is inside a long native call, or idle, stops as soon as it comes out."""
    if is_current():
        yield
        return
    with _pause.turn:
        _pause.ask()
        try:
            _pause.has_begun.wait(_PATIENCE_SECONDS)
            yield
        finally:
            _pause.may_go_on.set()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pause.reset)
